//! The roofline plot: each op's rate of arithmetic against its FLOPs per byte, under the card's ceilings.

use super::{limit_name, working_device};
use crate::Recording;
use crate::cards::Card;
use crate::recording::Category;
use crate::report::{OpShapeTime, Time};
use crate::units::{format_bandwidth, format_count, format_flop_rate, format_ns, format_percent, format_plural};
use crate::view::Target;
use crate::view::op_costs::span_target;
use serde::{Deserialize, Serialize};

/// An axis leaves at least this much room around its values, in powers of ten.
const AXIS_MARGIN: f64 = 0.2;
/// An op that takes this many times less than the costliest has no point, as it would only stretch the axes.
const MAX_TIME_RATIO: u64 = 200;
/// Only the costliest points have their op's name beside them.
const MAX_NAMED_POINTS: usize = 20;
/// The room that a name takes, as shares of the plot.
const NAME_WIDTH: f64 = 0.25;
const NAME_HEIGHT: f64 = 0.06;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RooflinePlot {
    pub intensity_ticks: Vec<PlotLabel>,
    pub rate_ticks: Vec<PlotLabel>,
    /// One for each precision in which a point computes, the highest first.
    pub ceilings: Vec<RooflineCeiling>,
    /// The card's bandwidth in words, if it is known.
    pub bandwidth: Option<String>,
    /// The costliest comes first.
    pub points: Vec<RooflinePoint>,
}

/// A place in the plot, as shares of its width from the left and of its height from the bottom.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PlotPoint {
    pub x: f64,
    pub y: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlotLabel {
    /// Where it is on its axis, from 0 to 1.
    pub share: f64,
    pub text: String,
}

/// It rises from `start` to `ridge` at the card's bandwidth, and is flat from there to the right edge.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RooflineCeiling {
    pub start: PlotPoint,
    pub ridge: PlotPoint,
    pub label: String,
}

/// The calls of one op with the same inputs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RooflinePoint {
    pub place: PlotPoint,
    /// Its radius as a share of the costliest point's, so that areas go with times.
    pub size: f64,
    pub total_ns: u64,
    pub category: Category,
    pub op: String,
    /// Whether its op's name is written beside it.
    pub is_named: bool,
    pub description: String,
    /// Its longest call.
    pub target: Target,
}

/// An op whose rates are both known and above 0, as a logarithmic axis needs.
struct RatedOp<'a> {
    op: &'a OpShapeTime,
    flop_rate: u64,
    bandwidth: u64,
}

/// The card's highest rate in the precisions that share it.
struct PeakRate<'a> {
    flop_rate: u64,
    precisions: Vec<&'a str>,
}

impl RooflinePlot {
    pub(super) fn of(recording: &Recording, time: &Time, card: Option<&Card>) -> Option<Self> {
        let mut ops: Vec<RatedOp> = time.top_op_shapes.iter().filter_map(RatedOp::of).collect();
        let longest_ns = ops.iter().map(|rated| rated.op.total_ns).max()?;
        ops.retain(|rated| rated.op.total_ns >= longest_ns / MAX_TIME_RATIO);
        let bandwidth = working_device(time).and(card).map(Card::bytes_per_second);
        let peaks = if bandwidth.is_some() { peak_rates(&ops) } else { Vec::new() };
        let peak_bandwidth = bandwidth.unwrap_or(1) as f64;

        let ridges = peaks.iter().map(|peak| peak.flop_rate as f64 / peak_bandwidth);
        let intensities = LogAxis::around(ops.iter().map(RatedOp::intensity).chain(ridges));
        let flop_rates = ops.iter().map(|rated| rated.flop_rate).chain(peaks.iter().map(|peak| peak.flop_rate));
        let rates = LogAxis::around(flop_rates.map(|rate| rate as f64));
        let place = |intensity, rate| PlotPoint { x: intensities.share(intensity), y: rates.share(rate) };

        // The slope enters the plot through its left or its bottom edge.
        let entry = intensities.lowest().max(rates.lowest() / peak_bandwidth);
        let ceilings = peaks.iter().map(|peak| RooflineCeiling {
            start: place(entry, entry * peak_bandwidth),
            ridge: place(peak.flop_rate as f64 / peak_bandwidth, peak.flop_rate as f64),
            label: format!("{}: {}", peak.precisions.join(", "), format_flop_rate(peak.flop_rate)),
        });
        let points = ops.iter().map(|rated| RooflinePoint {
            place: place(rated.intensity(), rated.flop_rate as f64),
            size: (rated.op.total_ns as f64 / longest_ns.max(1) as f64).sqrt(),
            total_ns: rated.op.total_ns,
            category: rated.op.category,
            op: rated.op.op.clone(),
            is_named: false,
            description: rated.describe(),
            target: span_target(recording, rated.op.span as usize),
        });
        let mut plot = Self {
            intensity_ticks: intensities.ticks(format_intensity),
            rate_ticks: rates.ticks(format_rate_tick),
            ceilings: ceilings.collect(),
            bandwidth: bandwidth.map(|rate| format!("memory: {}", format_bandwidth(rate))),
            points: points.collect(),
        };
        plot.name_costliest_points();
        Some(plot)
    }

    /// A point goes without a name if that would cover the name of a costlier one.
    fn name_costliest_points(&mut self) {
        let mut named: Vec<PlotPoint> = Vec::new();
        for point in self.points.iter_mut().take(MAX_NAMED_POINTS) {
            let PlotPoint { x, y } = point.place;
            point.is_named =
                named.iter().all(|other| (other.x - x).abs() > NAME_WIDTH || (other.y - y).abs() > NAME_HEIGHT);
            if point.is_named {
                named.push(point.place);
            }
        }
    }
}

impl<'a> RatedOp<'a> {
    fn of(op: &'a OpShapeTime) -> Option<Self> {
        match (op.flops_per_second?, op.bytes_per_second?) {
            (flop_rate @ 1.., bandwidth @ 1..) => Some(Self { op, flop_rate, bandwidth }),
            _ => None,
        }
    }

    fn intensity(&self) -> f64 {
        self.flop_rate as f64 / self.bandwidth as f64
    }

    fn describe(&self) -> String {
        let op = self.op;
        let mut text = format!(
            "{}({}): {} in {}, at {} and {}.",
            op.op,
            op.inputs.join(", "),
            format_ns(op.total_ns),
            format_plural(op.count, "call"),
            format_flop_rate(self.flop_rate),
            format_bandwidth(self.bandwidth)
        );
        if let (Some(limit), Some(efficiency)) = (limit_name(op), op.efficiency) {
            text += &format!(" It is bound by {limit}, and reaches {} of that peak.", format_percent(efficiency.get()));
        }
        text
    }
}

fn peak_rates<'a>(ops: &[RatedOp<'a>]) -> Vec<PeakRate<'a>> {
    let mut peaks: Vec<PeakRate> = Vec::new();
    for RatedOp { op, .. } in ops {
        let (Some(flop_rate @ 1..), Some(precision)) = (op.peak_flops_per_second, op.precision.as_deref()) else {
            continue;
        };
        // Only products run on tensor cores, so all other work is held against the rate of float32.
        let precision = if op.category.is_product() { precision } else { "float32" };
        match peaks.iter_mut().find(|peak| peak.flop_rate == flop_rate) {
            Some(peak) if peak.precisions.contains(&precision) => {}
            Some(peak) => peak.precisions.push(precision),
            None => peaks.push(PeakRate { flop_rate, precisions: vec![precision] }),
        }
    }
    peaks.sort_by_key(|peak| std::cmp::Reverse(peak.flop_rate));
    peaks
}

/// An axis from one power of ten to a higher one.
struct LogAxis {
    low_exponent: i32,
    high_exponent: i32,
}

impl LogAxis {
    /// There must be at least one value, and all must be above 0.
    fn around(values: impl Iterator<Item = f64>) -> Self {
        let mut low = f64::INFINITY;
        let mut high = f64::NEG_INFINITY;
        for value in values {
            low = low.min(value.log10());
            high = high.max(value.log10());
        }
        Self { low_exponent: (low - AXIS_MARGIN).floor() as i32, high_exponent: (high + AXIS_MARGIN).ceil() as i32 }
    }

    fn lowest(&self) -> f64 {
        10f64.powi(self.low_exponent)
    }

    fn share(&self, value: f64) -> f64 {
        (value.log10() - f64::from(self.low_exponent)) / f64::from(self.high_exponent - self.low_exponent)
    }

    fn ticks(&self, format_power: fn(i32) -> String) -> Vec<PlotLabel> {
        let tick = |exponent| PlotLabel { share: self.share(10f64.powi(exponent)), text: format_power(exponent) };
        (self.low_exponent..=self.high_exponent).map(tick).collect()
    }
}

fn format_intensity(exponent: i32) -> String {
    match exponent {
        -3..0 => format!("{:.*}", exponent.unsigned_abs() as usize, 10f64.powi(exponent)),
        0..=5 => format_count(10u64.pow(exponent.unsigned_abs())),
        _ => format!("1e{exponent}"),
    }
}

fn format_rate_tick(exponent: i32) -> String {
    const PREFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
    match usize::try_from(exponent).ok().and_then(|exponent| PREFIXES.get(exponent / 3)) {
        Some(prefix) => format!("{} {prefix}FLOP/s", 10u32.pow(exponent.unsigned_abs() % 3)),
        None => format!("1e{exponent} FLOP/s"),
    }
}
