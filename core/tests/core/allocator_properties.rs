//! Seeded random workloads, against a device that checks how it is used.

use crate::pickles::MIB;
use crate::support::Random;
use highwater_core::alloc::*;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use wasm_bindgen_test::wasm_bindgen_test;

const PAGE: u64 = 2 * MIB;
const CAPACITY: u64 = 192 * MIB;

/// What the device has given out, and which freed memory each stream may still be using.
#[derive(Default)]
struct Books {
    pages: BTreeSet<u64>,
    regions: BTreeMap<u64, u64>,
    ranges: usize,
    /// With the streams that are behind that use.
    in_flight: Vec<(Region, Vec<Stream>)>,
}

fn overlap(a: Region, b: Region) -> bool {
    a.address < b.end() && b.address < a.end()
}

fn pages_of(region: Region) -> std::ops::Range<u64> {
    region.address / PAGE..region.end().div_ceil(PAGE)
}

impl Books {
    fn bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE + self.regions.values().sum::<u64>()
    }

    fn backs(&self, block: Region) -> bool {
        let in_region =
            self.regions.range(..=block.address).next_back().is_some_and(|(start, bytes)| block.end() <= start + bytes);
        in_region || pages_of(block).all(|page| self.pages.contains(&page))
    }

    fn assert_idle(&self, region: Region) {
        assert!(self.in_flight.iter().all(|(used, _)| !overlap(*used, region)), "given back while a stream may use it");
    }
}

struct Checked(SimulatedDevice, Rc<RefCell<Books>>);

impl SubAllocator for Checked {
    fn capacity(&self) -> u64 {
        self.0.capacity()
    }

    fn allocate(&mut self, alignment: u64, bytes: u64) -> Result<Region, DeviceError> {
        self.0
            .allocate(alignment, bytes)
            .inspect(|region| self.1.borrow_mut().regions.extend([(region.address, bytes)]))
    }

    fn free(&mut self, region: Region) -> Result<(), DeviceError> {
        self.1.borrow().assert_idle(region);
        assert_eq!(self.1.borrow_mut().regions.remove(&region.address), Some(region.bytes));
        self.0.free(region)
    }

    fn page_bytes(&self) -> Option<u64> {
        Some(PAGE)
    }

    fn reserve(&mut self, bytes: u64) -> Result<Region, DeviceError> {
        self.1.borrow_mut().ranges += 1;
        self.0.reserve(bytes)
    }

    fn unreserve(&mut self, range: Region) -> Result<(), DeviceError> {
        assert_eq!(self.1.borrow().pages.range(pages_of(range)).next(), None);
        self.1.borrow_mut().ranges -= 1;
        Ok(())
    }

    fn map(&mut self, pages: Region) -> Result<(), DeviceError> {
        assert_eq!((pages.address % PAGE, pages.bytes % PAGE), (0, 0));
        self.0.map(pages).map(|()| assert!(pages_of(pages).all(|page| self.1.borrow_mut().pages.insert(page))))
    }

    fn unmap(&mut self, pages: Region) -> Result<(), DeviceError> {
        self.1.borrow().assert_idle(pages);
        assert!(pages_of(pages).all(|page| self.1.borrow_mut().pages.remove(&page)));
        self.0.unmap(pages)
    }

    fn order(&mut self, earlier: Stream, later: Stream) -> Result<(), DeviceError> {
        let in_flight = &mut self.1.borrow_mut().in_flight;
        in_flight
            .iter_mut()
            .filter(|(_, behind)| behind.contains(&earlier) && !behind.contains(&later))
            .for_each(|(_, behind)| behind.push(later));
        Ok(())
    }

    fn drain(&mut self, stream: Stream) -> Result<(), DeviceError> {
        self.1.borrow_mut().in_flight.retain(|(_, behind)| !behind.contains(&stream));
        Ok(())
    }
}

fn extent(block: &Block) -> Region {
    Region { address: block.address(), bytes: block.requested_bytes() }
}

/// Returns how many requests failed.
fn exercise(policy: &Policy, seed: u64) -> u64 {
    let (books, mut random) = (Rc::new(RefCell::new(Books::default())), Random(seed));
    let mut pool = Pool::new(policy, Checked(SimulatedDevice::new(CAPACITY), books.clone()))
        .with_limit(CAPACITY - seed % 2 * 20 * MIB);
    let (mut live, mut last_id, mut peak, mut failures) = (Vec::<(Block, Stream)>::new(), 0, 0, 0);
    let free = |pool: &mut Pool<_>, (block, stream): (Block, Stream)| {
        books.borrow_mut().in_flight.push((extent(&block), vec![stream]));
        pool.free(block);
    };
    for _ in 0..500 {
        match random.below(100) {
            0 => pool.trim().unwrap(),
            1..45 if !live.is_empty() => free(&mut pool, live.swap_remove(random.index(live.len()))),
            _ => {
                let (magnitude, stream) = (8 + random.below(19), Stream(random.below(1 + seed % 3)));
                let request = Request::new(1 + random.below(1 << magnitude)).aligned(1 << random.below(14)).on(stream);
                match pool.allocate(&request, None) {
                    Ok(block) => {
                        assert_eq!((block.address() % request.alignment, block.requested_bytes()), (0, request.bytes));
                        assert!(block.allocated_bytes() >= request.bytes && block.id().get() > last_id);
                        assert!(live.iter().all(|(other, _)| !overlap(extent(other), extent(&block))));
                        let is_safe = |(used, behind): &(Region, Vec<Stream>)| {
                            !overlap(*used, extent(&block)) || behind.contains(&stream)
                        };
                        assert!(books.borrow().in_flight.iter().all(is_safe), "passed to another stream with no event");
                        last_id = block.id().get();
                        live.push((block, stream));
                    }
                    Err(error) => {
                        assert!(matches!(error, AllocError::OutOfMemory(oom) if oom.requested_bytes == request.bytes));
                        failures += 1;
                    }
                }
            }
        }
        let (stats, sum) =
            (pool.stats(), |bytes: fn(&Block) -> u64| live.iter().map(|(block, _)| bytes(block)).sum::<u64>());
        peak = peak.max(sum(Block::allocated_bytes));
        assert_eq!(
            (stats.requested_bytes, stats.allocated_bytes),
            (sum(Block::requested_bytes), sum(Block::allocated_bytes))
        );
        assert_eq!((stats.peak_allocated_bytes, stats.reserved_bytes), (peak, books.borrow().bytes()));
        assert!(stats.allocated_bytes + stats.largest_free_block_bytes <= stats.reserved_bytes);
        assert!(Some(stats.reserved_bytes) <= stats.limit_bytes || policy.conf().contains("expandable"));
        assert!(live.iter().all(|(block, _)| books.borrow().backs(extent(block))));
    }

    // Only what has coalesced into whole regions and ranges can be given back.
    live.into_iter().for_each(|block| free(&mut pool, block));
    pool.trim().unwrap();
    assert_eq!((pool.stats().reserved_bytes, books.borrow().bytes(), books.borrow().ranges), (0, 0, 0));
    failures
}

fn holds(name: &str, confs: &[&str]) {
    for conf in confs {
        let failures: u64 = (0..24).map(|seed| exercise(&Policy::parse(name, conf).unwrap(), seed)).sum();
        assert!(failures > 0, "{conf} was never under pressure");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn highwater_keeps_the_invariants() {
    holds("highwater", &[""]);
}

#[wasm_bindgen_test(unsupported = test)]
fn bfc_keeps_the_invariants() {
    holds("bfc", &["", "allow_growth:True"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn pytorch_keeps_the_invariants() {
    holds(
        "pytorch",
        &[
            "",
            "expandable_segments:True",
            "max_split_size_mb:20,roundup_power2_divisions:4,garbage_collection_threshold:0.5",
        ],
    );
}
