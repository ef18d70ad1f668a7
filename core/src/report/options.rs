//! What a report can be told and asked.

use std::str::FromStr;

/// See [`Report::with`](super::Report::with).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// A moment at which to look, beside the peak.
    pub at: Option<At>,
    /// The size of the device, which few sources tell.
    pub device_bytes: Option<u64>,
    /// How many rows a list of the largest holds.
    pub rows: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { at: None, device_bytes: None, rows: 20 }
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
        let time = |(unit, ns): (&str, f64)| {
            let amount: f64 = text.strip_suffix(unit)?.trim().parse().ok().filter(|amount| *amount >= 0.0)?;
            Some(Self::TimeNs((amount * ns).round() as u64))
        };
        match text {
            "peak" => Some(Self::Peak),
            "end" => Some(Self::End),
            "oom" => Some(Self::Oom),
            "backward" => Some(Self::BackwardEnd),
            _ => text.replace(',', "").parse().ok().map(Self::Events),
        }
        .or_else(|| [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)].into_iter().find_map(time))
        .ok_or_else(|| ParseAtError(text.to_owned()))
    }
}
