//! A sub-allocator as the policies see it: metered, and held to the pool's limit.

use super::{DeviceError, Region, Stats, SubAllocator};

pub(crate) struct Supply<D: ?Sized> {
    pub(crate) stats: Stats,
    /// The pool's own limit on reserved bytes, apart from the device's size.
    pub(crate) limit: Option<u64>,
    pub(crate) device: D,
}

pub(crate) type AnySupply<'a> = Supply<dyn SubAllocator + 'a>;

impl<D: SubAllocator + ?Sized> Supply<D> {
    pub(crate) fn most_bytes(&self) -> u64 {
        self.limit.unwrap_or(u64::MAX).min(self.device.capacity())
    }

    pub(crate) fn check_limit(&self, bytes: u64) -> Result<(), DeviceError> {
        let is_over = self.limit.is_some_and(|limit| self.stats.reserved_bytes.saturating_add(bytes) > limit);
        if is_over { Err(DeviceError::Full) } else { Ok(()) }
    }

    pub(crate) fn allocate(&mut self, alignment: u64, bytes: u64) -> Result<Region, DeviceError> {
        self.device.allocate(alignment, bytes).inspect(|region| self.count_taken(region.bytes))
    }

    pub(crate) fn map(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.device.map(pages).map(|()| self.count_taken(pages.bytes))
    }

    /// Memory that the device fails to take back is no longer the pool's either.
    pub(crate) fn free(&mut self, region: Region) -> Result<(), DeviceError> {
        self.count_returned(region.bytes);
        self.device.free(region)
    }

    pub(crate) fn unmap(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.count_returned(pages.bytes);
        self.device.unmap(pages)
    }

    fn count_taken(&mut self, bytes: u64) {
        self.stats.device_allocs += 1;
        self.stats.reserved_bytes += bytes;
        self.stats.peak_reserved_bytes = self.stats.peak_reserved_bytes.max(self.stats.reserved_bytes);
    }

    fn count_returned(&mut self, bytes: u64) {
        self.stats.device_frees += 1;
        self.stats.reserved_bytes -= bytes;
    }
}
