//! Generated protobuf messages, internal to Highwater's own crates.
//!
//! The schemas hold only the fields that Highwater uses and grow with it, so these types are no stable interface.

/// Highwater's own files.
#[doc(hidden)]
#[allow(clippy::all)]
pub mod highwater {
    include!(concat!(env!("OUT_DIR"), "/highwater.rs"));
}

/// A wire-compatible subset of ONNX's messages.
#[doc(hidden)]
#[allow(clippy::all)]
pub mod onnx {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

/// A wire-compatible subset of pprof's messages.
#[doc(hidden)]
#[allow(clippy::all)]
pub mod pprof {
    include!(concat!(env!("OUT_DIR"), "/pprof.rs"));
}

/// A wire-compatible subset of TensorFlow's messages.
#[doc(hidden)]
#[allow(clippy::all)]
pub mod tensorflow {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

/// A wire-compatible subset of XLA's messages, and of its profiler's.
#[doc(hidden)]
#[allow(clippy::all)]
pub mod xla {
    include!(concat!(env!("OUT_DIR"), "/xla.rs"));
}

/// The schemas as an encoded `FileDescriptorSet`, for the text format and for telling messages apart.
#[doc(hidden)]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
