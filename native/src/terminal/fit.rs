//! What would fit: the verdict, the setting to paste, and the evidence.

use super::{Screen, ending};
use highwater_core::fit::Fit;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::replays::{self, assignment, result};
use highwater_core::view::tables::{self, Table};

const SETTING_ROWS: usize = 5;
const SAVING_ROWS: usize = 6;

pub(crate) fn fit(fit: &Fit) -> String {
    let mut screen = Screen::new();
    let capacity = format_bytes(fit.capacity_bytes);
    screen.paragraph("", &format!("{} ({}) within {capacity}", fit.file, fit.device));
    screen.line("");
    let (verdict, best) = replays::verdict(fit);
    screen.paragraph("", &verdict);
    if let Some(best) = best {
        screen.verbatim(&format!("\n  {}", assignment(best)));
        settings(&mut screen, fit);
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
    screen.paragraph("", replays::SAVINGS_TITLE);
    for saving in fit.savings.iter().take(SAVING_ROWS) {
        let figures = format!("{:>11} {:>9}  ", format_bytes(saving.saved_bytes), format_plural(saving.calls, "call"));
        screen.line(&format!("{figures}{}", ending(&saving.module, screen.width.saturating_sub(figures.len()))));
    }
}

fn caveats(fit: &Fit) -> Vec<String> {
    let room = fit.recorded_capacity_bytes.filter(|room| *room < fit.capacity_bytes).map(|room| {
        let room = format_bytes(room);
        format!("When it ran out, the allocator had only {room} of room. For that same device, leave out --capacity.")
    });
    let fidelity = fit.fidelity.as_ref().filter(|fidelity| !fidelity.is_exact() || fidelity.blocks == 0);
    [replays::unknown_future(fit).map(str::to_owned), room, fidelity.map(ToString::to_string)]
        .into_iter()
        .flatten()
        .collect()
}
