//! Replays and fits in words, so that the terminal and the page say the same.

use crate::fit::{Fit, Trial};
use crate::replay::{Outcome, Setup};
use crate::units::{format_bytes, format_count, format_plural};

pub const SAVINGS_TITLE: &str =
    "Recomputing or offloading these activations would lower the peak by up to (estimated; rows overlap)";

pub fn heading(setup: &Setup, outcome: &Outcome) -> String {
    let share = setup.memory_fraction.map(|share| format!("{share} of ")).unwrap_or_default();
    let start = if outcome.from_recorded_segments { ", from the recorded segments" } else { "" };
    format!("Replayed through {} on {share}{}{start}", setup.policy, format_bytes(setup.capacity_bytes))
}

pub fn facts(outcome: &Outcome) -> [(&'static str, String); 3] {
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
    let peaks = [outcome.peak.requested_bytes, outcome.peak.allocated_bytes, outcome.peak.reserved_bytes];
    let [requested, allocated, reserved] = peaks.map(|bytes| format_bytes(bytes.unwrap_or(0)));
    let [taken, returned, retries] = [outcome.device_allocs, outcome.device_frees, outcome.retries].map(format_count);
    [
        ("result", result),
        ("peak", format!("{requested} requested, {allocated} allocated, {reserved} reserved")),
        ("device", format!("allocations {taken}, frees {returned}, retries {retries}")),
    ]
}

/// The answer, and the trial that it goes on to name, if a setting must change.
pub fn verdict(fit: &Fit) -> (String, Option<&Trial>) {
    let (needed, recorded) = (format_bytes(fit.needed_bytes), &fit.recorded);
    let as_it_is = if recorded.conf.is_empty() { "the default settings" } else { &recorded.conf };
    match (&recorded.outcome.oom, fit.settings.first()) {
        (None, _) => (format!("It fits as it is, with {as_it_is}: {}.", result(recorded)), None),
        (Some(oom), Some(best)) => {
            let request = format_bytes(oom.requested_bytes);
            (format!("With {as_it_is}, a request for {request} fails. It completes with:"), Some(best))
        }
        _ if fit.needed_bytes > fit.capacity_bytes => {
            let excess = format_bytes(fit.needed_bytes - fit.capacity_bytes);
            (format!("No setting can help: {needed} must be live at once, which is {excess} too much."), None)
        }
        _ => {
            let tried = format_plural(fit.failed.len() as u64 + 1, "setting");
            (format!("Only {needed} must be live at once, but the replay runs out with the {tried} tried."), None)
        }
    }
}

/// Brackets and `>` mean something to a shell.
pub fn assignment(trial: &Trial) -> String {
    let quote = if trial.conf.is_empty() || trial.conf.contains('[') { "'" } else { "" };
    format!("PYTORCH_CUDA_ALLOC_CONF={quote}{}{quote}", trial.conf)
}

pub fn result(trial: &Trial) -> String {
    let retries = match trial.outcome.retries {
        0 => String::new(),
        1 => ", after emptying the cache once".to_owned(),
        retries => format!(", after emptying the cache {} times", format_count(retries)),
    };
    format!("{} reserved{retries} ({})", format_bytes(trial.outcome.peak.reserved_bytes.unwrap_or(0)), trial.basis)
}

pub fn unknown_future(fit: &Fit) -> Option<&'static str> {
    fit.ran_out.then_some(if fit.ends_at_oom {
        "The recording ends at the failed request, so what the program needs after it is unknown."
    } else {
        "The work behind the failed request never ran, so what it needs is unknown."
    })
}
