//! A GPU's own memory.

use super::CudaError;
use super::Gpu;
use super::driver::{self, call};
use crate::alloc::{DeviceError, Region, Stream, SubAllocator};
use crate::owned_regions::OwnedRegions;
use cudarc::driver::sys;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The driver's granularity is 2 MiB on discrete cards. Where it is finer, smaller pages would only add calls.
const MIN_PAGE_BYTES: u64 = 2 << 20;

/// A GPU's memory: regions from `cuMemAlloc`, and pages through virtual memory management where that is supported.
pub struct DeviceMemory {
    gpu: Arc<Gpu>,
    /// This is `None` if pages cannot be mapped.
    page_bytes: Option<u64>,
    /// The regions from `allocate`.
    regions: OwnedRegions,
    /// The address ranges from `reserve`.
    ranges: OwnedRegions,
    /// The addresses of pages that the driver failed to unmap. `map` reuses such a page as it is.
    stuck_pages: BTreeSet<u64>,
}

impl DeviceMemory {
    /// Finds out whether the GPU can map pages.
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self, CudaError> {
        Ok(Self { page_bytes: query_page_bytes(gpu)?, ..Self::without_paging(gpu) })
    }

    /// Allocates only whole regions, for memory that is shared through peer access or CUDA IPC.
    pub fn without_paging(gpu: &Arc<Gpu>) -> Self {
        Self {
            gpu: gpu.clone(),
            page_bytes: None,
            regions: OwnedRegions::default(),
            ranges: OwnedRegions::default(),
            stuck_pages: BTreeSet::new(),
        }
    }

    fn require_page_bytes(&self) -> Result<u64, DeviceError> {
        self.page_bytes.ok_or_else(|| DeviceError::Fault("this GPU cannot map pages".to_owned()))
    }

    /// Maps all of the pages and makes them usable, or leaves none of them mapped.
    ///
    /// The caller must have made the context current and checked the addresses.
    fn map_pages(&mut self, pages: Region, page_bytes: u64) -> Result<(), CudaError> {
        let mut mapped = Region { address: pages.address, bytes: 0 };
        for address in page_addresses(pages, page_bytes) {
            let is_still_mapped = self.stuck_pages.remove(&address);
            if !is_still_mapped && let Err(error) = self.map_page(address, page_bytes as usize) {
                self.unmap_pages(page_addresses(mapped, page_bytes), page_bytes)?;
                return Err(error);
            }
            mapped.bytes += page_bytes;
        }

        if let Err(error) = self.gpu.gain_access(pages) {
            self.unmap_pages(page_addresses(mapped, page_bytes), page_bytes)?;
            return Err(error);
        }
        Ok(())
    }

    /// The driver unmaps only what it mapped in one piece, so each page is an allocation of its own.
    fn map_page(&self, address: u64, bytes: usize) -> Result<(), CudaError> {
        let mut handle = 0;
        // SAFETY: The caller has made the context current and checked the address. A mapping keeps its memory alive,
        // so the handle can be released at once, and unmapping then frees the page.
        unsafe {
            call!(cuMemCreate(&mut handle, bytes, &allocation_properties(&self.gpu), 0))?;
            let mapped = call!(cuMemMap(address, bytes, 0, handle, 0));
            let released = call!(cuMemRelease(handle));
            mapped?;
            if released.is_err() {
                let _ = call!(cuMemUnmap(address, bytes));
            }
            released
        }
    }

    /// Tries every page, remembers those that stay mapped, and returns the first error.
    fn unmap_pages(&mut self, addresses: impl IntoIterator<Item = u64>, page_bytes: u64) -> Result<(), CudaError> {
        let mut result = Ok(());
        for address in addresses {
            // SAFETY: The caller has made the context current and checked the addresses.
            let unmapped = unsafe { call!(cuMemUnmap(address, page_bytes as usize)) };
            if unmapped.is_ok() {
                self.stuck_pages.remove(&address);
            } else {
                self.stuck_pages.insert(address);
            }
            result = result.and(unmapped);
        }
        result
    }
}

impl SubAllocator for DeviceMemory {
    fn capacity(&self) -> u64 {
        self.gpu.total_bytes()
    }

    fn allocate(&mut self, _alignment: u64, bytes: u64) -> Result<Region, DeviceError> {
        let mut address = 0;
        // SAFETY: The context is current, and the pointer is to a local.
        self.gpu.in_context(|| unsafe { call!(cuMemAlloc_v2(&mut address, bytes as usize)) })?;
        let region = Region { address, bytes };
        self.regions.add(region);
        Ok(region)
    }

    fn free(&mut self, region: Region) -> Result<(), DeviceError> {
        self.regions.remove(region)?;
        // SAFETY: `remove` has checked that this is a whole region from `allocate`.
        self.gpu.in_context(|| unsafe { call!(cuMemFree_v2(region.address)) })?;
        Ok(())
    }

    fn page_bytes(&self) -> Option<u64> {
        self.page_bytes
    }

    fn reserve(&mut self, bytes: u64) -> Result<Region, DeviceError> {
        let alignment = self.require_page_bytes()? as usize;
        let mut address = 0;
        // SAFETY: The context is current, and the pointer is to a local.
        self.gpu.in_context(|| unsafe { call!(cuMemAddressReserve(&mut address, bytes as usize, alignment, 0, 0)) })?;
        let range = Region { address, bytes };
        self.ranges.add(range);
        Ok(range)
    }

    fn unreserve(&mut self, range: Region) -> Result<(), DeviceError> {
        self.ranges.remove(range)?;
        let stuck_in_range: Vec<u64> = self.stuck_pages.extract_if(range.address..range.end(), |_| true).collect();
        let page_bytes = self.require_page_bytes()?;
        let gpu = self.gpu.clone();
        gpu.in_context(|| self.unmap_pages(stuck_in_range, page_bytes))?;
        // SAFETY: `remove` has checked that this is a whole range from `reserve`.
        gpu.in_context(|| unsafe { call!(cuMemAddressFree(range.address, range.bytes as usize)) })?;
        Ok(())
    }

    fn map(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.ranges.check_within(pages)?;
        let page_bytes = self.require_page_bytes()?;
        let gpu = self.gpu.clone();
        gpu.in_context(|| self.map_pages(pages, page_bytes))?;
        Ok(())
    }

    fn unmap(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.ranges.check_within(pages)?;
        let page_bytes = self.require_page_bytes()?;
        // Each page counts as stuck until it is unmapped, because making the context current can fail too.
        self.stuck_pages.extend(page_addresses(pages, page_bytes));
        let gpu = self.gpu.clone();
        gpu.in_context(|| self.unmap_pages(page_addresses(pages, page_bytes), page_bytes))?;
        Ok(())
    }

    fn check_stream(&self, stream: Stream) -> Result<(), DeviceError> {
        self.gpu.raw_stream(stream)?;
        Ok(())
    }

    fn order(&mut self, earlier: Stream, later: Stream) -> Result<(), DeviceError> {
        self.gpu.order_streams(earlier, later)
    }

    fn drain(&mut self, stream: Stream) -> Result<(), DeviceError> {
        self.gpu.wait_for_stream(stream)
    }
}

/// The size of the pages to map, or `None` if the driver or the card cannot map pages.
fn query_page_bytes(gpu: &Gpu) -> Result<Option<u64>, CudaError> {
    if driver::first_missing(&driver::PAGING_FUNCTIONS).is_some() {
        return Ok(None);
    }

    let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    let mut supported = 0;
    // SAFETY: The pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut supported, attribute, gpu.device)) }?;
    if supported == 0 {
        return Ok(None);
    }

    let properties = allocation_properties(gpu);
    let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    let mut granularity = 0;
    // SAFETY: The pointers are to locals.
    gpu.in_context(|| unsafe { call!(cuMemGetAllocationGranularity(&mut granularity, &properties, minimum)) })?;
    if !granularity.is_power_of_two() {
        return Ok(None);
    }
    Ok(Some(MIN_PAGE_BYTES.max(granularity as u64)))
}

/// Describes ordinary memory on this GPU, which is neither compressed nor shared with other processes.
fn allocation_properties(gpu: &Gpu) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: gpu.location(),
        win32HandleMetaData: std::ptr::null_mut(),
        allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            gpuDirectRDMACapable: 0,
            usage: 0,
            reserved: [0; 4],
        },
    }
}

fn page_addresses(pages: Region, page_bytes: u64) -> impl Iterator<Item = u64> {
    (pages.address..pages.end()).step_by(page_bytes as usize)
}
