//! One device's blocks: all that are live, the latest that were freed, and those that the peak and the window need.

use crate::stacks::Place;
use crate::tables::FastMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

/// As a time of birth, this is before the recording. As a time of death, it is never.
pub(crate) const NO_TIME: u64 = 0;
/// A search for a batch size or a kernel may fail thousands of times.
const KEPT_FAILURES: usize = 1000;

/// What PyTorch was seen to do with a block. A block that has had several uses keeps the one that is listed last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlockUse {
    #[default]
    Unknown,
    /// cuBLAS keeps it for its own use.
    Workspace,
    SavedForBackward,
    WeightCopy,
    Gradient,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TrackedBlock {
    pub(crate) address: usize,
    pub(crate) bytes: u64,
    pub(crate) born_ns: u64,
    pub(crate) died_ns: u64,
    pub(crate) place: Place,
    /// The number of its element type and shape.
    pub(crate) tensor: u32,
    pub(crate) usage: BlockUse,
    /// Whether PyTorch's profiler was told of it.
    pub(crate) is_profiled: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct TrackedFailure {
    pub(crate) bytes: u64,
    pub(crate) time_ns: u64,
    pub(crate) place: Place,
}

#[derive(Default)]
pub(crate) struct DeviceBlocks {
    pub(crate) live: FastMap<usize, TrackedBlock>,
    pub(crate) failures: VecDeque<TrackedFailure>,
    pub(crate) live_bytes: u64,
    pub(crate) peak_bytes: u64,
    /// The latest time at which the peak was reached.
    peak_ns: u64,
    pub(crate) events_since_peak: u64,
    /// Blocks that were freed up to this time may have been dropped.
    pub(crate) complete_since_ns: u64,

    max_freed: usize,
    latest_freed: VecDeque<TrackedBlock>,
    /// These two hold blocks that no longer fit into `latest_freed`.
    live_at_peak: Vec<TrackedBlock>,
    live_in_window: Vec<TrackedBlock>,
    window_ns: Option<RangeInclusive<u64>>,
}

impl TrackedBlock {
    fn was_live_during(&self, times_ns: &RangeInclusive<u64>) -> bool {
        self.born_ns <= *times_ns.end() && self.died_ns > *times_ns.start()
    }
}

impl DeviceBlocks {
    pub(crate) fn new(max_freed: usize) -> Self {
        Self { max_freed, ..Self::default() }
    }

    pub(crate) fn allocate(&mut self, block: TrackedBlock) {
        // An allocator may give back a whole pool without a word of each block in it.
        self.free(block.address, block.born_ns - 1);
        self.live.insert(block.address, block);
        self.live_bytes += block.bytes;
        self.events_since_peak += 1;
        if self.live_bytes >= self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.peak_ns = block.born_ns;
            self.events_since_peak = 0;
            self.live_at_peak.clear();
        }
    }

    /// Adds a block that was live before the recording, unless another thread has allocated it just now.
    pub(crate) fn add_older(&mut self, block: TrackedBlock) {
        if let Entry::Vacant(entry) = self.live.entry(block.address) {
            entry.insert(block);
            self.live_bytes += block.bytes;
            self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        }
    }

    /// `None` for a block that is older than the tracker.
    pub(crate) fn free(&mut self, address: usize, time_ns: u64) -> Option<TrackedBlock> {
        let block = TrackedBlock { died_ns: time_ns, ..self.live.remove(&address)? };
        self.live_bytes -= block.bytes;
        self.events_since_peak += 1;
        self.latest_freed.push_back(block);
        if self.latest_freed.len() > self.max_freed
            && let Some(oldest) = self.latest_freed.pop_front()
        {
            self.drop_unless_needed(oldest);
        }
        Some(block)
    }

    fn drop_unless_needed(&mut self, block: TrackedBlock) {
        self.complete_since_ns = block.died_ns;
        if self.window_ns.as_ref().is_some_and(|window_ns| block.was_live_during(window_ns)) {
            self.live_in_window.push(block);
        } else if self.was_live_at_peak(&block) {
            self.live_at_peak.push(block);
        }
    }

    fn was_live_at_peak(&self, block: &TrackedBlock) -> bool {
        block.was_live_during(&(self.peak_ns..=self.peak_ns))
    }

    pub(crate) fn fail(&mut self, failure: TrackedFailure) {
        self.failures.push_back(failure);
        if self.failures.len() > KEPT_FAILURES {
            self.failures.pop_front();
        }
    }

    /// Keeps every block from now until [`Self::close_window`], in place of those of an earlier window.
    pub(crate) fn open_window(&mut self, time_ns: u64) {
        for block in std::mem::take(&mut self.live_in_window) {
            if self.was_live_at_peak(&block) {
                self.live_at_peak.push(block);
            }
        }
        self.window_ns = Some(time_ns..=u64::MAX);
    }

    pub(crate) fn close_window(&mut self, time_ns: u64) {
        if let Some(window_ns) = &self.window_ns {
            self.window_ns = Some(*window_ns.start()..=time_ns.min(*window_ns.end()));
        }
    }

    /// Begins a new history, in which the live blocks are older than the recording.
    pub(crate) fn restart(&mut self) {
        let mut live = std::mem::take(&mut self.live);
        for block in live.values_mut() {
            block.born_ns = NO_TIME;
        }
        *self = Self { live, live_bytes: self.live_bytes, peak_bytes: self.live_bytes, ..Self::new(self.max_freed) };
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = &TrackedBlock> {
        self.live_at_peak.iter().chain(&self.live_in_window).chain(&self.latest_freed).chain(self.live.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Allocates and frees one block for each size, ten nanoseconds apart.
    fn churn(device: &mut DeviceBlocks, start_ns: u64, sizes: &[u64]) {
        for (born_ns, bytes) in (start_ns..).step_by(10).zip(sizes) {
            device.allocate(TrackedBlock { address: 64, bytes: *bytes, born_ns, ..TrackedBlock::default() });
            device.free(64, born_ns + 5);
        }
    }

    fn kept_sizes(device: &DeviceBlocks) -> Vec<u64> {
        let mut sizes: Vec<u64> = device.blocks().map(|block| block.bytes).collect();
        sizes.sort_unstable();
        sizes
    }

    #[test]
    fn the_blocks_of_the_highest_peak_outlast_the_latest_ones() {
        let mut device = DeviceBlocks::new(2);
        churn(&mut device, 10, &[500, 1, 2, 3, 900, 4, 5, 6, 7]);
        assert_eq!(kept_sizes(&device), [6, 7, 900]);
        assert_eq!(device.peak_bytes, 900);
        assert_eq!(device.complete_since_ns, 75);
    }

    #[test]
    fn a_later_window_replaces_an_earlier_one_but_not_its_peak() {
        let mut device = DeviceBlocks::new(1);
        device.open_window(1);
        churn(&mut device, 10, &[1, 900, 2]);
        device.close_window(99);
        churn(&mut device, 100, &[3, 4]);
        assert_eq!(kept_sizes(&device), [1, 2, 4, 900]);

        device.open_window(199);
        churn(&mut device, 200, &[5, 6, 7]);
        assert_eq!(kept_sizes(&device), [5, 6, 7, 900]);
    }
}
