//! The smallest device on which a trace completes.

use super::{Setup, Step, Trace};

const STEP_BYTES: u64 = 2 << 20;
/// How many events the one-by-one search may replay, which takes a few seconds.
const SCAN_EVENTS: u64 = 20_000_000;

impl Trace {
    /// The smallest capacity, in steps of 2 MiB, on which a replay was seen to complete. The search goes up to 1 TiB,
    /// or to the setup's capacity if that is more.
    ///
    /// A trace that completes on one device can fail on a larger one, so sizes are tried one by one from the live
    /// bytes up. On a long trace that search is cut short and bisection takes over, which may miss a smaller size.
    pub fn smallest_capacity(&self, setup: &Setup) -> Option<u64> {
        let most = setup.capacity_bytes.max(1 << 40) / STEP_BYTES;
        let failure_at =
            |steps: u64| self.replay(&Setup { capacity_bytes: steps * STEP_BYTES, ..setup.clone() }).oom_event;
        let usable = setup.memory_fraction.unwrap_or(1.0).min(1.0);
        let mut size = ((self.peak_live_bytes() as f64 / usable) as u64).div_ceil(STEP_BYTES).max(1);

        let mut replayed = 0;
        while replayed < SCAN_EVENTS && size <= most {
            let Some(event) = failure_at(size) else { return Some(size * STEP_BYTES) };
            // Setting a replay up costs about as much as a hundred events.
            (replayed, size) = (replayed + event + 100, size + 1);
        }

        let (mut fails, mut stride) = (size - 1, 1);
        let mut completes = loop {
            let next = (fails < most).then(|| (fails + stride).min(most))?;
            match failure_at(next) {
                Some(_) => (fails, stride) = (next, stride * 4),
                None => break next,
            }
        };
        while completes - fails > 1 {
            let middle = fails.midpoint(completes);
            if failure_at(middle).is_some() { fails = middle } else { completes = middle }
        }
        Some(completes * STEP_BYTES)
    }

    fn peak_live_bytes(&self) -> u64 {
        let (mut sizes, mut live) = (vec![0; self.slots()], 0u64);
        let after = |step: &Step| {
            match *step {
                Step::Allocate { slot, bytes, .. } => {
                    (sizes[slot as usize], live) = (bytes, live.saturating_add(bytes))
                }
                Step::Free { slot } => live = live.saturating_sub(sizes[slot as usize]),
                Step::EmptyCache => {}
            }
            live
        };
        self.steps.iter().map(after).max().unwrap_or(0)
    }
}
