//! What a report's timed work computes: by category, by op and shape, and by module, and a step's use of its card.

use super::{Breakdown, BreakdownPart, PartCount};
use crate::cards::Card;
use crate::report::{Bound, Category, CategoryTime, OpShapeTime, Report, Roofline, Time};
use crate::units::{format_bandwidth, format_flop_rate, format_flops, format_ns, format_percent, per_second};

/// A category's rate is shown only if the shapes of this share of its time are known.
const LEAST_SHAPED_SHARE: f64 = 0.9;

/// A step's FLOPs are given if this share of its products' time has known FLOPs, and with a caveat below the second.
const LEAST_TELLING_SHARE: f64 = 0.5;
const NEARLY_ALL: f64 = 0.99;

const NAMED_CATEGORIES: usize = 4;

/// An op's first tensors are enough to recognise it by.
const LABELLED_INPUTS: usize = 3;

fn work_ns(time: &Time) -> u64 {
    time.categories.iter().map(|category| category.total_ns).fold(0, u64::saturating_add)
}

/// What the tables divide, as in "GPU time" or "Time in ops".
fn subject(time: &Time) -> String {
    match &time.gpu {
        Some(device) if time.kernel_ns.is_some() && device.noun() == "device" => "Device time".to_owned(),
        Some(device) if time.kernel_ns.is_some() => format!("{} time", device.noun()),
        _ => "Time in ops".to_owned(),
    }
}

/// The table has no rows if no work is of a known category.
pub(super) fn categories(time: &Time) -> Breakdown {
    let whole_ns = work_ns(time);
    let is_any_known = time.categories.iter().any(|category| category.name != Category::Other);
    let mut parts = Vec::new();
    for category in time.categories.iter().filter(|_| is_any_known) {
        let notes = [category_rate(category), backward_share(category.backward_ns, category.total_ns)];
        let part = BreakdownPart::new(&category.name.to_string(), category.total_ns).out_of(whole_ns);
        parts.push(BreakdownPart { count: PartCount::Runs(category.count), note: join(notes), ..part });
    }
    Breakdown::of_time(format!("{} by category, of {} in all", subject(time), format_ns(whole_ns)), "Category", parts)
}

/// The costliest categories of a run on the host, for which a terminal has no room for a table.
pub(super) fn categories_on_host(time: &Time) -> Option<String> {
    let mut shares = Vec::new();
    for part in categories(time).parts.iter().take(NAMED_CATEGORIES) {
        shares.push(format!("{} {}", format_percent(part.share?), part.name));
    }
    if shares.is_empty() || time.kernel_ns.is_some() {
        return None;
    }
    Some(format!("By category, the time in ops is {}.", shares.join(", ")))
}

fn category_rate(category: &CategoryTime) -> Option<String> {
    if (category.shaped_ns as f64) < category.total_ns as f64 * LEAST_SHAPED_SHARE {
        return None;
    }
    if category.name.is_product() {
        per_second(category.flops?, category.shaped_ns).map(format_flop_rate)
    } else {
        per_second(category.bytes?, category.shaped_ns).map(format_bandwidth)
    }
}

fn backward_share(backward_ns: u64, total_ns: u64) -> Option<String> {
    if backward_ns == 0 {
        return None;
    }
    Some(format!("{} backward", format_percent(backward_ns as f64 / total_ns as f64)))
}

fn join<const COUNT: usize>(notes: [Option<String>; COUNT]) -> String {
    notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// The table has no rows if no op's shapes are known.
pub(super) fn op_shapes(time: &Time) -> Breakdown {
    let mut parts = Vec::new();
    if time.top_op_shapes.iter().any(|op| !op.inputs.is_empty()) {
        for op in &time.top_op_shapes {
            parts.push(BreakdownPart {
                full_name: format!("{} {}", op.op, op.inputs.join(" ")),
                count: PartCount::Runs(op.count),
                note: op_note(op),
                ..BreakdownPart::new(&op_label(op), op.total_ns).out_of(work_ns(time))
            });
        }
    }
    let title = format!("{} by op and shape", subject(time));
    Breakdown::of_time(title, "Op", parts)
}

/// Writes a call without its types and scalars, as in `aten::mm 8944×1024, 1024×2816`.
fn op_label(op: &OpShapeTime) -> String {
    let dims = op.inputs.iter().filter_map(|input| input.split_once('[')?.1.strip_suffix(']'));
    let shapes: Vec<String> =
        dims.filter(|dims| !dims.is_empty()).take(LABELLED_INPUTS).map(|dims| dims.replace(", ", "×")).collect();
    format!("{} {}", op.op, shapes.join(", ")).trim_end().to_owned()
}

fn op_note(op: &OpShapeTime) -> String {
    let is_compute = op.bound.map_or(op.category.is_product(), |bound| bound == Bound::Compute);
    let rate =
        if is_compute { op.flops_per_second.map(format_flop_rate) } else { op.bytes_per_second.map(format_bandwidth) };
    let limit = if is_compute { "compute" } else { "memory" };
    let efficiency = op.efficiency.map(|share| format!("{} of the {limit} bound", format_percent(share.get())));
    let above_bound = op.above_bound_ns.filter(|ns| *ns > 0).map(|ns| format!("{} above it", format_ns(ns)));
    join([op.precision.clone(), rate, efficiency, above_bound])
}

pub(super) fn modules(time: &Time) -> Breakdown {
    let mut parts = Vec::new();
    for module in &time.top_modules {
        let total_ns = module.forward_ns.saturating_add(module.backward_ns);
        let passes = format!("{} forward, {} backward", format_ns(module.forward_ns), format_ns(module.backward_ns));
        let note = join([Some(passes).filter(|_| module.backward_ns > 0), module.flops.map(format_flops)]);
        parts.push(BreakdownPart { note, ..BreakdownPart::new(&module.name, total_ns).out_of(work_ns(time)) });
    }
    Breakdown::of_time(format!("{} by module", subject(time)), "Module", parts)
}

/// A step's FLOPs, and its MFU with the definition or the reason why there is none. A dry run has its own sentence.
pub(super) fn utilization(report: &Report) -> Option<String> {
    let time = &report.time;
    let roofline = time.roofline.as_ref()?;
    let counted_share = roofline.counted_share?.get();
    if counted_share < LEAST_TELLING_SHARE {
        let share = format_percent(counted_share);
        return Some(format!(
            "The FLOPs of a step cannot be told, since the recorded shapes give them for {share} of the time in matrix \
             products, convolutions and attention."
        ));
    }
    let subject = if time.steps.is_some() { "A step" } else { "The recorded work" };
    let flops = format_flops(roofline.step_flops);
    let on_each = if time.devices.len() > 1 && time.kernel_ns.is_some() { " on each device" } else { "" };
    let mut text = format!("{subject} computes {flops}{on_each} in matrix products, convolutions and attention");
    if counted_share < NEARLY_ALL {
        text += &format!(", counting only the {} of their time whose shapes tell", format_percent(counted_share));
    }
    text.push('.');
    if let Some(sentence) = against_card(time, roofline) {
        text += &format!(" {sentence}");
    }
    Some(text)
}

fn against_card(time: &Time, roofline: &Roofline) -> Option<String> {
    let Some(card) = roofline.card.as_deref().and_then(|key| Card::named(key).ok()) else {
        time.kernel_ns?;
        let device = roofline.device_name.as_deref().unwrap_or("this device");
        return Some(format!(
            "The rates of {device} are not known, so there is no MFU. --gpu names a card to compare with."
        ));
    };
    let bound = format!("On {} it cannot take less than {}.", card.title, format_ns(roofline.least_step_ns?));
    let (Some(mfu), Some(peak), Some(precision)) = (roofline.mfu, roofline.peak_flops_per_second, &roofline.precision)
    else {
        return Some(bound);
    };
    Some(format!(
        "Its MFU is {}: those FLOPs, over what {} could compute in its {} at {} in {precision}.",
        format_percent(mfu.get()),
        card.title,
        format_ns(time.step_or_whole_ns()),
        format_flop_rate(peak)
    ))
}
