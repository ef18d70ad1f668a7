//! Our allocator beside the driver's two.

use crate::alloc::{Allocation, Request};
use crate::cuda::driver::{self, call};
use crate::exec::GpuDevice;
use anyhow::{Result, ensure};
use highwater_core::units::format_ns;
use std::rc::Rc;
use std::time::Instant;

const LIVE_BLOCKS: usize = 32;
const ROUNDS: usize = 2_000;
const LARGEST_BYTES: u64 = 4 << 20;

/// Replaces one of the live blocks at random, over and over. Gives the time for each event, and the blocks at the end.
fn churn<B>(
    mut allocate: impl FnMut(u64) -> Result<B>,
    mut free: impl FnMut(B) -> Result<()>,
) -> Result<(String, Vec<B>)> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut size = move || 1 + (random.u64(..LARGEST_BYTES) >> random.u32(..12));
    let mut live = (0..LIVE_BLOCKS).map(|_| allocate(size())).collect::<Result<Vec<_>>>()?;
    let mut fastest_ns = u64::MAX;
    // The first pass fills the caches.
    for _ in 0..2 {
        let started = Instant::now();
        for _ in 0..ROUNDS {
            free(live.swap_remove(size() as usize % LIVE_BLOCKS))?;
            live.push(allocate(size())?);
        }
        fastest_ns = fastest_ns.min(started.elapsed().as_nanos() as u64);
    }
    Ok((format_ns(fastest_ns / (2 * ROUNDS as u64)), live))
}

pub(super) fn check(device: &Rc<GpuDevice>) -> Result<String> {
    let (gpu, stream) = (device.gpu(), device.stream());
    let (allocator, pinned) = (gpu.allocator()?, gpu.pinned_allocator(2 * LARGEST_BYTES));
    let (ours, blocks) = churn(|bytes| Ok(Allocation::new(&allocator, &Request::new(bytes).on(stream))?), |_| Ok(()))?;

    let copy = Allocation::new(&pinned, &Request::new(LARGEST_BYTES).on(stream))?;
    // SAFETY: Each block has its requested bytes, the pinned one has as many, and each copy is waited for.
    unsafe {
        (1..)
            .zip(&blocks)
            .try_for_each(|(value, block)| device.fill(block.address(), block.requested_bytes(), value))?;
        for (value, block) in (1..).zip(&blocks) {
            device.copy(copy.address(), block.address(), block.requested_bytes(), false)?;
            device.synchronize()?;
            let bytes = std::slice::from_raw_parts(copy.address() as *const u8, block.requested_bytes() as usize);
            ensure!(bytes.iter().all(|byte| *byte == value), "the block at {:#x} lost its contents", block.address());
        }
    }

    let theirs = |allocate: &dyn Fn(&mut u64, usize) -> Result<()>, free: &dyn Fn(u64) -> Result<()>| {
        let allocate = |bytes: u64| {
            let mut address = 0;
            allocate(&mut address, bytes as usize).map(|()| address)
        };
        gpu.in_context(|| {
            churn(allocate, free).and_then(|(time, live)| live.into_iter().try_for_each(free).map(|()| time))
        })
    };
    // SAFETY: The context is current, the stream is this GPU's, and each address is freed once, by the matching call.
    let (plain, pooled) = unsafe {
        let plain = theirs(&|to, bytes| Ok(call!(cuMemAlloc_v2(to, bytes))?), &|at| Ok(call!(cuMemFree_v2(at))?))?;
        let pooled = driver::first_missing(&["cuMemAllocAsync", "cuMemFreeAsync"]).is_none().then(|| {
            theirs(&|to, bytes| Ok(call!(cuMemAllocAsync(to, bytes, stream.0 as _))?), &|at| {
                Ok(call!(cuMemFreeAsync(at, stream.0 as _))?)
            })
        });
        (plain, pooled.and_then(Result::ok).unwrap_or("is not supported".to_owned()))
    };
    let policy = allocator.policy_name();
    Ok(format!(
        "blocks keep their contents; an event takes {ours} ({policy}), cuMemAlloc {plain}, cuMemAllocAsync {pooled}"
    ))
}
