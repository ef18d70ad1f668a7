//! Keeps a profiled range that outlasts its window from ending in a later one.
//!
//! The hook may close a window inside an op or a compiled region. If another profiler is running when that range ends,
//! PyTorch writes the time into the first one's freed memory. Ranges are known here only by their addresses.

use crate::{tracker, window};
use std::sync::atomic::{AtomicBool, Ordering};

/// This spares a program the tracker's lock for each op, when it has a profiler of its own.
static HAS_OUTLASTING_RANGES: AtomicBool = AtomicBool::new(false);

fn is_watching() -> bool {
    window::is_open() || HAS_OUTLASTING_RANGES.load(Ordering::Relaxed)
}

/// Makes the ranges that are still open outlast the window.
pub(crate) fn on_window_closed() {
    let mut tracker = tracker::lock();
    let open_ranges = std::mem::take(&mut tracker.open_ranges);
    tracker.outlasting_ranges.extend(open_ranges);
    HAS_OUTLASTING_RANGES.store(!tracker.outlasting_ranges.is_empty(), Ordering::Relaxed);
}

/// The address no longer belongs to a range from an earlier window.
fn forget_outlasting(range: usize) {
    if HAS_OUTLASTING_RANGES.load(Ordering::Relaxed) {
        let mut tracker = tracker::lock();
        tracker.outlasting_ranges.remove(&range);
        HAS_OUTLASTING_RANGES.store(!tracker.outlasting_ranges.is_empty(), Ordering::Relaxed);
    }
}

hooks! { original;
    c"_ZN2at14RecordFunction17runStartCallbacksEv" => fn on_range_start(range: usize) {
        forget_outlasting(range);
        if window::is_open() {
            tracker::lock().open_ranges.insert(range);
        }
        original(range);
    }

    /// PyTorch may call this more than once for a range.
    c"_ZN2at14RecordFunction3endEv" => fn on_range_end(range: usize) {
        if is_watching() {
            let mut tracker = tracker::lock();
            tracker.open_ranges.remove(&range);
            if tracker.outlasting_ranges.contains(&range) {
                return;
            }
        }
        original(range);
    }

    /// Every op that is profiled is destroyed here.
    c"_ZN2at14RecordFunctionD1Ev" => fn on_range_destroyed(range: usize) {
        original(range);
        forget_outlasting(range);
        window::count_op();
    }
}
