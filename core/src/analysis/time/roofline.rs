//! Compares the timed work with what a card could do: for each op and shape, and for a whole step.

use super::calls::{CallGroup, TimedCalls};
use crate::Recording;
use crate::analysis::results::{Bound, OpShapeTime, Ratio, Roofline};
use crate::cards::Card;
use crate::cost::work::{self, Precision, RooflineTimes};
use crate::frameworks::{kernel_kinds, kernel_names};
use crate::recording::{Category, Operand};
use crate::units::per_second;
use std::collections::BTreeMap;

/// The MFU is given only if the FLOPs of this share of the products' time are known.
const LEAST_COUNTED_SHARE: f64 = 0.95;

/// A row lists no more of an op's tensors. An optimizer's op may take thousands.
const MAX_LISTED_INPUTS: usize = 8;

/// The card that the source describes, if its rates are known.
pub(crate) fn recorded_card(recording: &Recording) -> Option<&'static Card> {
    let accelerator = recording.accelerator.as_ref()?;
    Card::described_as(&accelerator.name, accelerator.multiprocessors, accelerator.memory_bytes)
}

impl CallGroup<'_> {
    /// The arithmetic of a product. Only its kernel's name tells whether float32 was computed in full.
    pub(crate) fn precision(&self, card: Option<&Card>) -> Option<Precision> {
        let uses_tf32 = self.kernel.and_then(kernel_kinds::uses_tf32);
        let Some(dtype) = self.workload.and_then(|workload| workload.dtype.or(workload.inputs.first()?.dtype)) else {
            return if self.kernel.is_some_and(kernel_kinds::is_float32_product) {
                Some(Precision::Float32)
            } else {
                None
            };
        };
        match (Precision::of(dtype)?, uses_tf32, card) {
            (Precision::Float32, Some(true), _) => Some(Precision::Tf32),
            (Precision::Float32, None, Some(card)) => Precision::fastest_for(dtype, card),
            (precision, _, _) => Some(precision),
        }
    }

    /// The precision whose rate limits the work. Only products run on tensor cores.
    fn limiting_precision(&self, card: &Card) -> Option<Precision> {
        if self.category.is_product() { self.precision(Some(card)) } else { Some(Precision::Float32) }
    }

    fn needed_flops(&self) -> Option<u64> {
        Some(work::needed_flops(self.workload?)?.saturating_mul(self.calls))
    }

    /// The time of the calls at the card's rates. Returns `None` for work that those rates do not limit, such as
    /// copies from the host.
    pub(crate) fn roofline_times(&self, card: &Card) -> Option<RooflineTimes> {
        let is_transfer = self.category == Category::Communication || self.copy_ns == self.total_ns;
        if is_transfer || self.calls == 0 || self.kernel.is_none() {
            return None;
        }
        let precision = self.limiting_precision(card)?;
        precision.peak_flops_per_second(card)?;
        Some(RooflineTimes::of(self.needed_flops()?, self.bytes()?, Some(precision), card))
    }
}

pub(crate) fn op_shapes(groups: &[CallGroup], card: Option<&Card>) -> Vec<OpShapeTime> {
    let mut kernels: Vec<&str> = groups.iter().filter_map(|group| group.kernel).collect();
    kernels.sort_unstable();
    kernels.dedup();
    let short_names = kernel_names::distinct_short_names(&kernels);
    let mut rows = Vec::new();
    for group in groups {
        let position = group.kernel.and_then(|kernel| kernels.binary_search(&kernel).ok());
        rows.push(op_shape(group, position.map(|position| short_names[position].clone()), card));
    }
    rows
}

fn op_shape(group: &CallGroup, kernel: Option<String>, card: Option<&Card>) -> OpShapeTime {
    let inputs = group.workload.map_or(&[][..], |workload| &workload.inputs);
    let precision = if group.category.is_product() { group.precision(card) } else { None };
    let dtype = group.workload.and_then(|workload| workload.dtype);
    let mut row = OpShapeTime {
        op: kernel.clone().filter(|_| group.is_bare_kernel()).unwrap_or_else(|| group.name.to_owned()),
        inputs: inputs.iter().take(MAX_LISTED_INPUTS).map(describe).collect(),
        category: group.category,
        precision: precision.map(|precision| precision.to_string()).or(dtype.map(|dtype| dtype.to_string())),
        count: if group.calls > 0 { group.calls } else { group.spans },
        total_ns: group.total_ns,
        backward_ns: group.backward_ns,
        flops: None,
        bytes: None,
        flops_per_second: None,
        bytes_per_second: None,
        peak_flops_per_second: None,
        bound: None,
        efficiency: None,
        above_bound_ns: None,
        kernel,
        span: group.longest_call.index() as u32,
    };
    if group.calls > 0 {
        row.flops = group.flops();
        row.bytes = group.bytes();
        row.flops_per_second = group.needed_flops().and_then(|flops| per_second(flops, group.total_ns));
        row.bytes_per_second = row.bytes.and_then(|bytes| per_second(bytes, group.total_ns));
    }
    if let Some(card) = card
        && let Some(times) = group.roofline_times(card)
    {
        row.peak_flops_per_second = group.limiting_precision(card).and_then(|limit| limit.peak_flops_per_second(card));
        row.bound = Some(if times.compute_ns > times.memory_ns { Bound::Compute } else { Bound::Memory });
        row.efficiency = Ratio::of(times.longer_ns(), group.total_ns as f64);
        row.above_bound_ns = Some(group.total_ns.saturating_sub(times.longer_ns() as u64));
    }
    row
}

/// Writes a tensor as in `bfloat16[8944, 1024]`.
pub(crate) fn describe(operand: &Operand) -> String {
    match operand.dtype {
        Some(dtype) => format!("{dtype}{}", operand.shape),
        None => operand.shape.to_string(),
    }
}

/// The products of one step, and the least time of all its work.
#[derive(Default)]
struct StepWork {
    flops_by_precision: BTreeMap<Option<Precision>, u64>,
    least_ns: u64,
}

impl StepWork {
    fn add_flops(&mut self, flops: u64, precision: Option<Precision>) {
        let total = self.flops_by_precision.entry(precision).or_default();
        *total = total.saturating_add(flops);
    }

    /// Returns `None` if there are no products whose FLOPs are known.
    fn into_roofline(self, recording: &Recording, card: Option<&Card>) -> Option<Roofline> {
        let (&precision, _) = self.flops_by_precision.iter().max_by_key(|(_, flops)| **flops)?;
        let device_name = recording.accelerator.as_ref().map(|accelerator| accelerator.name.clone());
        Some(Roofline {
            card: card.map(|card| card.key.to_owned()),
            device_name: device_name.filter(|name| !name.is_empty()),
            peak_bytes_per_second: card.map(Card::bytes_per_second),
            precision: precision.map(|precision| precision.to_string()),
            peak_flops_per_second: precision
                .zip(card)
                .and_then(|(precision, card)| precision.peak_flops_per_second(card)),
            step_flops: self.flops_by_precision.into_values().fold(0, u64::saturating_add),
            counted_share: None,
            mfu: None,
            least_step_ns: card.map(|_| self.least_ns),
        })
    }
}

/// `step_ns` is the time of a step, or of the whole recording if it marks no steps.
pub(super) fn of_timed_step(
    recording: &Recording,
    calls: &TimedCalls,
    card: Option<&Card>,
    step_ns: u64,
) -> Option<Roofline> {
    let mut step = StepWork::default();
    let mut product_ns = 0.0;
    let mut counted_ns = 0.0;
    for group in &calls.groups {
        if let (Some(workload), Some(card)) = (group.workload, card) {
            let least_ns = work::least_ns(workload, card).saturating_mul(group.calls);
            step.least_ns = step.least_ns.saturating_add(group.in_step(least_ns));
        }
        let only_chooses_ops = work::category_of(group.name).is_some() && !work::owns_inner_work(group.name);
        if !group.category.is_product() || (only_chooses_ops && group.flops().is_none() && !calls.is_on_device) {
            continue;
        }
        let group_ns = group.in_step(group.total_ns) as f64;
        product_ns += group_ns;
        if let Some(flops) = group.flops() {
            counted_ns += group_ns;
            step.add_flops(group.in_step(flops), group.precision(card));
        }
    }

    let mut roofline = step.into_roofline(recording, card)?;
    roofline.counted_share = Ratio::of(counted_ns, product_ns);
    if let Some(peak) = roofline.peak_flops_per_second
        && calls.is_on_device
        && counted_ns >= product_ns * LEAST_COUNTED_SHARE
    {
        roofline.mfu = Ratio::of(roofline.step_flops as f64, peak as f64 * step_ns as f64 / 1e9);
    }
    Some(roofline)
}

/// A dry run counts the calls of a step, but has no times.
pub(super) fn of_counted_step(recording: &Recording, card: Option<&Card>) -> Option<Roofline> {
    let mut step = StepWork::default();
    for counted in &recording.workloads.of_step {
        let workload = &recording.workloads[counted.workload];
        if let Some(card) = card {
            step.least_ns = step.least_ns.saturating_add(work::least_ns(workload, card).saturating_mul(counted.count));
        }
        if let Some(flops) = workload.flops
            && workload.category.is_some_and(Category::is_product)
        {
            let precision = workload.dtype.zip(card).and_then(|(dtype, card)| Precision::fastest_for(dtype, card));
            step.add_flops(flops.saturating_mul(counted.count), precision);
        }
    }
    step.into_roofline(recording, card)
}
