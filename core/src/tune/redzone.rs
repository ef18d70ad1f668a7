//! Memory on both sides of a buffer, filled with a pattern that no kernel may change.

use crate::alloc::{DeviceError, Region};
use std::fmt;

/// What redzones need of a device. Each call comes after all the work that was queued before it.
pub trait GuardedMemory {
    /// Sets every byte.
    fn fill(&mut self, region: Region, value: u8) -> Result<(), DeviceError>;

    /// How many bytes have another value. The device counts, so that sound zones are never copied.
    fn count_others(&mut self, region: Region, value: u8) -> Result<u64, DeviceError>;

    /// A copy on the host.
    fn read(&mut self, region: Region) -> Result<Vec<u8>, DeviceError>;
}

/// A buffer between two zones. The second starts at its very end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Redzones {
    buffer: Region,
    zone_bytes: u64,
}

/// A write outside a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Of the first changed byte, from the buffer's start. It is negative before the buffer.
    pub offset: i64,
    /// The buffer's size.
    pub buffer_bytes: u64,
    /// How many bytes changed, in both zones.
    pub changed_bytes: u64,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [changed, size] =
            [self.changed_bytes, self.buffer_bytes].map(|bytes| crate::units::format_plural(bytes, "byte"));
        write!(f, "{changed} changed outside its {size}, the first at offset {}", self.offset)
    }
}

impl Redzones {
    /// It is a NaN as any float, so a stray read shows in the result too.
    pub const PATTERN: u8 = 0xff;

    /// The usual size of each zone.
    pub const ZONE_BYTES: u64 = 8 << 20;

    /// Lays a buffer of `bytes` out in memory that starts at `address`, and has two zones' bytes more.
    pub fn new(address: u64, bytes: u64, zone_bytes: u64) -> Self {
        Self { buffer: Region { address: address + zone_bytes, bytes }, zone_bytes }
    }

    /// What the kernel may use.
    pub fn buffer(&self) -> Region {
        self.buffer
    }

    /// Fills the zones.
    pub fn arm(&self, memory: &mut dyn GuardedMemory) -> Result<(), DeviceError> {
        self.zones().try_for_each(|zone| memory.fill(zone, Self::PATTERN))
    }

    /// Looks for a change since they were filled, and undoes it.
    pub fn check(&self, memory: &mut dyn GuardedMemory) -> Result<Option<Violation>, DeviceError> {
        let mut found = None;
        for zone in self.zones() {
            let changed_bytes = memory.count_others(zone, Self::PATTERN)?;
            if changed_bytes > 0 {
                let first = memory.read(zone)?.iter().position(|byte| *byte != Self::PATTERN).unwrap_or(0);
                let offset = (zone.address + first as u64).wrapping_sub(self.buffer.address) as i64;
                let violation =
                    found.get_or_insert(Violation { offset, buffer_bytes: self.buffer.bytes, changed_bytes: 0 });
                violation.changed_bytes += changed_bytes;
                memory.fill(zone, Self::PATTERN)?;
            }
        }
        Ok(found)
    }

    fn zones(&self) -> impl Iterator<Item = Region> {
        let starts = [self.buffer.address - self.zone_bytes, self.buffer.end()];
        starts.into_iter().map(|address| Region { address, bytes: self.zone_bytes }).filter(|zone| zone.bytes > 0)
    }
}
