//! What would fit: the verdict, the setting to paste, and the evidence.

use super::Screen;
use super::screen::shorten_path;
use highwater_core::fit::Fit;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::replays;

const SETTING_ROWS: usize = 5;
const SAVING_ROWS: usize = 6;

pub(crate) fn fit(fit: &Fit) -> String {
    let mut screen = Screen::new();
    screen.paragraph("", &format!("{} ({}) within {}", fit.file, fit.device, format_bytes(fit.capacity_bytes)));
    screen.line("");
    screen.paragraph("", &replays::verdict(fit));
    if let Some(best) = replays::advised_setting(fit) {
        screen.verbatim(&format!("\n  {}", replays::assignment(best)));
        settings(&mut screen, fit);
    }
    if !fit.fits {
        savings(&mut screen, fit);
    }
    for caveat in replays::caveats(fit, "leave out --capacity") {
        screen.line("");
        screen.paragraph("", &caveat);
    }
    screen.warnings(&fit.warnings, Some(&fit.device));
    screen.finish()
}

fn settings(screen: &mut Screen, fit: &Fit) {
    let tried = fit.settings.len() + fit.failed.len();
    screen.line("");
    screen.line(&format!("{} of {tried} other settings complete, the best first", fit.settings.len()));
    for trial in fit.settings.iter().take(SETTING_ROWS) {
        screen.verbatim(&format!("  {}\n    {}", replays::assignment(trial), replays::result(trial)));
    }
}

fn savings(screen: &mut Screen, fit: &Fit) {
    if !fit.roles.is_empty() {
        screen.breakdown(&replays::roles_at_greatest_need(fit));
    }
    screen.line("");
    if fit.savings.is_empty() {
        screen.paragraph("", replays::why_no_savings(fit));
        return;
    }
    screen.paragraph("", replays::SAVINGS_TITLE);
    for saving in fit.savings.iter().take(SAVING_ROWS) {
        let figures = format!("{:>11} {:>9}  ", format_bytes(saving.saved_bytes), format_plural(saving.calls, "call"));
        let module = shorten_path(&saving.module, screen.width.saturating_sub(figures.len()));
        screen.line(&format!("{figures}{module}"));
    }
}
