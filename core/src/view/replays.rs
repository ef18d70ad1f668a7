//! Replays and fits in words, for both the terminal and the page.

use super::{Breakdown, Fact, holders};
use crate::fit::{Fit, Trial};
use crate::replay::{Outcome, Setup};
use crate::units::{format_bytes, format_count, format_plural};

pub const SAVINGS_TITLE: &str =
    "Checkpointing or offloading these activations would lower the peak by up to (estimated; rows overlap)";

const TRY_PLAN: &str = " To try changes to the program itself, run it under `highwater plan`.";

pub fn heading(setup: &Setup, outcome: &Outcome) -> String {
    let mut room = format_bytes(setup.capacity_bytes);
    if let Some(fraction) = setup.memory_fraction {
        room = format!("{fraction} of {room}");
    }
    heading_on(&room, setup, outcome)
}

/// `room` describes the device.
pub(super) fn heading_on(room: &str, setup: &Setup, outcome: &Outcome) -> String {
    let start = if outcome.from_recorded_segments { ", from the recorded segments" } else { "" };
    format!("Replayed through {} on {room}{start}", setup.policy)
}

/// Whether the replay completes, or else where it runs out of memory.
pub fn ending(outcome: &Outcome) -> Fact {
    let (Some(event), Some(oom)) = (outcome.oom_event, &outcome.oom) else {
        return Fact::new("result", "completes".to_owned());
    };
    let text = format!(
        "out of memory at event {}, for {}, with {} in use and {} reserved; the largest free block is {}",
        format_count(event),
        format_bytes(oom.requested_bytes),
        format_bytes(oom.allocated_bytes),
        format_bytes(oom.reserved_bytes),
        format_bytes(oom.largest_free_block_bytes)
    );
    Fact::new("result", text)
}

/// The replay's peaks, and its calls to the device.
pub fn figures(outcome: &Outcome) -> [Fact; 2] {
    let peaks = format!(
        "{} requested, {} allocated, {} reserved",
        format_bytes(outcome.peak.requested_bytes.unwrap_or(0)),
        format_bytes(outcome.peak.allocated_bytes.unwrap_or(0)),
        format_bytes(outcome.peak.reserved_bytes.unwrap_or(0))
    );
    let calls = format!(
        "allocations {}, frees {}, retries {}",
        format_count(outcome.device_allocs),
        format_count(outcome.device_frees),
        format_count(outcome.retries)
    );
    [Fact::new("peak", peaks), Fact::new("device", calls)]
}

/// Whether the recording fits. If there is an [`advised_setting`], the sentence ends by introducing it.
pub fn verdict(fit: &Fit) -> String {
    let recorded = &fit.recorded;
    let recorded_settings = if recorded.conf.is_empty() { "the default settings" } else { &recorded.conf };
    let Some(oom) = &recorded.outcome.oom else {
        return format!("It fits as it is, with {recorded_settings}: {}.", result(recorded));
    };
    if !fit.settings.is_empty() {
        let request = format_bytes(oom.requested_bytes);
        return format!("With {recorded_settings}, a request for {request} fails. It completes with:");
    }
    let needed = format_bytes(fit.needed_bytes);
    let next = if fit.allocator == "pytorch" { TRY_PLAN } else { "" };
    if fit.needed_bytes > fit.capacity_bytes {
        let excess = format_bytes(fit.needed_bytes - fit.capacity_bytes);
        return format!("No setting can help: {needed} must be live at once, which is {excess} too much.{next}");
    }
    let tried = format_plural(fit.failed.len() as u64 + 1, "setting");
    format!("Only {needed} must be live at once, but the replay runs out of memory with the {tried} tried.{next}")
}

/// The best setting, if the recorded one runs out of memory and another one does not.
pub fn advised_setting(fit: &Fit) -> Option<&Trial> {
    if fit.recorded.completes() { None } else { fit.settings.first() }
}

/// The line to paste into a shell. A value with brackets is quoted, since a shell would interpret them.
pub fn assignment(trial: &Trial) -> String {
    let quote = if trial.conf.is_empty() || trial.conf.contains('[') { "'" } else { "" };
    format!("PYTORCH_CUDA_ALLOC_CONF={quote}{}{quote}", trial.conf)
}

/// The settings in a line that [`assignment`] wrote, or that sets them in a shell. Other text is left as it is.
pub fn settings_in(line: &str) -> &str {
    let assignment = line.trim().trim_start_matches("export ").trim_start();
    match assignment.split_once('=') {
        Some(("PYTORCH_CUDA_ALLOC_CONF" | "PYTORCH_ALLOC_CONF", value)) => value.trim_matches(['\'', '"']),
        _ => line,
    }
}

pub fn result(trial: &Trial) -> String {
    let retries = match trial.outcome.retries {
        0 => String::new(),
        1 => ", after emptying the cache once".to_owned(),
        retries => format!(", after emptying the cache {} times", format_count(retries)),
    };
    format!("{} reserved{retries} ({})", format_bytes(trial.outcome.peak.reserved_bytes.unwrap_or(0)), trial.basis)
}

/// What is live when the most memory is needed, by role.
pub fn roles_at_greatest_need(fit: &Fit) -> Breakdown {
    let beside = match fit.failed_request_bytes {
        0 => String::new(),
        bytes => format!(" beside the failed request for {}", format_bytes(bytes)),
    };
    holders::roles(format!("What is live then{beside}, by role (estimated)"), &fit.roles)
}

/// Why a recording that does not fit has no savings.
pub fn why_no_savings(fit: &Fit) -> &'static str {
    if fit.has_backward_pass {
        "No activations that could be checkpointed or offloaded were found at the peak."
    } else if fit.ran_out {
        "No backward pass ran before the failure, so the recording cannot tell whether activation checkpointing would \
         help. If the program trains, record a smaller batch to find out."
    } else {
        "The recording shows no backward pass, and activation checkpointing helps only where one runs. If the program \
         trains, record a whole step."
    }
}

/// What limits a fit's verdict, beside its warnings.
pub fn caveats(fit: &Fit, how_to_use_recorded_room: &str) -> Vec<String> {
    let mut caveats = Vec::new();
    if let Some(caveat) = unknown_future(fit) {
        caveats.push(caveat.to_owned());
    }
    if let Some(room_bytes) = fit.recorded_capacity_bytes
        && fit.ran_out
        && room_bytes < fit.capacity_bytes
    {
        let room = format_bytes(room_bytes);
        caveats.push(format!(
            "When it ran out, the allocator had only {room} of room. For that same device, {how_to_use_recorded_room}."
        ));
    }
    if let Some(fidelity) = &fit.fidelity
        && (!fidelity.is_exact() || fidelity.blocks == 0)
    {
        caveats.push(fidelity.to_string());
    }
    caveats
}

/// The caveat for a recording that ran out of memory, and so lacks part of the program's work.
fn unknown_future(fit: &Fit) -> Option<&'static str> {
    if !fit.ran_out {
        None
    } else if fit.ends_at_oom {
        Some("The recording ends at the failed request, so what the program needs after it is unknown.")
    } else {
        Some("The work behind the failed request never ran, so what it needs is unknown.")
    }
}
