//! The phases that a program has named with `highwater.mark`, and the peak of each.

use super::results::{Bytes, Moment, Phase};
use crate::recording::MemoryHistory;
use crate::recording::levels::{Peak, levels};
use hashbrown::HashMap;

/// A stretch of the history from one mark to the next. Its ends are counts of events.
pub(crate) struct Stretch<'a> {
    pub(crate) name: &'a str,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

/// The stretches that have a name, in order. A file's marks may be out of order, or lie past its last event.
pub(crate) fn stretches(memory: &MemoryHistory) -> Vec<Stretch<'_>> {
    let event_count = memory.events.len() as u64;
    let mut stretches: Vec<Stretch> = Vec::new();
    for mark in &memory.phase_marks {
        let mut start = mark.events.min(event_count);
        if let Some(previous) = stretches.last_mut() {
            start = start.max(previous.start);
            previous.end = start;
        }
        stretches.push(Stretch { name: &mark.name, start, end: event_count });
    }
    stretches.retain(|stretch| !stretch.name.is_empty());
    stretches
}

/// Each phase once, in the order of their first marks. What is live when a phase begins counts towards its peak.
pub(crate) fn phases(memory: &MemoryHistory) -> Vec<Phase> {
    let stretches = stretches(memory);
    let mut positions: HashMap<&str, usize> = HashMap::new();
    let mut peaks: Vec<(&str, Peak)> = Vec::new();
    for (stretch, peak) in stretches.iter().zip(peaks_of(&stretches, memory)) {
        let position = *positions.entry(stretch.name).or_insert(peaks.len());
        match peaks.get_mut(position) {
            Some((_, earlier)) => earlier.include(peak.moment, peak.level),
            None => peaks.push((stretch.name, peak)),
        }
    }

    let to_phase = |(name, peak): (&str, Peak)| Phase {
        name: name.to_owned(),
        peak: Bytes::known(peak.level, memory),
        peak_at: Moment::after(peak.moment, memory),
    };
    peaks.into_iter().map(to_phase).collect()
}

/// Goes through the history once. A stretch begins at the moment at which the one before it ends, or later.
fn peaks_of(stretches: &[Stretch], memory: &MemoryHistory) -> Vec<Peak> {
    let mut peaks: Vec<Peak> = Vec::new();
    if stretches.is_empty() {
        return peaks;
    }
    for (events, (moment, level)) in (0..).zip(levels(memory)) {
        if let Some(peak) = peaks.len().checked_sub(1)
            && events <= stretches[peak].end
        {
            peaks[peak].include(moment, level);
        }
        while stretches.get(peaks.len()).is_some_and(|next| next.start == events) {
            peaks.push(Peak { moment, level });
        }
    }
    peaks
}

/// The phase in which this many events had happened. The moment of a mark belongs to the phase that led up to it.
pub(crate) fn name_at(memory: &MemoryHistory, events: u64) -> Option<String> {
    let has_moment = |stretch: &Stretch| (stretch.start < events || stretch.start == 0) && events <= stretch.end;
    stretches(memory).into_iter().find(has_moment).map(|stretch| stretch.name.to_owned())
}
