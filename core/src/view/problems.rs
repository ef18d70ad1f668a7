//! The evidence behind a report's findings about memory: failed requests and leaks.

use super::holders::{HolderId, HolderMatcher, MADE_BY, holder_part};
use super::{Breakdown, BreakdownPart, Grouping, Tab, Target};
use crate::analysis::origins::DeviceAnalysis;
use crate::recording::AllocationId;
use crate::recording::levels::events_until;
use crate::report::{Leak, LeakKind, Memory, Oom, StepSource};
use crate::units::format_bytes;

const HOLDERS_PER_SEGMENT: usize = 2;

/// Where the device's bytes were when the request failed.
pub(super) fn memory_at_failure(oom: &Oom) -> Breakdown {
    let mut cached = BreakdownPart::new("cached", oom.cached_bytes);
    if let Some(bytes) = oom.largest_hole_bytes {
        cached.note = format!("the largest hole is {}", format_bytes(bytes));
    }
    let mut parts = vec![BreakdownPart::new("in use", oom.allocated_bytes), cached];
    if let Some(bytes) = oom.device_free_bytes {
        parts.push(BreakdownPart::new("free on the device", bytes));
    }
    if let Some(bytes) = oom.outside_bytes {
        let note = "the driver, libraries and other programs".to_owned();
        parts.push(BreakdownPart { note, ..BreakdownPart::new("outside the framework", bytes) });
    }

    let total_bytes = parts.iter().map(|part| part.amount).fold(0, u64::saturating_add);
    let title = format!("When the request for {} failed ({})", format_bytes(oom.requested_bytes), oom.basis);
    Breakdown::of_bytes(title, "Memory", parts.into_iter().map(|part| part.out_of(total_bytes)).collect())
}

/// The live blocks that kept mostly empty segments from going back to the device.
pub(super) fn pinning_blocks(oom: &Oom) -> Breakdown {
    let mut parts = Vec::new();
    for segment in &oom.pinned {
        for (index, holder) in segment.holders.iter().take(HOLDERS_PER_SEGMENT).enumerate() {
            let note = if index == 0 && segment.pinned_bytes < segment.unused_bytes {
                format!("in partly used pages, {} unused", format_bytes(segment.pinned_bytes))
            } else if index == 0 {
                format!(
                    "in a segment of {}, {} unused",
                    format_bytes(segment.bytes),
                    format_bytes(segment.unused_bytes)
                )
            } else {
                "in the same segment".to_owned()
            };
            parts.push(BreakdownPart { note, ..holder_part(holder) });
        }
    }
    Breakdown::of_bytes("Blocks that keep segments from being released".to_owned(), MADE_BY, parts)
}

pub(super) fn leaks(memory: &Memory) -> Option<Breakdown> {
    let steps = memory.steps.as_ref()?;
    let largest = memory.leaks.first()?;
    let total_growth = memory.leaks.iter().map(|leak| leak.bytes_per_step).sum();

    let mut parts = Vec::new();
    for leak in &memory.leaks {
        let held = format_bytes(leak.held_bytes);
        let mut note = if leak.kind == LeakKind::Swells {
            format!("one buffer, which has grown to {held}")
        } else {
            format!("holds {held}")
        };
        if let Some(keeper) = &leak.keeper {
            note += &format!(", kept by {}", keeper.in_brief());
        }
        let part = BreakdownPart::new(&leak.place(), leak.bytes_per_step).out_of(total_growth);
        parts.push(BreakdownPart { full_name: leak.site.clone().unwrap_or_default(), note, ..part });
    }
    let kind_of_step = match steps.source {
        StepSource::Marks => "marked steps",
        StepSource::BackwardPasses => "backward passes",
        StepSource::Repetition => "repetitions",
    };
    let title = format!("Growth per step, over {} {kind_of_step} ({})", largest.steps, largest.basis);
    Some(Breakdown { amount_heading: "Growth".to_owned(), ..Breakdown::of_bytes(title, MADE_BY, parts) })
}

/// For each leak, a link to its own curve and blocks. The moment is the end, unless the program has freed the leaked
/// blocks by then, as one does that runs out of memory and unwinds. Then it is the leak's last allocation.
pub(super) fn leak_targets(device: DeviceAnalysis, device_index: usize, leaks: &[Leak]) -> Vec<Target> {
    let blocks = &device.memory.allocations;
    let end = device.memory.last_event();
    let live_at_end: Vec<AllocationId> = device.live_after(end).collect();
    let mut targets = Vec::with_capacity(leaks.len());
    for leak in leaks {
        let holder = HolderId::of_leak(leak);
        let mut matcher = HolderMatcher::new(device, holder);
        let held_at_end = live_at_end.iter().filter(|id| matcher.holds(**id));
        let bytes_at_end: u64 = held_at_end.map(|id| blocks[*id].requested).sum();
        let mut moment = end;
        if bytes_at_end < leak.held_bytes
            && let Some(last) = (0..blocks.len()).map(AllocationId::from_index).rfind(|id| matcher.holds(*id))
        {
            moment = blocks[last].born;
        }
        let at_moment = Target::moment(Tab::Memory, device_index, events_until(moment));
        targets.push(Target { by: Some(Grouping::Only(holder)), ..at_moment });
    }
    targets
}
