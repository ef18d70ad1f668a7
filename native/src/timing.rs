//! Times a trace through an allocator's public calls. Internal to the command and the benchmark.

use crate::alloc::{AllocError, Allocation, Allocator, PoolAllocator, Request, Stream};
use cpu_time::ThreadTime;
use highwater_core::replay::{Setup, Step, Trace};

/// Replays a trace once, and returns the calling thread's CPU nanoseconds for each event. What the trace leaves live
/// is freed outside the timing.
pub fn pass<A: Allocator>(allocator: &A, trace: &Trace, empties_cache: bool) -> Result<f64, AllocError> {
    let mut blocks: Vec<_> = (0..trace.slots()).map(|_| None).collect();
    let started = ThreadTime::now();
    for step in trace.steps() {
        match *step {
            Step::Allocate { slot, bytes, stream } => {
                let request = Request::new(bytes).on(Stream(stream.into())).without_retry();
                blocks[slot as usize] = Some(Allocation::new(allocator, &request)?);
            }
            Step::Free { slot } => blocks[slot as usize] = None,
            Step::EmptyCache if empties_cache => {
                allocator.trim().map_err(|error| AllocError::Device(error.to_string()))?
            }
            _ => {}
        }
    }
    Ok(started.elapsed().as_nanos() as f64 / trace.steps().len().max(1) as f64)
}

/// The fastest of `passes` passes after one that warms the cache; `None` if the trace runs out of memory.
pub fn ns_per_event(trace: &Trace, setup: &Setup, passes: u32) -> Option<f64> {
    let fresh = || PoolAllocator::new(setup.policy.name(), setup.pool());
    let (mut allocator, mut fastest) = (fresh(), f64::INFINITY);
    pass(&allocator, trace, setup.empties_cache()).ok()?;
    for _ in 0..passes {
        // On a device that is only just large enough, what the last pass left behind can make the next one fail.
        let time = pass(&allocator, trace, setup.empties_cache()).or_else(|_| {
            allocator = fresh();
            pass(&allocator, trace, setup.empties_cache())
        });
        fastest = fastest.min(time.ok()?);
    }
    Some(fastest)
}
