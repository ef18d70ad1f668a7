//! Makes one recording of the files that a recorded process leaves. Internal to `highwater record` and the allocator
//! library.
#![allow(missing_docs)]

mod blocks;
mod clock;
mod coverage;
mod dry_run;
mod history;
mod labels;
mod marks;
mod merge;
mod notes;
mod older_blocks;
mod pairing;
mod profiles;
mod step_calls;

pub use blocks::BlockList;
pub use dry_run::{DryRunSetup, mark_dry_run};
pub use history::{AllocatorChange, History};
pub use notes::{Notes, ProfilerWindow};

use crate::recording::{Format, MemoryCoverage, MemoryHistory, Recording, Warning, WarningKind};
use crate::units::format_bytes;
use coverage::Extents;
use notes::StepTimes;

/// What a process has saved of its memory, beside its profiles.
#[derive(Default)]
pub struct SavedMemory {
    /// A GPU allocator's own history.
    pub history: Option<Recording>,
    pub blocks: Option<BlockList>,
}

/// Combines the hook's notes, what is known of the memory, and the most useful of the profiles. Returns `None` if none
/// of them shows any work.
pub fn assemble<'a>(
    notes: &Notes,
    memory: SavedMemory,
    profiles: impl Iterator<Item = (&'a ProfilerWindow, Recording)>,
) -> Option<Recording> {
    if notes.is_fake {
        return None;
    }
    let mut extents = Extents::default();
    let histories = join_memory(memory, notes, &mut extents);
    let has_every_block = extents.0.values().any(|extent| !extent.is_sampled);
    let chosen = profiles::choose(notes, profiles, has_every_block);
    let window = chosen.as_ref().map(|chosen| chosen.window);
    let profiled_peak_bytes = chosen.as_ref().map_or(0, |chosen| chosen.highest_peak_bytes);
    let mut recording = match (chosen, histories) {
        (Some(chosen), Some(histories)) => merge::add_to_profile(chosen.profile, histories),
        (Some(chosen), None) => chosen.profile,
        (None, histories) => histories?,
    };

    add_notes_on_memory(&mut recording, notes, &extents);
    if window.is_none() {
        add_every_step(&mut recording, notes);
    }
    let mut coverage = coverage::coverage(&recording, notes, window, &extents);
    if profiles::is_above_peak_of(&recording, profiled_peak_bytes) {
        coverage.higher_peak_bytes = Some(profiled_peak_bytes);
    }
    extents.withdraw_warnings(&mut recording);
    if let Some(peak_bytes) = coverage.higher_peak_bytes {
        warn_of_higher_peak(&mut recording, peak_bytes);
    }
    recording.coverage = Some(coverage);
    let resumes_ns = extents.complete_from_ns(&recording);
    clock::skip_gap(&mut recording, resumes_ns);
    add_warnings(&mut recording, notes);
    recording.rank = notes.rank.or(recording.rank);
    Some(recording)
}

fn join_memory(memory: SavedMemory, notes: &Notes, extents: &mut Extents) -> Option<Recording> {
    let mut tracked = None;
    if let Some(blocks) = &memory.blocks
        && let Some(recording) = blocks.to_recording(notes.region_began_ns)
    {
        extents.add_blocks(blocks, &recording);
        tracked = Some(recording);
    }
    let Some(mut history) = memory.history else { return tracked };
    if notes.region_began_ns.is_some()
        && let Some(tracked) = &tracked
    {
        accept_older_memory(&mut history, tracked);
    }
    extents.add_history(&history);
    match tracked {
        Some(tracked) => Some(merge::add_history(tracked, history)),
        None => Some(history),
    }
}

/// Memory that is older than a region is no sign that its history is incomplete, if that has every tracked allocation.
fn accept_older_memory(history: &mut Recording, tracked: &Recording) {
    let allocation_count =
        |memory: &MemoryHistory| memory.allocations.rows().iter().filter(|block| block.born.is_some()).count();
    for memory in &history.memory {
        let same_device = tracked.memory.iter().find(|other| other.device == memory.device);
        if allocation_count(memory) >= same_device.map_or(0, allocation_count) {
            history.warnings.remove(&memory.device, &[WarningKind::HistoryStartsLate, WarningKind::NoHistory]);
        }
    }
}

fn add_notes_on_memory(recording: &mut Recording, notes: &Notes, extents: &Extents) {
    let modules = notes.intern_modules(&mut recording.strings);
    for memory in &mut recording.memory {
        if let Some(sizes) = notes.devices.get(&memory.device) {
            memory.size_bytes = Some(sizes.total_bytes);
            memory.outside_bytes = Some(sizes.outside_bytes);
        }
        let Some(extent) = extents.0.get(&memory.device) else { continue };
        let Some(origin_ns) = recording.origin_unix_ns else { continue };
        // A label from before a GPU's history may name an address that another block has since taken.
        let first_event_ns = origin_ns + memory.time_ns(None).unwrap_or(0);
        let start_ns = if extent.complete_since_ns > 0 { first_event_ns } else { origin_ns };
        let first_label = notes.labels.partition_point(|label| label.time_ns < start_ns);
        labels::apply(memory, &notes.labels[first_label..], &modules, origin_ns);
        labels::add_keepers(memory, &notes.keepers, origin_ns);

        memory.phase_marks = marks::place(memory, &notes.marks, origin_ns, extent.complete_since_ns);

        let since_ns = extent.complete_since_ns.max(origin_ns);
        memory.step_ends = step_ends(memory, &notes.steps, origin_ns, since_ns);
        memory.later_step_ends = step_ends(memory, &notes.later_steps, origin_ns, since_ns);
    }
}

/// How many events have happened by the end of each step. Steps that ended before `since_ns` are left out.
fn step_ends(memory: &MemoryHistory, steps: &[StepTimes], origin_ns: u64, since_ns: u64) -> Vec<u64> {
    let mut ends = Vec::new();
    for step in steps.iter().filter(|step| step.end_ns >= since_ns) {
        ends.push(memory.times_ns.partition_point(|time_ns| *time_ns <= step.end_ns - origin_ns) as u64);
    }
    ends
}

/// Without a profile, the time of a step is taken from all of them.
fn add_every_step(recording: &mut Recording, notes: &Notes) {
    let Some(origin_ns) = recording.origin_unix_ns else { return };
    recording.steps = notes.steps.iter().filter_map(|step| step.after(origin_ns)).collect();
    let has_first_step = recording.steps.len() as u64 + 1 >= notes.step_count;
    if let [first, _, ..] = &mut recording.steps[..] {
        first.is_warm_up = has_first_step;
    }
}

fn warn_of_higher_peak(recording: &mut Recording, peak_bytes: u64) {
    recording.warnings.add(WarningKind::PeakOutsideWindow, || {
        let peak = format_bytes(peak_bytes);
        format!("The program reached a higher peak, {peak}, outside the part of the run that is shown.")
    });
}

/// Whether any device ran out of memory.
pub fn has_failure(recording: &Recording) -> bool {
    recording.memory.iter().any(|memory| !memory.ooms.is_empty())
}

/// Whether the recording's history of memory is known to reach back to the whole run's peak.
pub fn has_whole_peak(recording: &Recording) -> bool {
    recording.coverage.as_ref().is_some_and(|coverage| coverage.memory != MemoryCoverage::Latest)
}

/// Says that a recording ends soon after the peak of a run that went on. `notes` are those of the whole run.
pub fn mark_around_peak(recording: &mut Recording, notes: &Notes) {
    if let Some(coverage) = &mut recording.coverage {
        coverage.memory = MemoryCoverage::AroundPeak;
        coverage.steps = notes.step_count;
    }
}

/// The recording of a region in which no work was seen.
pub fn empty_region(notes: &Notes) -> Recording {
    let mut recording = Recording::new(Format::Highwater);
    recording.warnings.add(WarningKind::EmptyRegion, || {
        "No work or memory of PyTorch, TensorFlow or JAX was seen in this region.".into()
    });
    add_warnings(&mut recording, notes);
    recording
}

fn add_warnings(recording: &mut Recording, notes: &Notes) {
    for (code, message) in &notes.warnings {
        recording.warnings.extend(&[Warning::with_code(code.clone(), message.clone())]);
    }
}

pub fn mark_unfinished(recording: &mut Recording) {
    recording.warnings.add(WarningKind::Unfinished, || {
        "The process was killed or crashed. This recording shows the last state that it saved.".into()
    });
}
