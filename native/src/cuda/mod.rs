//! GPU memory, through NVIDIA's driver, which is loaded at run time. Nothing of CUDA is needed to build.
//!
//! ```no_run
//! use highwater::alloc::{Allocation, Request};
//! use highwater::cuda::Gpu;
//!
//! let gpu = Gpu::open(0)?;
//! let (allocator, stream) = (gpu.allocator()?, gpu.create_stream()?);
//! let tensor = Allocation::new(&allocator, &Request::new(1 << 30).on(stream))?;
//! println!("{:#x}", tensor.address());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod device_memory;
pub(crate) mod driver;
#[allow(missing_docs)]
mod events;
mod gpu;
mod handle;
mod pinned_memory;

pub use device_memory::DeviceMemory;
pub use driver::CudaError;
#[doc(hidden)]
pub use events::{Event, Events};
pub use gpu::Gpu;
pub(crate) use handle::Handle;
pub use pinned_memory::PinnedMemory;
