//! What would fit: the verdict, the setting to paste, and the evidence.

use super::{Screen, ending};
use highwater_core::fit::{Fit, Trial};
use highwater_core::units::{format_bytes, format_count, format_plural};
use highwater_core::view::tables::{self, Table};

const SETTING_ROWS: usize = 5;
const SAVING_ROWS: usize = 6;

pub(crate) fn fit(fit: &Fit) -> String {
    let mut screen = Screen::new();
    let capacity = format_bytes(fit.capacity_bytes);
    screen.paragraph("", &format!("{} ({}) within {capacity}", fit.file, fit.device));
    screen.line("");
    let (needed, recorded) = (format_bytes(fit.needed_bytes), &fit.recorded);
    let as_it_is = if recorded.conf.is_empty() { "the default settings" } else { &recorded.conf };
    match (&recorded.outcome.oom, fit.settings.first()) {
        (None, _) => screen.paragraph("", &format!("It fits as it is, with {as_it_is}: {}.", result(recorded))),
        (Some(oom), Some(best)) => {
            let request = format_bytes(oom.requested_bytes);
            screen.paragraph("", &format!("With {as_it_is}, a request for {request} fails. It completes with:"));
            screen.verbatim(&format!("\n  {}", assignment(best)));
            settings(&mut screen, fit);
        }
        _ if fit.needed_bytes > fit.capacity_bytes => {
            let excess = format_bytes(fit.needed_bytes - fit.capacity_bytes);
            screen.paragraph(
                "",
                &format!("No setting can help: {needed} must be live at once, which is {excess} too much."),
            );
        }
        _ => {
            let tried = format_plural(fit.failed.len() as u64 + 1, "setting");
            screen.paragraph(
                "",
                &format!("Only {needed} must be live at once, but the replay runs out with the {tried} tried."),
            );
        }
    }
    if !fit.fits {
        savings(&mut screen, fit);
    }
    caveats(fit).iter().for_each(|caveat| {
        screen.line("");
        screen.paragraph("", caveat);
    });
    screen.warnings(&fit.warnings, Some(&fit.device));
    screen.finish()
}

/// Brackets and `>` mean something to a shell.
fn assignment(trial: &Trial) -> String {
    let quote = if trial.conf.is_empty() || trial.conf.contains('[') { "'" } else { "" };
    format!("PYTORCH_CUDA_ALLOC_CONF={quote}{}{quote}", trial.conf)
}

fn result(trial: &Trial) -> String {
    let retries = match trial.outcome.retries {
        0 => String::new(),
        1 => ", after emptying the cache once".to_owned(),
        retries => format!(", after emptying the cache {} times", format_count(retries)),
    };
    format!("{} reserved{retries} ({})", format_bytes(trial.outcome.peak.reserved_bytes.unwrap_or(0)), trial.basis)
}

fn settings(screen: &mut Screen, fit: &Fit) {
    screen.line("");
    screen.line(&format!(
        "{} of {} other settings complete, the best first",
        fit.settings.len(),
        fit.settings.len() + fit.failed.len()
    ));
    for trial in fit.settings.iter().take(SETTING_ROWS) {
        screen.verbatim(&format!("  {}\n    {}", assignment(trial), result(trial)));
    }
}

fn savings(screen: &mut Screen, fit: &Fit) {
    let beside = match fit.failed_request_bytes {
        0 => String::new(),
        bytes => format!(" beside the failed request for {}", format_bytes(bytes)),
    };
    if !fit.roles.is_empty() {
        screen.roles(&Table {
            title: format!("What is live then{beside}, by role (estimated)"),
            rows: tables::roles(&fit.roles),
        });
    }
    screen.line("");
    if fit.savings.is_empty() {
        return screen.paragraph("", "No activations that could be recomputed or offloaded were found at the peak.");
    }
    screen.paragraph(
        "",
        "Recomputing or offloading these activations would lower the peak by up to (estimated; rows overlap)",
    );
    for saving in fit.savings.iter().take(SAVING_ROWS) {
        let figures = format!("{:>11} {:>9}  ", format_bytes(saving.saved_bytes), format_plural(saving.calls, "call"));
        screen.line(&format!("{figures}{}", ending(&saving.module, screen.width.saturating_sub(figures.len()))));
    }
}

fn caveats(fit: &Fit) -> Vec<String> {
    let later = if fit.ends_at_oom {
        "The recording ends at the failed request, so what the program needs after it is unknown."
    } else {
        "The work behind the failed request never ran, so what it needs is unknown."
    };
    let room = fit.recorded_capacity_bytes.filter(|room| *room < fit.capacity_bytes).map(|room| {
        let room = format_bytes(room);
        format!("When it ran out, the allocator had only {room} of room. For that same device, leave out --capacity.")
    });
    let fidelity = fit.fidelity.as_ref().filter(|fidelity| !fidelity.is_exact() || fidelity.blocks == 0);
    [fit.ran_out.then(|| later.to_owned()), room, fidelity.map(ToString::to_string)].into_iter().flatten().collect()
}
