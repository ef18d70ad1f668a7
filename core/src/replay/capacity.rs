//! The smallest device on which a trace completes.

use super::setup::AMPLE_CAPACITY_BYTES;
use super::size_trials::SizeTrials;
use super::{ReplayCounter, Setup, Step, Trace};
use crate::alloc::Policy;

/// Capacities are tried in multiples of this, which is the size of a simulated device's pages.
const PAGE_BYTES: u64 = 2 << 20;
/// The one-by-one search ends once its failed replays add up to this many events, which take a few seconds.
const SCAN_BUDGET_EVENTS: u64 = 20_000_000;
/// Our own policy moves its pages to where they are needed, so a larger device seldom fails it where a smaller one did not.
/// For it, bisection takes over after this many sizes.
const MAX_SCANNED_SIZES_OF_HIGHWATER: u64 = 32;
/// Starting a replay costs about as much as this many events.
const STARTUP_COST_EVENTS: u64 = 100;
/// Resuming a replay costs about one event, so this many more sizes take a fraction of a second.
const MAX_RESUMED_SIZES: u64 = 1 << 19;
/// While looking for any capacity that is enough, each jump is this many times the one before.
const STRIDE_GROWTH: u64 = 4;

impl Trace {
    /// The smallest capacity, in steps of 2 MiB, on which a replay was seen to complete. The search goes up to 1 TiB,
    /// or to the setup's capacity if that is more.
    ///
    /// A trace that completes on one device can fail on a larger one, so sizes are tried one by one from the live
    /// bytes up. On a long trace that search is cut short and bisection takes over, which may miss a smaller size.
    pub fn smallest_capacity(&self, setup: &Setup) -> Option<u64> {
        self.search_capacity(setup, &mut ReplayCounter::new(&mut |_| {}))
    }

    /// Finds the same, and announces each replay to `counter`.
    pub(crate) fn search_capacity(&self, setup: &Setup, counter: &mut ReplayCounter) -> Option<u64> {
        let max_pages = setup.capacity_bytes.max(AMPLE_CAPACITY_BYTES) / PAGE_BYTES;
        let usable_fraction = setup.memory_fraction.unwrap_or(1.0).min(1.0);
        let min_bytes = (self.peak_live_bytes() as f64 / usable_fraction) as u64;

        let mut trials = SizeTrials::new(self, setup);
        let mut pages = min_bytes.div_ceil(PAGE_BYTES).max(1);
        let last_scanned_pages = match setup.policy {
            Policy::Highwater => max_pages.min(pages + MAX_SCANNED_SIZES_OF_HIGHWATER),
            _ => max_pages,
        };
        let mut spent_events = 0;
        let mut latest_cost_events = self.steps.len() as u64 + STARTUP_COST_EVENTS;
        while spent_events < SCAN_BUDGET_EVENTS && pages <= last_scanned_pages {
            let scans_left = ((SCAN_BUDGET_EVENTS - spent_events) / latest_cost_events).min(last_scanned_pages - pages);
            counter.start_replay(scans_left + bisection_replays(pages));
            let Some(failed_step) = trials.failed_step(pages * PAGE_BYTES) else { return Some(pages * PAGE_BYTES) };
            latest_cost_events = failed_step as u64 + STARTUP_COST_EVENTS;
            spent_events += latest_cost_events;
            pages += 1;
        }
        let pages = match scan_by_resuming(&mut trials, pages, max_pages.min(pages + MAX_RESUMED_SIZES)) {
            Some(pages) => pages,
            None => bisect_pages(&mut trials, pages - 1, max_pages, counter)?,
        };
        Some(pages * PAGE_BYTES)
    }

    /// The most requested bytes that are ever live together. No smaller device can be enough.
    fn peak_live_bytes(&self) -> u64 {
        let mut bytes_by_slot = vec![0; self.slots()];
        let mut live_bytes = 0u64;
        let mut peak_bytes = 0;
        for step in &self.steps {
            match *step {
                Step::Allocate { slot, bytes, .. } => {
                    bytes_by_slot[slot as usize] = bytes;
                    live_bytes = live_bytes.saturating_add(bytes);
                    peak_bytes = peak_bytes.max(live_bytes);
                }
                Step::Free { slot } => live_bytes = live_bytes.saturating_sub(bytes_by_slot[slot as usize]),
                Step::EmptyCache => {}
            }
        }
        peak_bytes
    }
}

/// Goes on trying each size for as long as no replay has to start again, which costs one replay in all.
fn scan_by_resuming(trials: &mut SizeTrials, first_pages: u64, last_pages: u64) -> Option<u64> {
    for pages in first_pages..=last_pages {
        if !trials.can_resume() {
            break;
        }
        if trials.failed_step(pages * PAGE_BYTES).is_none() {
            return Some(pages);
        }
    }
    None
}

/// Finds a number of pages, above `too_few` and at most `max_pages`, that is enough while one less is not.
fn bisect_pages(trials: &mut SizeTrials, mut too_few: u64, max_pages: u64, counter: &mut ReplayCounter) -> Option<u64> {
    let mut stride = 1;
    let mut enough = loop {
        if too_few >= max_pages {
            return None;
        }
        let pages = (too_few + stride).min(max_pages);
        counter.start_replay(bisection_replays(pages));
        if trials.failed_step(pages * PAGE_BYTES).is_none() {
            break pages;
        }
        too_few = pages;
        stride *= STRIDE_GROWTH;
    };

    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        counter.start_replay(bisection_replays(enough - too_few));
        if trials.failed_step(middle * PAGE_BYTES).is_some() {
            too_few = middle;
        } else {
            enough = middle;
        }
    }
    Some(enough)
}

/// About how many replays it takes to choose among this many sizes.
fn bisection_replays(size_count: u64) -> u64 {
    size_count.ilog2().into()
}
