//! Times a trace through an allocator's public calls. Internal to the command and the benchmark.

use crate::alloc::{AllocError, Allocation, Allocator, PoolAllocator, Request, Stream};
use cpu_time::ThreadTime;
use highwater_core::replay::{Setup, Step, Trace};

/// Replays a trace once, and returns the calling thread's CPU time for each event, in nanoseconds.
///
/// Blocks that the trace leaves live are freed outside the timing.
pub fn replay_once<A: Allocator>(allocator: &A, trace: &Trace, empties_cache: bool) -> Result<f64, AllocError> {
    replay_from_stream(allocator, trace, empties_cache, Stream(0))
}

/// The same as [`replay_once`], with the trace's streams numbered from `first_stream`.
pub fn replay_from_stream<A: Allocator>(
    allocator: &A,
    trace: &Trace,
    empties_cache: bool,
    first_stream: Stream,
) -> Result<f64, AllocError> {
    let mut blocks: Vec<Option<Allocation<&A>>> = (0..trace.slots()).map(|_| None).collect();
    let started = ThreadTime::now();
    for step in trace.steps() {
        match *step {
            Step::Allocate { slot, bytes, stream } => {
                let request = Request::new(bytes).on(Stream(first_stream.0 + u64::from(stream))).without_retry();
                blocks[slot as usize].replace(Allocation::new(allocator, &request)?);
            }
            Step::Free { slot } => blocks[slot as usize] = None,
            Step::EmptyCache if empties_cache => {
                allocator.trim().map_err(|error| AllocError::Device(error.to_string()))?;
            }
            _ => {}
        }
    }
    let elapsed_ns = started.elapsed().as_nanos() as f64;
    let event_count = trace.steps().len().max(1);
    Ok(elapsed_ns / event_count as f64)
}

/// The time for each event in the fastest of `passes` replays, or `None` if the trace runs out of memory.
pub fn ns_per_event(trace: &Trace, setup: &Setup, passes: u32) -> Option<f64> {
    let new_allocator = || PoolAllocator::new(setup.policy.name(), setup.pool());
    let empties_cache = setup.empties_cache();

    // The first replay only warms the allocator's cache.
    let mut allocator = new_allocator();
    replay_once(&allocator, trace, empties_cache).ok()?;

    let mut fastest_ns = f64::INFINITY;
    for _ in 0..passes {
        let mut result = replay_once(&allocator, trace, empties_cache);
        if result.is_err() {
            // On a device that is only just large enough, what one replay leaves cached can make the next one fail.
            allocator = new_allocator();
            result = replay_once(&allocator, trace, empties_cache);
        }
        fastest_ns = fastest_ns.min(result.ok()?);
    }
    Some(fastest_ns)
}
