//! The details of a selected idle gap.

use super::Detail;
use super::span::span_link;
use crate::Recording;
use crate::report::{Gap, GpuTime, Time};
use crate::units::format_ns;
use crate::view::lanes::launch_of;
use std::ops::Range;

impl Detail {
    /// Returns `None` unless the report lists a gap with these times.
    pub(crate) fn of_gap(recording: &Recording, time: &Time, device: usize, during_ns: Range<u64>) -> Option<Self> {
        let (accelerator, gap) = find_gap(time, &during_ns)?;
        let title = format!("{} is idle for {}", time.subject_for(accelerator), format_ns(gap.duration_ns));
        let mut detail = Self::new("Idle gap", title);
        detail.add_fact("Start", format_ns(gap.start_ns));
        detail.add_fact("Cause", gap.cause.map(|cause| cause.to_string()));
        detail.add_fact("The host is in", gap.host.clone());

        // The work that ends the gap stands for it in the lanes, so that its stream is scrolled into sight.
        if let Some(next_work) = work_starting_at(recording, accelerator, during_ns.end) {
            detail.add_list("Ended by", [span_link(recording, next_work)]);
            let launch = launch_of(&recording.spans[next_work]);
            detail.add_list("Launched by", launch.map(|launch| span_link(recording, launch)));
            detail.focus.span = Some(next_work);
        }
        detail.focus_on_time(recording, device, during_ns);
        Some(detail)
    }
}

fn find_gap<'a>(time: &'a Time, during_ns: &Range<u64>) -> Option<(&'a GpuTime, &'a Gap)> {
    for accelerator in &time.devices {
        for gap in &accelerator.gaps {
            if gap.start_ns == during_ns.start && gap.start_ns.saturating_add(gap.duration_ns) == during_ns.end {
                return Some((accelerator, gap));
            }
        }
    }
    None
}

fn work_starting_at(recording: &Recording, accelerator: &GpuTime, start_ns: u64) -> Option<usize> {
    recording.spans.iter().position(|span| {
        span.start_ns == start_ns
            && span.kind.is_on_gpu()
            && span.device.map(|name| &recording.strings[name]) == accelerator.device.as_deref()
    })
}
