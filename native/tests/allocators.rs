//! The allocator interface, over host memory.
#![cfg(unix)]

use highwater::alloc::*;
use highwater::cuda::{CudaError, Gpu};
use highwater_core::report::Report;
use highwater_core::tensor::{DataType, Shape};
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

const MIB: u64 = 1 << 20;

fn host(policy: &Policy, capacity: u64) -> PoolAllocator<HostMemory> {
    PoolAllocator::new("host", Pool::new(policy, HostMemory::new(capacity)))
}

fn contents<'a>(block: &'a mut Allocation<&dyn Allocator>) -> &'a mut [u8] {
    // SAFETY: It is host memory of this size, and the tests write it before they read it.
    unsafe { std::slice::from_raw_parts_mut(block.as_ptr().unwrap(), block.requested_bytes() as usize) }
}

#[test]
fn threads_keep_their_own_contents_under_every_policy() {
    let confs =
        [("highwater", ""), ("bfc", "allow_growth:True"), ("pytorch", ""), ("pytorch", "expandable_segments:True")];
    let pools =
        confs.map(|(name, conf)| Box::new(host(&Policy::parse(name, conf).unwrap(), 256 * MIB)) as Box<dyn Allocator>);
    for allocator in pools.into_iter().chain([Box::new(CpuAllocator::default().with_stats()) as _]) {
        let work = |mark: u8| {
            let mut held = std::collections::VecDeque::new();
            for round in 1..60u64 {
                let request = Request::new(round * round * 997 % (3 * MIB) + 1).aligned(1 << (round % 14));
                let mut block = Allocation::new(&*allocator, &request).unwrap();
                assert_eq!(block.address() % request.alignment, 0);
                contents(&mut block).fill(mark);
                held.push_back(block);
                if let Some(mut oldest) = (held.len() > 3).then(|| held.pop_front()).flatten() {
                    assert!(contents(&mut oldest).iter().step_by(251).all(|byte| *byte == mark));
                    allocator.trim().unwrap();
                }
            }
        };
        thread::scope(|scope| (1..=4).for_each(|mark| drop(scope.spawn(move || work(mark)))));
        allocator.trim().unwrap();
        let stats = allocator.stats().unwrap();
        assert_eq!((stats.allocations, stats.allocated_bytes, stats.reserved_bytes), (4 * 59, 0, 0));
    }
}

#[test]
fn running_out_names_the_holders_and_leaves_the_allocator_usable() {
    let allocator = host(&Policy::Highwater, 16 * MIB);
    let take = |op: &str, bytes| {
        annotated(Annotation::op(op, None), || Allocation::new(&allocator, &Request::new(bytes).without_retry()))
    };
    let held = [take("conv", 4 * MIB), take("conv", 4 * MIB), take("bias", 5 * MIB)].map(Result::unwrap);
    assert_eq!(
        take("softmax", 4 * MIB).unwrap_err().to_string(),
        "out of memory for 4.00 MiB: 13.0 MiB in use, 14.0 MiB reserved of at most 16.0 MiB, largest free block 1.00 MiB; \
         held by conv (8.00 MiB in 2 blocks), bias (5.00 MiB in 1 block)"
    );
    drop(held);
    assert_eq!(take("softmax", 16 * MIB).unwrap().allocated_bytes(), 16 * MIB);
}

#[test]
fn a_request_waits_for_a_free_but_not_beyond_its_limit() {
    let impatient = host(&Policy::Highwater, 4 * MIB).with_retry_limit(Duration::from_millis(20));
    let _all = Allocation::new(&impatient, &Request::new(4 * MIB)).unwrap();
    assert!(matches!(Allocation::new(&impatient, &Request::new(1)), Err(AllocError::OutOfMemory(_))));

    let pool = Pool::new(&Policy::Highwater, HostMemory::new(4 * MIB)).stamp_frees();
    let patient = PoolAllocator::new("host", pool).with_retry_limit(Duration::MAX);
    assert!(
        Allocation::new(&patient, &Request::new(5 * MIB)).is_err(),
        "waiting cannot help what is larger than the device"
    );
    let all = Allocation::new(&patient, &Request::new(4 * MIB)).unwrap();
    let (attempted, attempts) = mpsc::channel();
    let announce = || attempted.send(()).map_or(0, |()| u64::MAX);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            Allocation::new(&patient, &Request::new(3 * MIB).freed_by(&announce)).map(|block| block.requested_bytes())
        });
        attempts.recv().unwrap();
        drop(all);
        assert_eq!(waiter.join().unwrap(), Ok(3 * MIB));
    });
}

#[test]
fn annotations_nest_stay_on_their_thread_and_reach_the_recording() {
    let tracker = TrackingAllocator::new(Arc::new(host(&Policy::Highwater, 16 * MIB)));
    tracker.set_stream(Stream(0x700));
    let take = |bytes| Allocation::new(&tracker, &Request::new(bytes).without_retry());
    let held = annotated(Annotation::op("MatMul", Some(7)), || {
        let output = annotated(Annotation::tensor("output", DataType::FLOAT32, Shape::new([100, 10])), || take(4000));
        let elsewhere = thread::scope(|scope| scope.spawn(|| take(200)).join().unwrap());
        [output, take(3000), elsewhere]
    });
    assert_eq!(current_annotation(), None);
    assert!(take(64 * MIB).is_err());
    drop(held);

    let report = Report::of(&tracker.take_recording());
    let memory = &report.memory[0];
    assert_eq!(memory.peak.allocated_bytes, Some(tracker.stats().unwrap().peak_allocated_bytes));
    let [output, scratch, elsewhere] = &memory.live_at_peak.largest[..] else { panic!("not three blocks") };
    assert_eq!(
        (output.op.as_deref(), output.step, output.region.as_deref()),
        (Some("MatMul"), Some(7), Some("output"))
    );
    assert_eq!(
        (output.dtype.as_deref(), &output.shape, output.stream),
        (Some("float32"), &Some(vec![Some(100), Some(10)]), 1)
    );
    assert_eq!((scratch.op.as_deref(), &scratch.shape, &elsewhere.op), (Some("MatMul"), &None, &None));
    assert_eq!((report.warnings[0].code.as_str(), report.warnings[0].count), ("unknown-allocation", 1));
    assert_eq!((memory.ooms[0].requested_bytes, memory.end.events), (64 * MIB, 7));

    drop(Allocation::new(&tracker, &Request::new(1).logged()));
    assert_eq!(tracker.take_recording().warnings(), []);
}

#[test]
fn an_annotation_ends_even_in_a_panic() {
    assert!(std::panic::catch_unwind(|| annotated(Annotation::op("doomed", None), || panic!("on purpose"))).is_err());
    assert_eq!(current_annotation(), None);
}

/// Counts its live handles.
#[derive(Default)]
struct Handles(AtomicU64);

impl Allocator for Handles {
    fn name(&self) -> &str {
        "handles"
    }

    fn allocate_block(&self, request: &Request) -> Result<Block, AllocError> {
        let id = NonZeroU64::MIN.saturating_add(self.0.fetch_add(1, SeqCst));
        Ok(Block::new(id.get(), request.bytes, request.bytes, id, 0))
    }

    unsafe fn free_block(&self, _block: Block) {
        self.0.fetch_sub(1, SeqCst);
    }

    fn has_opaque_handles(&self) -> bool {
        true
    }
}

#[test]
fn a_wrapper_delegates_and_an_opaque_handle_is_no_pointer() {
    struct Plain(Handles);
    // SAFETY: It always wraps its one field.
    unsafe impl Wrapper for Plain {
        fn wrapped(&self) -> &dyn Allocator {
            &self.0
        }
    }
    let wrapper = Arc::new(Plain(Handles::default()));
    let empty = Allocation::new(wrapper.clone(), &Request::new(0)).unwrap();
    assert_eq!((wrapper.name(), empty.as_ptr(), wrapper.0.0.load(SeqCst)), ("handles", None, 1));
    assert_eq!((wrapper.stats(), wrapper.clear_stats()), (None, false));
    drop(empty);
    assert_eq!(wrapper.0.0.load(SeqCst), 0);
}

#[test]
fn attributes_choose_an_allocator() {
    let [device, mut on_host, mut pinned, mut scoped, mut for_nic] = [AllocatorAttributes::default(); 5];
    (on_host.on_host, pinned.on_host, pinned.gpu_compatible) = (true, true, true);
    (scoped.scope_id, for_nic.nic_compatible) = (NonZeroU32::new(3), true);
    let named = |name| Arc::new(PoolAllocator::new(name, Pool::new(&Policy::Highwater, SimulatedDevice::new(0))));
    let allocators = DeviceAllocators::default()
        .with(scoped, named("scope"))
        .with(device, named("device"))
        .with(on_host, named("host"))
        .with(pinned, named("pinned"));
    let chosen =
        [device, on_host, pinned, scoped, for_nic].map(|wanted| allocators.choose(wanted).map(|found| found.name()));
    assert_eq!(chosen, [Some("device"), Some("host"), Some("pinned"), Some("scope"), None]);
}

#[test]
fn the_cpu_allocator_keeps_statistics_only_if_asked() {
    assert_eq!(CpuAllocator::default().stats(), None);
    let cpu = CpuAllocator::default().with_stats();
    let kept = Allocation::new(&cpu, &Request::new(100)).unwrap();
    let ids = [900, 0].map(|bytes| Allocation::new(&cpu, &Request::new(bytes)).unwrap().id().get());
    assert_eq!((kept.id().get(), ids, kept.address() % 64), (1, [2, 3], 0));
    assert_eq!(
        cpu.stats().map(|stats| (stats.peak_allocated_bytes, stats.largest_allocation_bytes)),
        Some((1000, 900))
    );
    assert!(cpu.clear_stats());
    assert_eq!(cpu.stats().map(|stats| (stats.allocations, stats.peak_allocated_bytes)), Some((0, 100)));
    assert!(matches!(Allocation::new(&cpu, &Request::new(u64::MAX)), Err(AllocError::OutOfMemory(_))));
    assert_eq!(Allocation::new(&cpu, &Request::new(1).aligned(48)).unwrap_err(), AllocError::BadAlignment(48));
}

#[cfg(target_os = "linux")]
#[test]
fn memory_goes_to_a_numa_node_or_the_refusal_is_named() {
    for node in [0, 1000] {
        let pool =
            PoolAllocator::new("host", Pool::new(&Policy::Highwater, HostMemory::new(8 * MIB).on_numa_node(node)));
        for allocator in [&CpuAllocator::default().on_numa_node(node) as &dyn Allocator, &pool] {
            match Allocation::new(allocator, &Request::new(100)) {
                Ok(block) => {
                    let (mut mode, mut nodes, for_address) = (0i32, [0u64; 16], 2usize);
                    // SAFETY: The kernel writes one integer and 1,024 bits.
                    unsafe {
                        libc::syscall(
                            libc::SYS_get_mempolicy,
                            &mut mode,
                            &mut nodes,
                            1024usize,
                            block.address(),
                            for_address,
                        )
                    };
                    assert_eq!((node, mode, nodes[0]), (0, libc::MPOL_PREFERRED, 1));
                }
                // Containers often forbid the call, and some kernels are built without it.
                Err(error) => {
                    assert!(error.to_string().starts_with(&format!("memory cannot be placed on NUMA node {node}")))
                }
            }
        }
    }
}

#[test]
fn visitors_can_touch_memory_from_its_arrival_to_its_departure() {
    let (sender, receiver) = mpsc::channel();
    let visitor = |sign: i64| {
        let sender = sender.clone();
        move |region: Region, index| {
            // SAFETY: The region is mapped while it is visited, and no block is in it.
            unsafe { (region.address as *mut u8).write(1) };
            sender.send((sign * region.bytes as i64, index)).unwrap();
        }
    };
    for policy in [Policy::Highwater, Policy::Bfc { allow_growth: true }] {
        let memory = Visited::new(HostMemory::new(8 * MIB), 5).on_allocate(visitor(1)).on_free(visitor(-1));
        drop(Allocation::new(&PoolAllocator::new("host", Pool::new(&policy, memory)), &Request::new(100)));
        assert_eq!(Vec::from_iter(receiver.try_iter()), [(2 << 20, 5), (-2 << 20, 5)]);
    }
}

#[test]
fn a_device_larger_than_the_address_space_works() {
    let allocator = host(&Policy::Highwater, u64::MAX);
    let blocks = [1, 2 * MIB].map(|bytes| Allocation::new(&allocator, &Request::new(bytes)).unwrap());
    assert_eq!(blocks.each_ref().map(|block| block.allocated_bytes()), [256, 2 * MIB]);
}

#[test]
fn host_memory_refuses_addresses_that_are_not_its_own() {
    let mut memory = HostMemory::new(8 * MIB);
    let range = memory.reserve(4 * MIB).unwrap();
    assert!(memory.map(Region { bytes: 6 * MIB, ..range }).is_err() && memory.free(range).is_err());
    assert_eq!(memory.unreserve(range), Ok(()));
    assert!(memory.unmap(range).is_err());
}

#[test]
fn a_gpu_that_is_not_there_is_one_line() {
    let error = Gpu::open(4096).unwrap_err();
    assert!(matches!(
        error,
        CudaError::NoDriver | CudaError::NoDevice(4096, _) | CudaError::Call { call: "cuInit", .. }
    ));
    assert_eq!(error.to_string().lines().count(), 1);
}
