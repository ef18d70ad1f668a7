//! The findings about work that a device does, but need not do or could do faster.

use super::{Finding, FindingKind};
use crate::analysis::results::Time;
use crate::analysis::time::calls::{CallGroup, TimedCalls};
use crate::analysis::time::unfused_attention;
use crate::cards::Card;
use crate::cost::work::Precision;
use crate::frameworks::{kernel_kinds, remedies};
use crate::recording::{Category, Framework, ProductSize};
use crate::units::{format_count, format_flop_rate, format_ns, format_percent, format_plural, per_second};
use crate::{Basis, Recording};
use hashbrown::HashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A smaller saving is not reported, as a share of the step and as a time.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_NS: u64 = 200_000;

/// Every model has some elementwise work. It is a finding from this share of the work on.
const NOTABLE_ELEMENTWISE_SHARE: f64 = 0.3;
/// With fewer different ops than this, or fewer runs in a step, there is no chain worth fusing.
const LEAST_FUSIBLE_OPS: usize = 3;
const LEAST_FUSIBLE_RUNS: u64 = 10;

/// Tensor cores load 16 bytes at a time.
const ALIGNMENT_BYTES: u64 = 16;
/// Where a kernel's name does not show a lack of alignment, only a rate below this share of the card's does.
const UNALIGNED_EFFICIENCY: f64 = 0.5;

/// Faster kernels save little on a device that is idle for this share of its time.
const MOSTLY_IDLE_SHARE: f64 = 0.5;

pub(super) fn findings(recording: &Recording, time: &Time, calls: &TimedCalls, card: Option<&Card>) -> Vec<Finding> {
    let review = Review { framework: recording.framework, time, calls, card };
    let found = [review.elementwise(), review.attention(), review.alignment(), review.precision()];
    found.into_iter().flatten().collect()
}

struct Review<'a> {
    framework: Option<Framework>,
    time: &'a Time,
    calls: &'a TimedCalls<'a>,
    card: Option<&'a Card>,
}

/// The time of some groups in one step.
fn step_ns<'a>(groups: impl IntoIterator<Item = &'a CallGroup<'a>>) -> u64 {
    groups.into_iter().map(|group| group.in_step(group.total_ns)).fold(0, u64::saturating_add)
}

impl Review<'_> {
    fn elementwise(&self) -> Option<Finding> {
        let is_fusible = |group: &&CallGroup| group.category == Category::Elementwise && !group.is_compiled();
        let fusible: Vec<&CallGroup> = self.calls.groups.iter().filter(is_fusible).collect();
        let cost_ns = step_ns(fusible.iter().copied());
        let ops = costliest_ops(&fusible);
        let runs: u64 = fusible.iter().map(|group| group.in_step(group.calls.max(1))).sum();
        let has_chain = ops.len() >= LEAST_FUSIBLE_OPS && runs >= LEAST_FUSIBLE_RUNS;
        if self.share_of_work(cost_ns) < NOTABLE_ELEMENTWISE_SHARE || !has_chain {
            return None;
        }
        let mut message = format!(
            "{} goes to elementwise ops, each of which makes its own pass over memory. The costliest are {}, {} and {}.",
            self.describe_share(cost_ns),
            ops[0],
            ops[1],
            ops[2]
        );
        message += &self.compare_with_products().unwrap_or_default();
        self.finding(FindingKind::ElementwiseBound, message, remedies::fuse_elementwise(self.framework), cost_ns)
    }

    fn compare_with_products(&self) -> Option<String> {
        let products = self.time.categories.iter().find(|category| category.name.is_product())?;
        let groups = self.calls.groups.iter().filter(|group| group.category == products.name);
        let share = format_percent(self.share_of_work(step_ns(groups)));
        let rate = products.flops.and_then(|flops| per_second(flops, products.shaped_ns));
        let at_rate = rate.map(|rate| format!(", at {}", format_flop_rate(rate))).unwrap_or_default();
        Some(format!(" By comparison, {} takes {share}{at_rate}.", products.name))
    }

    fn attention(&self) -> Option<Finding> {
        let attention = unfused_attention::find(self.calls)?;
        let passes_ns = step_ns(attention.passes.iter().copied());
        let all_ns = passes_ns.saturating_add(step_ns(attention.products.iter().copied()));
        // A fused kernel still has to compute the products.
        let mut cost_ns = passes_ns;
        for product in &attention.products {
            if let Some(times) = self.card.and_then(|card| product.roofline_times(card)) {
                let waiting_ns = product.total_ns.saturating_sub(times.compute_ns as u64);
                cost_ns = cost_ns.saturating_add(product.in_step(waiting_ns));
            }
        }
        let message = format!(
            "{} goes to attention that writes its scores ({}) to memory, and reads them back for the softmax and the \
             second product.",
            self.describe_share(all_ns),
            attention.scores
        );
        self.finding(FindingKind::UnfusedAttention, message, remedies::fuse_attention(self.framework), cost_ns)
    }

    fn alignment(&self) -> Option<Finding> {
        let mut unaligned = Vec::new();
        let mut worst = None;
        let mut cost_ns = 0u64;
        // Fused attention takes any length, so for its products the remedy is to fuse them.
        let attention = unfused_attention::find(self.calls).map(|attention| attention.products).unwrap_or_default();
        let in_attention: HashSet<_> = attention.iter().map(|group| group.longest_call).collect();
        let products = self.calls.groups.iter().filter(|group| group.category == Category::Matmul);
        for group in products.filter(|group| !in_attention.contains(&group.longest_call)) {
            let Some(misfit) = self.misfit(group) else { continue };
            let times = self.card.and_then(|card| group.roofline_times(card));
            let least_ns = times.map_or(0, |times| times.longer_ns() as u64);
            cost_ns = cost_ns.saturating_add(group.in_step(group.total_ns.saturating_sub(least_ns)));
            worst = worst.or(Some(misfit));
            unaligned.push(group);
        }
        let Misfit { size, dimension, multiple } = worst?;
        let [rows, columns, depth] = [size.rows, size.columns, size.depth].map(format_count);
        let message = format!(
            "{} goes to matrix products that cannot use the fastest kernels. The costliest multiplies {rows} × {depth} \
             by {depth} × {columns}, and {} is no multiple of {multiple}.",
            self.describe_share(step_ns(unaligned)),
            format_count(dimension)
        );
        self.finding(FindingKind::UnalignedMatmul, message, remedies::pad_dimension(dimension), cost_ns)
    }

    /// The dimension that keeps a product off the fast kernels, if there is evidence that one does.
    fn misfit(&self, group: &CallGroup) -> Option<Misfit> {
        let size = group.workload?.product?;
        let multiple = ALIGNMENT_BYTES / group.precision(self.card)?.bytes_on_tensor_cores()?;
        let is_unaligned = |dimension: &u64| *dimension > multiple && !dimension.is_multiple_of(multiple);
        let dimension = match kernel_kinds::alignment(group.kernel?) {
            Some(alignment) if alignment >= multiple => return None,
            Some(_) => [size.columns, size.depth, size.rows].into_iter().find(is_unaligned)?,
            // Whether the other two matter depends on which matrices are transposed.
            None => {
                let times = group.roofline_times(self.card?)?;
                let is_slow = times.compute_ns > times.memory_ns
                    && times.compute_ns < group.total_ns as f64 * UNALIGNED_EFFICIENCY;
                if is_slow && is_unaligned(&size.columns) { size.columns } else { return None }
            }
        };
        Some(Misfit { size, dimension, multiple })
    }

    fn precision(&self) -> Option<Finding> {
        let is_float32 = |group: &&CallGroup| {
            // A kernel whose name does not tell may be using TF32, unless the card is known to lack it.
            let is_certain = self.card.is_some() || group.kernel.and_then(kernel_kinds::uses_tf32).is_some();
            let is_on_device = group.kernel.is_some();
            group.category.is_product()
                && is_on_device
                && is_certain
                && group.precision(self.card) == Some(Precision::Float32)
        };
        let products_ns = step_ns(self.calls.groups.iter().filter(is_float32));
        let mut message =
            format!("{} goes to products that are computed in full float32.", self.describe_share(products_ns));
        let mut cost_ns = products_ns;
        if let Some(card) = self.card {
            let speedup = card.peak.fp16 / card.peak.fp32;
            message += &format!(" With 16 bits, {} can compute {speedup:.0} times as fast.", card.title);
            cost_ns -= (products_ns as f64 / speedup) as u64;
        }
        self.finding(
            FindingKind::FullPrecisionMatmul,
            message,
            remedies::lower_precision(self.framework, self.card),
            cost_ns,
        )
    }

    fn share_of_work(&self, part_ns: u64) -> f64 {
        part_ns as f64 / self.calls.step_ns().max(1) as f64
    }

    /// Writes the subject of a sentence, as in "54% of the GPU's work (17.2 ms in a step)".
    fn describe_share(&self, part_ns: u64) -> String {
        let whole = match &self.time.gpu {
            Some(device) if self.calls.is_on_device => format!("the {}'s work", device.noun()),
            _ => "the time in ops".to_owned(),
        };
        let extent = if self.time.steps.is_some() { " in a step" } else { "" };
        let share = format_percent(self.share_of_work(part_ns)).replace("over", "Over");
        format!("{share} of {whole} ({}{extent})", format_ns(part_ns))
    }

    /// Returns `None` if the saving is too small to report.
    fn finding(&self, kind: FindingKind, mut message: String, remedy: String, cost_ns: u64) -> Option<Finding> {
        let step_ns = self.time.step_or_whole_ns();
        if cost_ns < NOTABLE_NS || (cost_ns as f64) < step_ns as f64 * NOTABLE_SHARE {
            return None;
        }
        let device = self.time.gpu.as_ref().filter(|_| self.calls.is_on_device);
        if let Some(device) = device
            && device.idle_ns as f64 >= (device.idle_ns + device.busy_ns) as f64 * MOSTLY_IDLE_SHARE
        {
            message += &format!(" The {} is mostly idle, so faster kernels alone may save little.", device.noun());
        }
        let finding = Finding::new(kind, device.and_then(|device| device.device.clone()), message, Basis::Measured);
        Some(Finding { remedy: Some(remedy), cost_ns: Some(cost_ns.min(step_ns)), ..finding })
    }
}

/// A product, with its dimension that is no multiple of what tensor cores load at a time.
#[derive(Clone, Copy)]
struct Misfit {
    size: ProductSize,
    dimension: u64,
    multiple: u64,
}

/// Each op among the groups with its number of calls, the costliest first.
fn costliest_ops(groups: &[&CallGroup]) -> Vec<String> {
    #[derive(Default)]
    struct OpTotal {
        calls: u64,
        total_ns: u64,
    }
    let mut by_op = BTreeMap::<String, OpTotal>::new();
    for group in groups {
        let total = by_op.entry(group.label()).or_default();
        total.calls += group.in_step(group.spans);
        total.total_ns = total.total_ns.saturating_add(group.total_ns);
    }
    let mut ops: Vec<_> = by_op.into_iter().collect();
    ops.sort_by_key(|(_, total)| Reverse(total.total_ns));
    ops.into_iter().map(|(op, total)| format!("{op} ({})", format_plural(total.calls.max(1), "run"))).collect()
}
