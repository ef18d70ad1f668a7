use crate::pickles::MIB;
use crate::support::{assert_says, fixture, recording};
use highwater_core::alloc::*;
use highwater_core::replay::{Step, Trace};
use serde_json::Value;
use std::num::NonZeroU32;
use wasm_bindgen_test::wasm_bindgen_test;

fn take<D: SubAllocator>(pool: &mut Pool<D>, bytes: u64) -> Block {
    pool.allocate(&Request::new(bytes), None).unwrap()
}

/// A device without pages, whose regions start `stride` apart, or touch if that is 0.
struct Regions {
    capacity: u64,
    /// Other programs hold the rest.
    largest: u64,
    stride: u64,
    next: u64,
}

impl SubAllocator for Regions {
    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn allocate(&mut self, _alignment: u64, bytes: u64) -> Result<Region, DeviceError> {
        let address = (bytes <= self.largest).then_some(self.next).ok_or(DeviceError::Full)?;
        self.next += self.stride.max(bytes);
        Ok(Region { address, bytes })
    }

    fn free(&mut self, _region: Region) -> Result<(), DeviceError> {
        Ok(())
    }

    fn supports_coalescing(&self) -> bool {
        self.stride == 0
    }
}

fn regions(capacity: u64, stride: u64) -> Regions {
    Regions { capacity, largest: u64::MAX, stride, next: 1 << 40 }
}

fn assert_tensorflows_addresses(trace: &[u8], theirs: &[u8]) {
    let (trace, theirs): (_, Value) =
        (Trace::of(&recording(trace), 0).unwrap(), serde_json::from_slice(theirs).unwrap());
    for (allow_growth, key) in [(false, "fixed"), (true, "growth")] {
        let mut pool = Pool::new(&Policy::Bfc { allow_growth }, regions(theirs["limit"].as_u64().unwrap(), 1 << 40));
        let (mut blocks, mut checksum) = (std::collections::HashMap::new(), 0u64);
        for step in trace.steps() {
            match *step {
                Step::Allocate { slot, bytes, .. } => {
                    let block = blocks.entry(slot).or_insert(take(&mut pool, bytes));
                    checksum = checksum.wrapping_mul(1_000_003).wrapping_add(block.address());
                }
                Step::Free { slot } => pool.free(blocks.remove(&slot).unwrap()),
                _ => {}
            }
        }
        assert_eq!(format!("{checksum:016x}"), theirs[key]["address_checksum"]);
        let stats = pool.stats();
        let ours =
            [stats.allocations, stats.peak_allocated_bytes, stats.largest_allocation_bytes, stats.peak_reserved_bytes];
        assert_eq!(
            ours,
            ["num_allocs", "peak_in_use", "largest_alloc", "peak_pool"].map(|name| theirs[key][name].as_u64().unwrap())
        );
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn bfc_gives_tensorflows_addresses() {
    assert_tensorflows_addresses(&fixture!("tensorflow/resnet50.trace.gz"), &fixture!("tensorflow/resnet50.bfc.json"));
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs HIGHWATER_CORPUS"]
fn bfc_gives_tensorflows_addresses_across_the_corpus() {
    let traces = crate::support::corpus_files("tensorflow/traces", ".trace");
    for (name, trace) in &traces {
        assert_tensorflows_addresses(
            trace,
            &crate::support::corpus_file(&format!("tensorflow/traces/{name}.expected.json")),
        );
    }
    assert!(traces.len() > 1);
}

#[wasm_bindgen_test(unsupported = test)]
fn bfc_joins_regions_only_where_the_device_allows() {
    let largest_free = |stride| {
        let mut pool = Pool::new(&Policy::Bfc { allow_growth: true }, regions(64 * MIB, stride));
        [2 * MIB, 4 * MIB].map(|bytes| take(&mut pool, bytes)).into_iter().for_each(|block| pool.free(block));
        pool.stats().largest_free_block_bytes
    };
    assert_eq!([largest_free(0), largest_free(1)], [6 * MIB, 4 * MIB]);
}

#[wasm_bindgen_test(unsupported = test)]
fn bfc_asks_for_a_tenth_less_until_the_device_agrees() {
    let mut pool =
        Pool::new(&Policy::Bfc { allow_growth: false }, Regions { largest: 2_100_000, ..regions(2_560_000, 1) });
    let _block = take(&mut pool, 1);
    assert_eq!(pool.stats().reserved_bytes, 2_073_600);
}

#[wasm_bindgen_test(unsupported = test)]
fn highwater_falls_back_to_bfc_without_pages() {
    assert_eq!(Pool::new(&Policy::Highwater, regions(MIB, 1)).policy_name(), "bfc");
}

#[wasm_bindgen_test(unsupported = test)]
fn highwater_moves_only_the_pages_that_it_needs() {
    let mut pool = Pool::new(&Policy::Highwater, SimulatedDevice::new(64 * MIB));
    let (_kept, freed): (Vec<_>, Vec<_>) =
        (0..8).map(|_| take(&mut pool, 8 * MIB)).partition(|block| block.id().get() % 2 == 0);
    freed.into_iter().for_each(|block| pool.free(block));
    let _large = take(&mut pool, 10 * MIB);
    let stats = pool.stats();
    assert_eq!((stats.reserved_bytes, stats.retries, stats.largest_free_block_bytes), (64 * MIB, 1, 8 * MIB));
    assert_eq!(take(&mut pool, 22 * MIB).allocated_bytes() + stats.allocated_bytes, 64 * MIB);
}

#[wasm_bindgen_test(unsupported = test)]
fn odd_requests_are_answered_without_harm() {
    for name in ["highwater", "bfc", "pytorch"] {
        let mut pool = Pool::new(&Policy::parse(name, "").unwrap(), SimulatedDevice::new(64 * MIB));
        let [first, second] = [(); 2].map(|()| take(&mut pool, 0));
        assert_eq!((first.allocated_bytes(), first.id() < second.id(), pool.stats().reserved_bytes), (0, true, 0));
        pool.free(first);
        for request in [Request::new(u64::MAX), Request::new(1 << 55), Request::new(1).aligned(1 << 63)] {
            assert!(matches!(pool.allocate(&request, None), Err(AllocError::OutOfMemory(_))));
        }
        assert_eq!(pool.allocate(&Request::new(1).aligned(0), None), Err(AllocError::BadAlignment(0)));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn clearing_statistics_keeps_the_levels() {
    let mut pool = Pool::new(&Policy::Highwater, SimulatedDevice::new(64 * MIB)).with_limit(32 * MIB);
    let [_kept, freed] = [256, 1024].map(|bytes| take(&mut pool, bytes));
    pool.free(freed);
    pool.clear_stats();
    let stats = pool.stats();
    assert_eq!([stats.allocations, stats.largest_allocation_bytes, stats.device_allocs], [0; 3]);
    assert_eq!([stats.allocated_bytes, stats.peak_allocated_bytes, stats.peak_reserved_bytes], [256, 256, 2 * MIB]);
    assert_eq!((stats.limit_bytes, stats.device_bytes), (Some(32 * MIB), Some(64 * MIB)));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_request_gets_no_memory_that_was_freed_after_its_count() {
    for name in ["highwater", "bfc"] {
        let mut pool = Pool::new(&Policy::parse(name, "").unwrap(), SimulatedDevice::new(8 * MIB)).stamp_frees();
        let blocks = [(); 4].map(|()| take(&mut pool, 2 * MIB));
        let first_address = blocks[0].address();
        blocks.into_iter().for_each(|block| pool.free(block));
        let by =
            |pool: &mut Pool<_>, bytes, count: u64| pool.allocate(&Request::new(bytes).freed_by(&|| count), None).ok();
        assert_eq!((pool.free_count(), by(&mut pool, 2 * MIB, 0)), (4, None));
        assert_eq!(by(&mut pool, 2 * MIB, 1).unwrap().address(), first_address);

        // A request with no limit merges all the rest, and then nobody can tell which part was freed when.
        let _merged = take(&mut pool, 3 * MIB);
        assert_eq!(by(&mut pool, 2 * MIB, 3), None);
        pool.set_safe_frontier(4);
        assert_eq!(by(&mut pool, 2 * MIB, 0), None);
        pool.set_safe_frontier(5);
        pool.set_safe_frontier(1);
        assert_eq!(by(&mut pool, 2 * MIB, 0).unwrap().requested_bytes(), 2 * MIB);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn attributes_merge_and_compare() {
    let [mut host, mut gpu, mut other_scope] = [AllocatorAttributes::default(); 3];
    (host.on_host, host.device_bits, host.scope_id) = (true, 0b01, NonZeroU32::new(7));
    (gpu.gpu_compatible, gpu.device_bits, other_scope.scope_id) = (true, 0b10, NonZeroU32::new(8));
    let both = gpu.merge(host).unwrap();
    assert_eq!((both.on_host, both.gpu_compatible, both.nic_compatible, both.device_bits), (true, true, false, 0b11));
    assert_eq!((both.scope_id, both.merge(host)), (host.scope_id, Ok(both)));
    assert_eq!([host.is_subset_of(both), both.is_subset_of(host), other_scope.is_subset_of(both)], [true, false, true]);
    assert_says(both.merge(other_scope).unwrap_err().to_string(), "scope 7 and scope 8");
}

#[wasm_bindgen_test(unsupported = test)]
fn settings_are_read_as_pytorch_writes_them_or_refused_by_name() {
    let conf = " garbage_collection_threshold:0.6, roundup_power2_divisions:[4:2, 16:4, >:8],max_split_size_mb:64,backend:native";
    let policy = Policy::parse("pytorch", conf).unwrap();
    assert_says(policy.conf(), "max_split_size_mb:64,roundup_power2_divisions:[1:2,2:2,4:2,8:0,16:4,32:8,64:8,");
    assert_eq!(Policy::parse("pytorch", &policy.conf()), Ok(policy));

    let refusals = [
        ("pytorch", "backend:cudaMallocAsync", "backend:cudaMallocAsync is not modelled"),
        ("pytorch", "max_non_split_rounding_mb:40", "max_non_split_rounding_mb"),
        ("pytorch", "expandable_segments=True", "with a colon"),
        ("pytorch", "expandable_segments:true", "True or False"),
        ("pytorch", "max_split_size_mb:8", "from 20 up"),
        ("pytorch", "roundup_power2_divisions:3", "a power of two"),
        ("bfc", "expandable_segments:True", "no setting expandable_segments"),
        ("highwater", "allow_growth:True", "no allow_growth"),
    ];
    refusals
        .into_iter()
        .for_each(|(name, conf, why)| assert_says(Policy::parse(name, conf).unwrap_err().to_string(), why));
}
