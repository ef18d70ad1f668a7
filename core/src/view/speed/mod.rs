//! The Roofline tab: where a step's time goes, and how near each op comes to what the card could do.

mod roofline;
mod step_bar;

pub use roofline::{PlotLabel, PlotPoint, RooflineCeiling, RooflinePlot, RooflinePoint};
pub use step_bar::{StepBar, StepPart, StepPartKind};

use super::op_costs::span_target;
use super::{Cell, Table, Unit};
use crate::Recording;
use crate::cards::{CARDS, Card};
use crate::recording::Accelerator;
use crate::report::{Bound, CategoryTime, GpuTime, OpShapeTime, Time};
use crate::units::format_percent;
use serde::{Deserialize, Serialize};

/// The plot and its table have no more ops than this.
pub(crate) const MAX_OP_SHAPES: usize = 300;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    pub step: Option<StepBar>,
    /// It is `None` if no op has both FLOPs and bytes.
    pub plot: Option<RooflinePlot>,
    /// What the plot shows and leaves out, or why there is none.
    pub sentences: Vec<String>,
    /// The cards that can be chosen, as `--gpu` names them. There are none if the ops ran on the host.
    pub cards: Vec<String>,
    pub ops: Table,
}

impl Speed {
    /// `time` must have been rated against `card`.
    pub(crate) fn of(recording: &Recording, time: &Time, card: Option<&Card>) -> Self {
        let plot = RooflinePlot::of(recording, time, card);
        let mut cards = Vec::new();
        if plot.is_some() && working_device(time).is_some() {
            cards.extend(CARDS.iter().map(|card| card.key.to_owned()));
        }
        let sentences = match &plot {
            Some(plot) => {
                [card_sentence(recording, time, card)].into_iter().chain(coverage_sentence(time, plot)).collect()
            }
            None => vec![why_no_plot(time).to_owned()],
        };
        Self { step: StepBar::of(time), plot, sentences, cards, ops: op_table(recording, time) }
    }
}

/// The busiest accelerator, unless none runs a kernel. The times of the work are then the host's.
fn working_device(time: &Time) -> Option<&GpuTime> {
    if time.top_kernels.is_empty() { None } else { time.gpu.as_ref() }
}

fn why_no_plot(time: &Time) -> &'static str {
    if time.top_op_shapes.iter().any(|op| !op.inputs.is_empty()) {
        "There is no roofline, because no op in this recording has both its FLOPs and its bytes counted."
    } else {
        "There is no roofline, because this recording does not have the shapes of its ops. Record the program with \
         highwater record, or give PyTorch's profiler record_shapes=True."
    }
}

fn card_sentence(recording: &Recording, time: &Time, card: Option<&Card>) -> String {
    if working_device(time).is_none() {
        return "The ops ran on the host, whose peak rates Highwater does not know, so the plot has no ceilings."
            .to_owned();
    }
    if let Some(card) = card {
        return format!(
            "The lines are the peak rates of {}. Memory limits an op under the slope, and arithmetic limits one under \
             a flat line. An op can lie above the slope if its data is in the cache.",
            card.title
        );
    }
    let reason = match &recording.accelerator {
        Some(Accelerator { name, .. }) if !name.is_empty() => {
            format!("Highwater does not know the peak rates of the {name}")
        }
        _ => "The recording does not name its card".to_owned(),
    };
    format!("{reason}, so the plot has no ceilings. Choose a card to draw them.")
}

fn coverage_sentence(time: &Time, plot: &RooflinePlot) -> Option<String> {
    let left_out_ns = |category: &CategoryTime| {
        let points = plot.points.iter().filter(|point| point.category == category.name);
        points.fold(category.total_ns, |rest_ns, point| rest_ns.saturating_sub(point.total_ns))
    };
    let most_left_out = time.categories.iter().max_by_key(|category| left_out_ns(category))?;
    if left_out_ns(most_left_out) == 0 {
        return None;
    }
    let all_ns: f64 = time.categories.iter().map(|category| category.total_ns as f64).sum();
    let plotted_ns: f64 = plot.points.iter().map(|point| point.total_ns as f64).sum();
    Some(format!(
        "The points cover {} of the work's time, and the category with the most time left out is \"{}\". An op has \
         no point if it does no arithmetic, if the recording does not tell its FLOPs, or if it takes very little time.",
        format_percent(plotted_ns / all_ns),
        most_left_out.name
    ))
}

fn op_table(recording: &Recording, time: &Time) -> Table {
    let rows = time.top_op_shapes.iter().map(|op| {
        let cells = [
            Cell::Text(op.op.clone()),
            Cell::text(Some(op.inputs.join(", "))),
            Cell::Amount(Unit::Ns, op.total_ns),
            Cell::Amount(Unit::Count, op.count),
            Cell::amount(Unit::FlopRate, op.flops_per_second.filter(|rate| *rate > 0)),
            Cell::amount(Unit::Bandwidth, op.bytes_per_second.filter(|rate| *rate > 0)),
            op.efficiency.map_or(Cell::Empty, |efficiency| Cell::Share(efficiency.get())),
            Cell::amount(Unit::Ns, op.above_bound_ns),
            Cell::text(limit_name(op)),
        ];
        (cells, Some(span_target(recording, op.span as usize)))
    });
    let headings =
        ["Op", "Inputs", "Time", "Calls", "Arithmetic", "Bandwidth", "Efficiency", "Above its bound", "Bound by"];
    Table::new("Ops by input shapes", headings, rows)
}

fn limit_name(op: &OpShapeTime) -> Option<&'static str> {
    match op.bound? {
        Bound::Compute => Some("compute"),
        Bound::Memory => Some("memory"),
    }
}
