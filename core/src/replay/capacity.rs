//! The smallest device on which a trace completes.

use super::setup::AMPLE_CAPACITY_BYTES;
use super::size_trials::SizeTrials;
use super::{ReplayCounter, Setup, Step, Trace};
use crate::alloc::Policy;

/// Capacities are tried in multiples of this, which is the size of a simulated device's pages.
const PAGE_BYTES: u64 = 2 << 20;
/// Sizes are tried from the live bytes up until the failed replays add up to this many events. That settles a short
/// trace for certain.
const SCAN_BUDGET_EVENTS: u64 = 500_000;
/// Below the result of a bisection, sizes are tried until this many in a row have failed. In the real traces that were
/// measured, at most 6 failing sizes lay between two that complete.
const FAILURES_IN_A_ROW: u64 = 32;
/// Our own policy moves its pages to where they are needed, so a larger device hardly ever fails it where a smaller one
/// did not. It needs no scan from the live bytes up, and fewer failures.
const FAILURES_IN_A_ROW_OF_HIGHWATER: u64 = 8;
/// The search below a bisection's result also ends after this many events, which take a few seconds.
const DESCENT_BUDGET_EVENTS: u64 = 20_000_000;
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
    /// A trace that completes on one device can fail on a larger one. On a short trace, sizes are therefore tried one by
    /// one from the live bytes up. Otherwise the search bisects, and then tries the sizes just below the result, so it
    /// may miss a much smaller size that completes by luck.
    pub fn smallest_capacity(&self, setup: &Setup) -> Option<u64> {
        self.search_capacity(setup, &mut ReplayCounter::new(&mut |_| {}))
    }

    /// Finds the same, and announces each replay to `counter`.
    pub(crate) fn search_capacity(&self, setup: &Setup, counter: &mut ReplayCounter) -> Option<u64> {
        let max_pages = setup.capacity_bytes.max(AMPLE_CAPACITY_BYTES) / PAGE_BYTES;
        let usable_fraction = setup.memory_fraction.unwrap_or(1.0).min(1.0);
        let min_bytes = (self.peak_live_bytes() as f64 / usable_fraction) as u64;

        let (scan_budget_events, failures_in_a_row) = match setup.policy {
            Policy::Highwater => (0, FAILURES_IN_A_ROW_OF_HIGHWATER),
            _ => (SCAN_BUDGET_EVENTS, FAILURES_IN_A_ROW),
        };
        let mut search = CapacitySearch {
            trials: SizeTrials::new(self, setup),
            counter,
            replay_events: self.steps.len() as u64 + STARTUP_COST_EVENTS,
            failures_in_a_row,
            least_pages: min_bytes.div_ceil(PAGE_BYTES).max(1),
            max_pages,
        };
        if let Some(pages) = search.scan(scan_budget_events).or_else(|| search.scan_by_resuming()) {
            return Some(pages * PAGE_BYTES);
        }
        let enough_pages = search.bisect()?;
        Some(search.descend_from(enough_pages) * PAGE_BYTES)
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

struct CapacitySearch<'a, 'watch> {
    trials: SizeTrials<'a>,
    counter: &'a mut ReplayCounter<'watch>,
    /// What one whole replay costs.
    replay_events: u64,
    failures_in_a_row: u64,
    /// Every size below this is known to fail.
    least_pages: u64,
    max_pages: u64,
}

impl CapacitySearch<'_, '_> {
    /// Tries each size in turn, for as long as the budget lasts.
    fn scan(&mut self, budget_events: u64) -> Option<u64> {
        let mut spent_events = 0;
        while spent_events < budget_events && self.least_pages <= self.max_pages {
            let scans_left = (budget_events - spent_events) / self.replay_events;
            self.counter.start_replay(scans_left + bisection_replays(self.least_pages) + self.failures_in_a_row);
            let Some(failed_step) = self.trials.failed_step(self.least_pages * PAGE_BYTES) else {
                return Some(self.least_pages);
            };
            spent_events += failed_step as u64 + STARTUP_COST_EVENTS;
            self.least_pages += 1;
        }
        None
    }

    /// Goes on trying each size for as long as no replay has to start again, which costs one replay in all.
    fn scan_by_resuming(&mut self) -> Option<u64> {
        let last_pages = self.max_pages.min(self.least_pages + MAX_RESUMED_SIZES);
        while self.trials.can_resume() && self.least_pages <= last_pages {
            if self.trials.failed_step(self.least_pages * PAGE_BYTES).is_none() {
                return Some(self.least_pages);
            }
            self.least_pages += 1;
        }
        None
    }

    /// Finds a number of pages that is enough while one less is not.
    fn bisect(&mut self) -> Option<u64> {
        let mut too_few = self.least_pages - 1;
        let mut stride = 1;
        let mut enough = loop {
            if too_few >= self.max_pages {
                return None;
            }
            let pages = (too_few + stride).min(self.max_pages);
            if self.completes(pages, bisection_replays(pages) + self.failures_in_a_row) {
                break pages;
            }
            too_few = pages;
            stride *= STRIDE_GROWTH;
        };

        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            if self.completes(middle, bisection_replays(enough - too_few) + self.failures_in_a_row) {
                enough = middle;
            } else {
                too_few = middle;
            }
        }
        Some(enough)
    }

    /// Looks for smaller sizes than the bisection's that are enough too, and returns the smallest.
    fn descend_from(&mut self, bisected_pages: u64) -> u64 {
        let mut enough = bisected_pages;
        let affordable_replays = DESCENT_BUDGET_EVENTS / self.replay_events;
        // The bisection has seen the size just below its result fail.
        let first_untried = bisected_pages - 1;
        let lowest_pages = self.least_pages.max(first_untried.saturating_sub(affordable_replays));
        for pages in (lowest_pages..first_untried).rev() {
            let Some(later_replays) = self.failures_in_a_row.checked_sub(enough - pages) else { break };
            if self.completes(pages, later_replays.min(pages - lowest_pages)) {
                enough = pages;
            }
        }
        enough
    }

    fn completes(&mut self, pages: u64, later_replays: u64) -> bool {
        self.counter.start_replay(later_replays);
        self.trials.failed_step(pages * PAGE_BYTES).is_none()
    }
}

/// About how many replays it takes to choose among this many sizes.
fn bisection_replays(size_count: u64) -> u64 {
    size_count.ilog2().into()
}
