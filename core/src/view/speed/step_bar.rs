//! The time of a step as one stacked bar: the kinds of work, and then the causes of idle time.

use super::working_device;
use crate::recording::Category;
use crate::report::{GpuTime, IdleCause, Time};
use crate::units::format_ns;
use serde::{Deserialize, Serialize};

/// Parts that miss the whole by less than this share of it count as filling it, since steps are never quite alike.
const FIT_TOLERANCE: f64 = 0.01;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepBar {
    pub title: String,
    pub parts: Vec<StepPart>,
    /// The caveats that apply to this bar.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepPart {
    pub kind: StepPartKind,
    pub name: String,
    pub duration_ns: u64,
    /// Its share of the bar's width. Work that overlaps is narrower than its duration alone would make it.
    pub width: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepPartKind {
    Work(Category),
    Idle(IdleCause),
    Rest,
}

impl StepBar {
    /// The bar is that of the busiest accelerator, or of the host if there is none.
    pub(crate) fn of(time: &Time) -> Option<Self> {
        let work = work_parts(time);
        let idle = idle_parts(time);
        let work_ns = total_ns(&work);
        let idle_ns = total_ns(&idle);
        let whole_ns = match (&time.steps, working_device(time)) {
            (Some(steps), _) => steps.median_ns,
            (None, Some(gpu)) => gpu.busy_ns.saturating_sub(gpu.left_over_ns).saturating_add(gpu.idle_ns),
            (None, None) => work_ns,
        };
        if work_ns == 0 || whole_ns == 0 {
            return None;
        }

        let mut bar = Self { title: title(time, whole_ns), parts: Vec::new(), notes: Vec::new() };
        if time.devices.len() > 1 {
            bar.notes.push(format!("The kinds of work have their shares on all {} devices.", time.devices.len()));
        }
        let tolerance_ns = (whole_ns as f64 * FIT_TOLERANCE) as u64;
        let parts_ns = work_ns.saturating_add(idle_ns);
        if parts_ns.saturating_sub(whole_ns) > tolerance_ns {
            bar.notes.push(format!(
                "The parts add up to {}, so the work is drawn narrower. Kernels and threads can overlap, steps differ, \
                 and a gap can begin before its step.",
                format_ns(parts_ns)
            ));
        }
        // Idle time never overlaps, so only the work gives way.
        let room_ns = whole_ns.saturating_sub(idle_ns);
        let work_scale = if room_ns == 0 { 1.0 } else { (room_ns as f64 / work_ns as f64).min(1.0) };
        bar.parts.extend(work.into_iter().map(|part| StepPart { width: part.width * work_scale, ..part }));
        bar.parts.extend(idle);
        let rest_ns = whole_ns.saturating_sub(parts_ns);
        if rest_ns > tolerance_ns {
            let name = if working_device(time).is_some() { "not accounted for" } else { "outside ops" };
            bar.parts.push(StepPart::new(StepPartKind::Rest, name.to_owned(), rest_ns));
        }
        bar.parts.retain(|part| part.duration_ns > 0);
        bar.turn_widths_into_shares();
        Some(bar)
    }

    fn turn_widths_into_shares(&mut self) {
        let whole: f64 = self.parts.iter().map(|part| part.width).sum();
        for part in &mut self.parts {
            part.width /= whole;
        }
    }
}

impl StepPart {
    /// Its width is in nanoseconds until the bar is complete.
    fn new(kind: StepPartKind, name: String, duration_ns: u64) -> Self {
        Self { kind, name, duration_ns, width: duration_ns as f64 }
    }
}

fn total_ns(parts: &[StepPart]) -> u64 {
    parts.iter().fold(0, |sum, part| sum.saturating_add(part.duration_ns))
}

/// The report sums the categories over all steps and devices, so they are cut down to one of each.
fn work_parts(time: &Time) -> Vec<StepPart> {
    let step_count = time.steps.as_ref().map_or(1, |steps| steps.count.max(1));
    let device_share = working_device(time).map_or(1.0, |gpu| share_of_busy_time(time, gpu));
    let mut parts = Vec::new();
    for category in &time.categories {
        let duration_ns = (category.total_ns as f64 * device_share / step_count as f64).round() as u64;
        parts.push(StepPart::new(StepPartKind::Work(category.name), category.name.to_string(), duration_ns));
    }
    parts
}

fn share_of_busy_time(time: &Time, gpu: &GpuTime) -> f64 {
    let all_ns: f64 = time.devices.iter().map(|device| device.busy_ns as f64).sum();
    gpu.busy_ns as f64 / all_ns.max(1.0)
}

fn idle_parts(time: &Time) -> Vec<StepPart> {
    let Some(gpu) = working_device(time) else { return Vec::new() };
    match gpu.step_idle {
        Some(idle) => {
            let part = |(cause, idle_ns)| StepPart::new(StepPartKind::Idle(cause), format!("idle: {cause}"), idle_ns);
            idle.parts().map(part).into()
        }
        None if time.steps.is_none() => vec![StepPart::new(StepPartKind::Rest, "idle".to_owned(), gpu.idle_ns)],
        None => Vec::new(),
    }
}

fn title(time: &Time, whole_ns: u64) -> String {
    let place = match working_device(time) {
        Some(GpuTime { device: Some(name), .. }) if time.devices.len() > 1 => format!("{name}, the busiest device"),
        Some(gpu) => format!("the {}", gpu.noun()),
        None => "the host".to_owned(),
    };
    let duration = format_ns(whole_ns);
    match time.steps {
        Some(_) => format!("A step of {duration} on {place}"),
        None => format!("All {duration} on {place}"),
    }
}
