//! A replay's result, after how far it can be trusted.

use super::Screen;
use crate::commands::Replayed;
use highwater_core::replay::Setup;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::replays;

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

    screen.paragraph("", &replays::heading(setup, &replayed.outcome));
    for (name, value) in replays::facts(&replayed.outcome) {
        screen.paragraph(&format!("  {name:<10}"), &value);
    }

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
