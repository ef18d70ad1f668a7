//! A replay's result, after how far it can be trusted.

use super::Screen;
use crate::commands::Replayed;
use highwater_core::replay::Setup;
use highwater_core::units::{format_bytes, format_count, format_plural};

pub(crate) fn replay(replayed: &Replayed, setup: &Setup, was_searched: bool, was_timed: bool) -> String {
    let mut screen = Screen::new();
    screen.paragraph(
        "",
        &format!("{} ({}, {})", replayed.file, replayed.device, format_plural(replayed.events, "event")),
    );
    screen.line("");
    if let Some(fidelity) = &replayed.fidelity {
        screen.paragraph("", &fidelity.to_string());
        screen.line("");
    }

    let outcome = &replayed.outcome;
    let share = setup.memory_fraction.map(|share| format!("{share} of ")).unwrap_or_default();
    let start = if outcome.from_recorded_segments { ", from the recorded segments" } else { "" };
    screen.paragraph(
        "",
        &format!("Replayed through {} on {share}{}{start}", setup.policy, format_bytes(setup.capacity_bytes)),
    );
    let result = outcome.oom_event.zip(outcome.oom.as_ref()).map_or("completes".to_owned(), |(event, oom)| {
        let [request, live, reserved, hole] =
            [oom.requested_bytes, oom.allocated_bytes, oom.reserved_bytes, oom.largest_free_block_bytes]
                .map(format_bytes);
        format!(
            "out of memory at event {}, for {request}, with {live} in use and {reserved} reserved; the largest free \
             block is {hole}",
            format_count(event)
        )
    });
    screen.paragraph("  result    ", &result);
    let [requested, allocated, reserved] =
        [outcome.peak.requested_bytes, outcome.peak.allocated_bytes, outcome.peak.reserved_bytes]
            .map(|bytes| format_bytes(bytes.unwrap_or(0)));
    screen.paragraph("  peak      ", &format!("{requested} requested, {allocated} allocated, {reserved} reserved"));
    let [taken, returned, retries] = [outcome.device_allocs, outcome.device_frees, outcome.retries].map(format_count);
    screen.paragraph("  device    ", &format!("allocations {taken}, frees {returned}, retries {retries}"));

    if was_searched {
        let found =
            replayed.smallest_capacity_bytes.map(|bytes| format!("{} ({}MiB)", format_bytes(bytes), bytes >> 20));
        screen.paragraph(
            "  smallest  ",
            &found.map_or("no size tried completes".to_owned(), |size| format!("completes on {size}")),
        );
    }
    if was_timed {
        let time = replayed.ns_per_op.map(|ns| format!("{ns} ns of CPU for an event"));
        screen.paragraph("  time      ", time.as_deref().unwrap_or("not measured, because a pass ran out of memory"));
    }
    screen.warnings(&replayed.warnings, Some(&replayed.device));
    screen.finish()
}
