//! Places the program's calls of `highwater.mark` among a device's events.

use super::notes::MarkNote;
use crate::recording::{MemoryHistory, PhaseMark, levels};

/// Blocks are missing before `complete_since_ns`, so a phase that had ended by then would show too low a peak. It is
/// left out, unless it holds the device's peak, whose blocks are kept.
pub(super) fn place(
    memory: &MemoryHistory,
    marks: &[MarkNote],
    origin_ns: u64,
    complete_since_ns: u64,
) -> Vec<PhaseMark> {
    let mut placed: Vec<PhaseMark> = Vec::new();
    if marks.is_empty() {
        return placed;
    }
    let peak_ns = origin_ns + memory.time_ns(levels::peak(memory).moment).unwrap_or(0);
    for (index, mark) in marks.iter().enumerate() {
        let end_ns = marks.get(index + 1).map_or(u64::MAX, |next| next.time_ns);
        let is_known = end_ns > complete_since_ns || (mark.time_ns..end_ns).contains(&peak_ns);
        let name = if is_known { mark.name.as_str() } else { "" };
        if name != placed.last().map_or("", |previous| &previous.name) {
            let events = memory.times_ns.partition_point(|time_ns| origin_ns + time_ns < mark.time_ns);
            placed.push(PhaseMark { name: name.to_owned(), events: events as u64 });
        }
    }
    placed
}
