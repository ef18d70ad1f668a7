//! A prediction, and how far the samples bear it out.

use super::Screen;
use highwater_core::predict::Prediction;
use highwater_core::units::{format_bytes, format_count};

pub(crate) fn predict(prediction: &Prediction) -> String {
    let mut screen = Screen::new();
    match (prediction.capacity_bytes.map(format_bytes), prediction.batch) {
        (Some(capacity), 0) => screen.paragraph("", &format!("Not even a batch of 1 fits in {capacity}.")),
        (Some(capacity), batch) => {
            screen.paragraph("", &format!("The largest batch that fits in {capacity} is {}.", format_count(batch)))
        }
        (None, _) => {}
    }
    let (batch, peak) = (format_count(prediction.batch.max(1)), prediction.peak);
    screen.paragraph("", &format!("Peak on {} at a batch of {batch} ({})", prediction.device, prediction.basis));
    let kinds =
        [(peak.requested_bytes, "requested"), (peak.allocated_bytes, "allocated"), (peak.reserved_bytes, "reserved")];
    let known: Vec<_> =
        kinds.iter().filter_map(|(bytes, kind)| Some(format!("{} {kind}", format_bytes((*bytes)?)))).collect();
    screen.paragraph("  ", &known.join(", "));

    let matched = prediction.matched;
    let [found, all] = [matched.matched_allocations, matched.allocations].map(format_count);
    let rest = if found == all { "" } else { " The others are taken to grow in proportion." };
    let share = (matched.byte_share * 1000.0).floor() / 10.0;
    screen.line("");
    screen.paragraph(
        "",
        &format!("{found} of {all} allocations match across the samples, with {share}% of the bytes.{rest}"),
    );
    screen.warnings(&prediction.warnings, Some(&prediction.device));
    screen.finish()
}
