//! A device that is only a number.

use super::{DeviceError, Region, SubAllocator};

const PAGE_BYTES: u64 = 2 << 20;

/// A device of a given size with 2 MiB pages, which hands out rising addresses and has no memory behind them.
#[derive(Debug, Clone)]
pub struct SimulatedDevice {
    pub(crate) capacity: u64,
    used: u64,
    next_address: u64,
    /// An address from a recording, for the next region or range alone.
    pub(crate) dictated_address: Option<u64>,
}

impl SimulatedDevice {
    /// An empty device.
    pub fn new(capacity: u64) -> Self {
        // Above any address of a real process, so that recorded segments can lie below.
        Self { capacity, used: 0, next_address: 1 << 57, dictated_address: None }
    }

    fn take(&mut self, bytes: u64) -> Result<(), DeviceError> {
        self.used = self.used.checked_add(bytes).filter(|used| *used <= self.capacity).ok_or(DeviceError::Full)?;
        Ok(())
    }
}

impl SubAllocator for SimulatedDevice {
    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn allocate(&mut self, _alignment: u64, bytes: u64) -> Result<Region, DeviceError> {
        self.take(bytes)?;
        self.reserve(bytes).inspect_err(|_| self.used -= bytes)
    }

    fn free(&mut self, region: Region) -> Result<(), DeviceError> {
        self.used -= region.bytes;
        Ok(())
    }

    fn page_bytes(&self) -> Option<u64> {
        Some(PAGE_BYTES)
    }

    fn reserve(&mut self, bytes: u64) -> Result<Region, DeviceError> {
        let address = self.next_address;
        let end = address.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(PAGE_BYTES));
        self.next_address = end.ok_or(DeviceError::Full)?;
        let dictated = self.dictated_address.take().filter(|address| address.checked_add(bytes).is_some());
        Ok(Region { address: dictated.unwrap_or(address), bytes })
    }

    fn unreserve(&mut self, _range: Region) -> Result<(), DeviceError> {
        Ok(())
    }

    fn map(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.take(pages.bytes)
    }

    fn unmap(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.free(pages)
    }
}
