//! A prediction, and how far the samples bear it out.

use super::Screen;
use highwater_core::predict::Prediction;
use highwater_core::view::prediction::PredictionSummary;

pub(crate) fn predict(prediction: &Prediction) -> String {
    let summary = PredictionSummary::of(prediction);
    let mut screen = Screen::new();
    if let Some(verdict) = &summary.verdict {
        screen.paragraph("", verdict);
    }
    screen.paragraph("", &summary.heading);
    screen.paragraph("  ", &summary.peak);
    screen.line("");
    screen.paragraph("", &summary.agreement);
    screen.paragraphs("Warning: ", summary.warnings.into_iter());
    screen.finish()
}
