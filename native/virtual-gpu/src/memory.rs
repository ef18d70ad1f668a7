//! Device memory and pinned host memory: their addresses, the count against a card's size, and copies.

use crate::card::CARD;
use crate::export::{lock, new_handle};
use crate::{contexts, devices, system};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard};

/// The size of a GPU's pages, to which every allocation is rounded.
pub(crate) const PAGE_BYTES: usize = 2 << 20;
/// All memory lies in one range of addresses. If the system refuses one of this size, smaller ones are tried.
const MOST_ADDRESS_BYTES: usize = 16 << 40;
/// Larger copies and fills are skipped, so that weights never fill the host. The hook copies large integer tensors.
const MAX_COPY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Device(i32),
    /// Only addresses. The pages that a device maps into them are counted apart.
    Reservation(i32),
    PinnedHost,
}

struct Block {
    bytes: usize,
    owner: Owner,
}

struct PhysicalPages {
    bytes: usize,
    device: i32,
    /// The handle is one, and each mapping is another. The pages are freed with the last.
    references: usize,
}

struct Mapping {
    handle: usize,
    /// The devices that may use the pages.
    accessors: Vec<i32>,
}

#[derive(Default)]
struct DeviceUsage {
    used_bytes: usize,
    /// Whether the last request was refused, and the program has done no work since.
    awaits_retry: bool,
    /// Whether the program has needed more than the card has. From then on nothing is refused.
    has_overflowed: bool,
}

#[derive(Default)]
pub(crate) struct Memory {
    addresses: Range<usize>,
    blocks: BTreeMap<usize, Block>,
    physical_pages: BTreeMap<usize, PhysicalPages>,
    /// These are by address.
    mappings: BTreeMap<usize, Mapping>,
    usage: BTreeMap<i32, DeviceUsage>,
}

pub(crate) fn memory() -> MutexGuard<'static, Memory> {
    static MEMORY: LazyLock<Mutex<Memory>> =
        LazyLock::new(|| Mutex::new(Memory { addresses: reserve_address_space(), ..Memory::default() }));
    lock(&MEMORY)
}

fn reserve_address_space() -> Range<usize> {
    let mut bytes = MOST_ADDRESS_BYTES;
    while bytes > PAGE_BYTES {
        if let Some(start) = system::reserve_addresses(bytes) {
            return start.next_multiple_of(PAGE_BYTES)..(start + bytes) / PAGE_BYTES * PAGE_BYTES;
        }
        bytes /= 2;
    }
    0..0
}

impl DeviceUsage {
    /// When a request is refused, PyTorch empties its cache and asks once more. A real card would refuse that too, and
    /// end the program. Unless it is strict, this one grants it, so that a dry run learns how much the program needs.
    fn take(&mut self, bytes: usize) -> bool {
        if self.used_bytes + bytes > CARD.room_bytes() && !self.has_overflowed {
            if CARD.is_strict || !self.awaits_retry {
                self.awaits_retry = true;
                return false;
            }
            self.has_overflowed = true;
        }
        self.used_bytes += bytes;
        true
    }
}

impl Memory {
    pub(crate) fn allocate(&mut self, bytes: usize, owner: Owner) -> Option<usize> {
        let bytes = bytes.max(1).checked_next_multiple_of(PAGE_BYTES)?;
        let address = self.highest_gap(bytes)?;
        if let Owner::Device(device) = owner {
            let usage = self.usage.entry(device).or_default();
            if !usage.take(bytes) {
                return None;
            }
            usage.awaits_retry = false;
        }
        self.blocks.insert(address, Block { bytes, owner });
        Some(address)
    }

    /// The real driver also hands out falling addresses. That matters, since PyTorch breaks ties by address.
    fn highest_gap(&self, bytes: usize) -> Option<usize> {
        let mut gap_end = self.addresses.end;
        for (start, block) in self.blocks.iter().rev() {
            if gap_end - (start + block.bytes) >= bytes {
                break;
            }
            gap_end = *start;
        }
        gap_end.checked_sub(bytes).filter(|address| *address >= self.addresses.start)
    }

    pub(crate) fn free(&mut self, address: usize) {
        let Some(block) = self.blocks.remove(&address) else { return };
        self.discard(address, block.bytes);
        if let Owner::Device(device) = block.owner {
            self.usage.entry(device).or_default().used_bytes -= block.bytes;
        }
    }

    /// Gives the host back whatever was written to a range of device memory.
    fn discard(&self, address: usize, bytes: usize) {
        if self.addresses.contains(&address) && bytes <= self.addresses.end - address {
            // SAFETY: The range lies in the reserved addresses, and the program has given it up.
            unsafe { system::discard_pages(address, bytes) };
        }
    }

    /// Returns the handle of pages for an expandable segment.
    pub(crate) fn create_pages(&mut self, bytes: usize, device: i32) -> Option<usize> {
        if !self.usage.entry(device).or_default().take(bytes) {
            return None;
        }
        let handle = new_handle();
        self.physical_pages.insert(handle, PhysicalPages { bytes, device, references: 1 });
        Some(handle)
    }

    pub(crate) fn release_pages(&mut self, handle: usize) {
        let Some(pages) = self.physical_pages.get_mut(&handle) else { return };
        pages.references -= 1;
        if pages.references == 0 {
            self.usage.entry(pages.device).or_default().used_bytes -= pages.bytes;
            self.physical_pages.remove(&handle);
        }
    }

    pub(crate) fn map(&mut self, address: usize, handle: usize) {
        let Some(pages) = self.physical_pages.get_mut(&handle) else { return };
        pages.references += 1;
        self.mappings.insert(address, Mapping { handle, accessors: Vec::new() });
    }

    pub(crate) fn unmap(&mut self, address: usize, bytes: usize) {
        self.discard(address, bytes);
        let unmapped: Vec<_> = self.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true).collect();
        for (_, mapping) in unmapped {
            self.release_pages(mapping.handle);
        }
    }

    pub(crate) fn grant_access(&mut self, address: usize, bytes: usize, device: i32) {
        for (_, mapping) in self.mappings.range_mut(address..address.saturating_add(bytes)) {
            mapping.accessors.push(device);
        }
    }

    pub(crate) fn has_access(&self, address: usize, device: i32) -> bool {
        let Some((start, mapping)) = self.mappings.range(..=address).next_back() else { return false };
        let bytes = self.physical_pages.get(&mapping.handle).map_or(0, |pages| pages.bytes);
        address - start < bytes && mapping.accessors.contains(&device)
    }

    /// Notes that the program has gone on, so that its next request is not the retry of a refused one.
    pub(crate) fn note_work(&mut self) {
        self.usage.entry(devices::current()).or_default().awaits_retry = false;
    }

    pub(crate) fn free_bytes(&self, device: i32) -> usize {
        CARD.room_bytes().saturating_sub(self.usage.get(&device).map_or(0, |usage| usage.used_bytes))
    }

    pub(crate) fn owner_of(&self, address: usize) -> Option<Owner> {
        let (start, block) = self.blocks.range(..=address).next_back()?;
        if address - start < block.bytes { Some(block.owner) } else { None }
    }
}

/// An address that a caller passes to a copy or a fill, in either host or device memory.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Buffer(*mut u8);

impl Buffer {
    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    pub(crate) fn copy_from(self, source: Self, bytes: usize) {
        contexts::create_on_current_device();
        memory().note_work();
        if is_worth_writing(bytes) {
            // SAFETY: Only C callers make a `Buffer`, from memory of the size that they pass.
            unsafe { self.0.copy_from(source.0, bytes) };
        }
    }

    pub(crate) fn fill(self, value: u8, bytes: usize) {
        contexts::create_on_current_device();
        if is_worth_writing(bytes) {
            // SAFETY: Only C callers make a `Buffer`, from memory of the size that they pass.
            unsafe { self.0.write_bytes(value, bytes) };
        }
    }
}

pub(crate) fn is_worth_writing(bytes: usize) -> bool {
    (1..=MAX_COPY_BYTES).contains(&bytes)
}
