//! A prediction in words, for both the terminal and the page.

use crate::predict::{Matched, Prediction};
use crate::report::Bytes;
use crate::units::{format_bytes, format_count};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PredictionSummary {
    /// The largest batch that fits, if that was asked for.
    pub verdict: Option<String>,
    /// Whose peak follows, and how it is known.
    pub heading: String,
    pub peak: String,
    /// How far the samples bear the prediction out.
    pub agreement: String,
    pub warnings: Vec<String>,
}

impl PredictionSummary {
    pub fn of(prediction: &Prediction) -> Self {
        let batch = format_count(prediction.batch.max(1));
        Self {
            verdict: verdict(prediction),
            heading: format!("Peak on {} at a batch of {batch} ({})", prediction.device, prediction.basis),
            peak: describe_peak(prediction.peak),
            agreement: describe_match(prediction.matched),
            warnings: prediction.warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

fn verdict(prediction: &Prediction) -> Option<String> {
    let capacity = format_bytes(prediction.capacity_bytes?);
    Some(match prediction.batch {
        0 => format!("Not even a batch of 1 fits in {capacity}."),
        batch => format!("The largest batch that fits in {capacity} is {}.", format_count(batch)),
    })
}

fn describe_peak(peak: Bytes) -> String {
    let quantities =
        [("requested", peak.requested_bytes), ("allocated", peak.allocated_bytes), ("reserved", peak.reserved_bytes)];
    let mut known = Vec::new();
    for (name, bytes) in quantities {
        if let Some(bytes) = bytes {
            known.push(format!("{} {name}", format_bytes(bytes)));
        }
    }
    known.join(", ")
}

fn describe_match(matched: Matched) -> String {
    // Rounding down keeps a near match from reading as 100%.
    let percent = (matched.byte_share * 1000.0).floor() / 10.0;
    let mut text = format!(
        "{} of {} allocations match across the samples, with {percent}% of the bytes.",
        format_count(matched.matched_allocations),
        format_count(matched.allocations)
    );
    if matched.matched_allocations != matched.allocations {
        text += " The others are assumed to grow in proportion to the batch.";
    }
    text
}
