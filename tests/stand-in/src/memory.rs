//! Device, virtual and pinned memory.

use crate::context::in_context;
use crate::control::CONTROL;
use crate::*;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::{Mutex, MutexGuard};

const GRANULARITY: usize = 2 << 20;
const PINNED_ON_DEVICE: [c_int; 4] = [1, 0, 1, 0];
const READ_WRITE_ON_DEVICE: [c_int; 3] = [1, 0, 3];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Device,
    Pinned,
    Mapping { handle: u64, is_accessible: bool },
}

impl Kind {
    fn is_accessible(self) -> bool {
        !matches!(self, Self::Mapping { is_accessible: false, .. })
    }
}

struct Physical {
    bytes: usize,
    /// The handle itself, and each mapping.
    references: u32,
}

struct Memory {
    /// By address, with the length.
    areas: BTreeMap<usize, (usize, Kind)>,
    ranges: BTreeMap<usize, usize>,
    physical: BTreeMap<u64, Physical>,
    handles_made: u64,
    used: usize,
}

fn memory() -> MutexGuard<'static, Memory> {
    static MEMORY: Mutex<Memory> = Mutex::new(Memory {
        areas: BTreeMap::new(),
        ranges: BTreeMap::new(),
        physical: BTreeMap::new(),
        handles_made: 0,
        used: 0,
    });
    MEMORY.lock().unwrap()
}

pub(crate) fn outstanding() -> usize {
    let memory = memory();
    memory.areas.len() + memory.ranges.len() + memory.physical.len()
}

/// Runs `touch` if the device may access all these bytes. Nothing can be unmapped meanwhile.
pub(crate) fn access(address: usize, bytes: usize, touch: impl FnOnce()) -> Status {
    let memory = memory();
    require(memory.covers(address, bytes, |_| true), ILLEGAL_ADDRESS).map(|()| touch())
}

pub(crate) fn is_on_device(address: usize, bytes: usize) -> bool {
    memory().covers(address, bytes, |kind| kind != Kind::Pinned)
}

pub(crate) fn is_pinned(address: usize, bytes: usize) -> bool {
    memory().covers(address, bytes, |kind| kind == Kind::Pinned)
}

/// Gives `work` the start and end of all that the device may access, the largest first.
pub(crate) fn with_accessible(work: impl FnOnce(&[[usize; 2]]) -> Status) -> Status {
    let (memory, mut ranges) = (memory(), Vec::<[usize; 2]>::new());
    for (start, (length, _)) in memory.areas.iter().filter(|(_, (_, kind))| kind.is_accessible()) {
        match ranges.last_mut() {
            Some([_, end]) if end == start => *end += length,
            _ => ranges.push([*start, start + length]),
        }
    }
    ranges.sort_by_key(|[start, end]| std::cmp::Reverse(end - start));
    work(&ranges)
}

/// Zeroed host memory, at `address` or anywhere for 0. It takes no room until it is touched.
fn fresh(address: usize, bytes: usize) -> Result<usize, c_int> {
    let flags =
        libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE | if address == 0 { 0 } else { libc::MAP_FIXED };
    // SAFETY: A fixed address is always one that this module mapped.
    let start = unsafe { libc::mmap(address as _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    require(start != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| start as usize)
}

fn discard(address: usize, bytes: usize) {
    // SAFETY: Callers pass only what `fresh` gave, after taking it out of the tables.
    unsafe { libc::munmap(address as _, bytes) };
}

fn check_granular(values: &[usize]) -> Status {
    require(CONTROL.lock().unwrap().can_map, NOT_SUPPORTED)?;
    require(values.iter().all(|value| *value > 0 && value % GRANULARITY == 0), INVALID_VALUE)
}

impl Memory {
    fn covers(&self, address: usize, bytes: usize, is_wanted: impl Fn(Kind) -> bool) -> bool {
        let mut next = address;
        while next < address + bytes {
            match self.areas.range(..=next).next_back() {
                Some((start, (length, kind))) if next < start + length && kind.is_accessible() && is_wanted(*kind) => {
                    next = start + length
                }
                _ => return false,
            }
        }
        true
    }

    fn take(&mut self, bytes: usize) -> Status {
        require(bytes <= CONTROL.lock().unwrap().capacity.saturating_sub(self.used), OUT_OF_MEMORY)?;
        self.used += bytes;
        Ok(())
    }

    fn allocate(&mut self, bytes: usize, kind: Kind) -> Result<usize, c_int> {
        require(bytes > 0, INVALID_VALUE)?;
        self.take(if kind == Kind::Device { bytes } else { 0 })?;
        fresh(0, bytes).inspect(|address| self.areas.extend([(*address, (bytes, kind))]))
    }

    fn free(&mut self, address: usize, kind: Kind) -> Status {
        let (bytes, _) = self.areas.get(&address).copied().filter(|(_, found)| *found == kind).ok_or(INVALID_VALUE)?;
        self.areas.remove(&address);
        self.used -= if kind == Kind::Device { bytes } else { 0 };
        discard(address, bytes);
        Ok(())
    }

    fn dereference(&mut self, handle: u64) -> Status {
        let physical = self.physical.get_mut(&handle).ok_or(INVALID_VALUE)?;
        physical.references -= 1;
        if physical.references == 0 {
            self.used -= physical.bytes;
            self.physical.remove(&handle);
        }
        Ok(())
    }

    fn is_vacant(&self, address: usize, bytes: usize) -> bool {
        self.areas.range(..address + bytes).next_back().is_none_or(|(start, (length, _))| start + length <= address)
    }

    /// The address, length and handle of the mappings that make up exactly this range.
    fn mappings(&self, address: usize, bytes: usize) -> Result<Vec<(usize, usize, u64)>, c_int> {
        let (mut found, mut next) = (Vec::new(), address);
        while next < address + bytes {
            let Some(&(length, Kind::Mapping { handle, .. })) = self.areas.get(&next) else {
                return Err(INVALID_VALUE);
            };
            found.push((next, length, handle));
            next += length;
        }
        require(next == address + bytes, INVALID_VALUE).map(|()| found)
    }
}

driver! {
    in_context fn cuMemAlloc_v2(address: Out<usize>, bytes: usize) {
        address.set(memory().allocate(bytes, Kind::Device)?)
    }

    // Freeing does not wait for the streams here, as CUDA does not promise that it does.
    in_context fn cuMemFree_v2(address: usize) {
        memory().free(address, Kind::Device)
    }

    in_context fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        let capacity = CONTROL.lock().unwrap().capacity;
        free.set(capacity.saturating_sub(memory().used)).and(total.set(capacity))
    }

    in_context fn cuMemAllocAsync(address: Out<usize>, bytes: usize, _stream: usize) {
        address.set(memory().allocate(bytes, Kind::Device)?)
    }

    in_context fn cuMemFreeAsync(address: usize, stream: usize) {
        streams::finish(stream).and_then(|()| memory().free(address, Kind::Device))
    }

    in_context fn cuMemHostAlloc(address: Out<usize>, bytes: usize, flags: c_uint) {
        require(flags < 8, INVALID_VALUE)?;
        address.set(memory().allocate(bytes, Kind::Pinned)?)
    }

    in_context fn cuMemFreeHost(address: usize) {
        memory().free(address, Kind::Pinned)
    }

    in_context fn cuMemGetAllocationGranularity(granularity: Out<usize>, properties: &[c_int; 4], option: c_uint) {
        check_granular(&[]).and(require(*properties == PINNED_ON_DEVICE && option < 2, INVALID_VALUE))?;
        granularity.set(GRANULARITY)
    }

    in_context fn cuMemAddressReserve(address: Out<usize>, bytes: usize, alignment: usize, _hint: usize, flags: u64) {
        check_granular(&[bytes]).and(require(flags == 0 && (alignment == 0 || alignment.is_power_of_two()), INVALID_VALUE))?;
        let alignment = alignment.max(GRANULARITY);
        let unaligned = fresh(0, bytes + alignment)?;
        let start = (unaligned + 1).next_multiple_of(alignment);
        discard(unaligned, start - unaligned);
        discard(start + bytes, unaligned + alignment - start);
        memory().ranges.insert(start, bytes);
        address.set(start)
    }

    in_context fn cuMemAddressFree(address: usize, bytes: usize) {
        let mut memory = memory();
        require(memory.ranges.get(&address) == Some(&bytes) && memory.is_vacant(address, bytes), INVALID_VALUE)?;
        memory.ranges.remove(&address);
        discard(address, bytes);
        Ok(())
    }

    in_context fn cuMemCreate(handle: Out<u64>, bytes: usize, properties: &[c_int; 4], flags: u64) {
        check_granular(&[bytes]).and(require(*properties == PINNED_ON_DEVICE && flags == 0, INVALID_VALUE))?;
        let mut memory = memory();
        memory.take(bytes)?;
        memory.handles_made += 1;
        let made = memory.handles_made;
        memory.physical.insert(made, Physical { bytes, references: 1 });
        handle.set(made)
    }

    in_context fn cuMemRelease(handle: u64) {
        memory().dereference(handle)
    }

    in_context fn cuMemMap(address: usize, bytes: usize, offset: usize, handle: u64, flags: u64) {
        check_granular(&[address, bytes])?;
        let mut memory = memory();
        let is_reserved = memory.ranges.range(..=address).next_back().is_some_and(|(start, length)| address + bytes <= start + length);
        require(offset == 0 && flags == 0 && is_reserved && memory.is_vacant(address, bytes), INVALID_VALUE)?;
        memory.physical.get_mut(&handle).filter(|physical| physical.bytes == bytes).ok_or(INVALID_VALUE)?.references += 1;
        memory.areas.insert(address, (bytes, Kind::Mapping { handle, is_accessible: false }));
        Ok(())
    }

    in_context fn cuMemSetAccess(address: usize, bytes: usize, access: &[c_int; 3], count: usize) {
        require(*access == READ_WRITE_ON_DEVICE && count == 1, INVALID_VALUE)?;
        let mut memory = memory();
        for (start, length, handle) in memory.mappings(address, bytes)? {
            memory.areas.insert(start, (length, Kind::Mapping { handle, is_accessible: true }));
        }
        Ok(())
    }

    in_context fn cuMemUnmap(address: usize, bytes: usize) {
        let mut memory = memory();
        memory.mappings(address, bytes)?.into_iter().try_for_each(|(start, length, handle)| {
            memory.areas.remove(&start);
            fresh(start, length).and_then(|_| memory.dereference(handle))
        })
    }
}
