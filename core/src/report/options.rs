//! The options of a report.

use crate::cards::Card;
use std::str::FromStr;

const DEFAULT_ROWS: usize = 20;

/// The units of a time, each with its nanoseconds.
const TIME_UNITS: [(&str, f64); 5] = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];

/// See [`Report::with`](super::Report::with).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// A moment at which to look, beside the peak.
    pub at: Option<At>,
    /// The name of a phase at whose peak to look. Where a device has this phase, it takes the place of `at`.
    pub phase: Option<String>,
    /// The size of the device, which few sources tell.
    pub device_bytes: Option<u64>,
    /// How many rows a list of the largest holds.
    pub rows: usize,
    /// The card to compare the work with, instead of the one that the recording names.
    #[doc(hidden)]
    pub card: Option<&'static Card>,
}

impl Default for Options {
    fn default() -> Self {
        Self { at: None, phase: None, device_bytes: None, rows: DEFAULT_ROWS, card: None }
    }
}

impl Options {
    /// Takes the value of `--at`. Only the recording can tell whether that is the name of a phase.
    #[doc(hidden)]
    pub fn look_at(&mut self, moment: Option<&str>) {
        self.at = moment.and_then(|text| text.parse().ok());
        self.phase = moment.map(str::to_owned);
    }
}

/// A moment in a device's history. As text it is `peak`, `end`, `oom`, `backward`, a number of events, or a time such
/// as `1.5s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum At {
    /// The first peak.
    Peak,
    /// After the last event.
    End,
    /// The last failed request.
    Oom,
    /// The end of the last backward pass.
    BackwardEnd,
    /// After this many events.
    Events(u64),
    /// This long after the recording began.
    TimeNs(u64),
}

/// Text that is not a moment.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("\"{0}\" is not a moment; write peak, end, oom, backward, a number of events, or a time such as 250ms")]
pub struct ParseAtError(String);

impl FromStr for At {
    type Err = ParseAtError;

    fn from_str(text: &str) -> Result<Self, ParseAtError> {
        match text {
            "peak" => return Ok(Self::Peak),
            "end" => return Ok(Self::End),
            "oom" => return Ok(Self::Oom),
            "backward" => return Ok(Self::BackwardEnd),
            _ => {}
        }
        if let Ok(events) = text.replace(',', "").parse() {
            return Ok(Self::Events(events));
        }
        match parse_time_ns(text) {
            Some(time_ns) => Ok(Self::TimeNs(time_ns)),
            None => Err(ParseAtError(text.to_owned())),
        }
    }
}

/// Reads a time such as `250ms` or `1.5 s`.
fn parse_time_ns(text: &str) -> Option<u64> {
    for (unit, unit_ns) in TIME_UNITS {
        if let Some(number) = text.strip_suffix(unit)
            && let Ok(amount) = number.trim().parse::<f64>()
            && amount >= 0.0
        {
            return Some((amount * unit_ns).round() as u64);
        }
    }
    None
}
