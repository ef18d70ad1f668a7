//! Colours the boxes of the cost graph by one of their costs.

use crate::page::url_state::HeatMetric;
use highwater_core::units::{format_bytes, format_ns};
use highwater_core::view::{BoxTotals, Scene, Unit};
use leptos::prelude::*;

/// The number of colours that the style table has.
pub(super) const HEAT_STEPS: u32 = 6;
const HOTTEST_STEP: u32 = HEAT_STEPS - 1;
/// Costs span orders of magnitude, so each step stands for this many times the cost of the step below it.
const STEP_RATIO: u64 = 4;
/// Efficiency has even steps, and leaves the coldest colour to boxes that have none.
const PERCENT_PER_STEP: u64 = 100 / HOTTEST_STEP as u64;

impl HeatMetric {
    pub(super) fn amount(self, totals: &BoxTotals) -> Option<u64> {
        match self {
            Self::Time => totals.time_ns,
            Self::Memory => totals.bytes,
            Self::Peak => totals.peak_bytes,
            Self::Flops => totals.flops,
            Self::Efficiency => totals.efficiency_percent(),
        }
    }

    pub(super) fn format(self, amount: u64) -> String {
        match self {
            Self::Time => format_ns(amount),
            Self::Memory | Self::Peak => format_bytes(amount),
            Self::Flops => Unit::Flops.format(amount),
            Self::Efficiency => format!("{amount}%"),
        }
    }

    pub(super) fn button_label(self) -> &'static str {
        match self {
            Self::Time => "Time",
            Self::Memory => "Memory",
            Self::Peak => "Live at peak",
            Self::Flops => "FLOPs",
            Self::Efficiency => "Efficiency",
        }
    }

    fn legend_label(self) -> &'static str {
        match self {
            Self::Time => "Time",
            Self::Memory => "Outputs and scratch",
            Self::Peak => "Live at the peak",
            Self::Flops => "FLOPs",
            Self::Efficiency => "Efficiency",
        }
    }
}

/// The metrics of which a graph with these totals has anything to show.
pub(super) fn available_metrics(totals: &BoxTotals) -> Vec<HeatMetric> {
    let all = [HeatMetric::Time, HeatMetric::Memory, HeatMetric::Peak, HeatMetric::Flops];
    let mut available: Vec<_> =
        all.into_iter().filter(|metric| metric.amount(totals).is_some_and(|amount| amount > 0)).collect();
    if totals.efficiency_percent().is_some() {
        available.push(HeatMetric::Efficiency);
    }
    available
}

/// Returns the wanted metric if it is available, and otherwise the first one that is.
pub(super) fn choose_metric(wanted: Option<HeatMetric>, totals: &BoxTotals) -> HeatMetric {
    let available = available_metrics(totals);
    match wanted {
        Some(metric) if available.contains(&metric) => metric,
        _ => available.first().copied().unwrap_or(HeatMetric::Memory),
    }
}

/// The style table's class for the colour of a step.
pub(super) fn heat_class(step: u32) -> String {
    format!("heat{step}")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct HeatScale {
    pub(super) metric: HeatMetric,
    /// The highest cost of any box that is not open.
    max_amount: u64,
}

impl HeatScale {
    pub(super) fn of(metric: HeatMetric, scene: Option<&Scene>) -> Self {
        let Some(scene) = scene else { return Self { metric, max_amount: 0 } };
        let closed_boxes = scene.boxes.iter().filter(|scene_box| !scene_box.is_open);
        let max_amount = closed_boxes.filter_map(|scene_box| metric.amount(&scene_box.totals)).max().unwrap_or(0);
        Self { metric, max_amount }
    }

    /// Returns a box's colour, from 0 for the cheapest up to [`HOTTEST_STEP`].
    pub(super) fn step(self, totals: &BoxTotals) -> u32 {
        if self.metric == HeatMetric::Efficiency {
            return totals.efficiency_percent().map_or(0, efficiency_step);
        }
        let amount = self.metric.amount(totals).unwrap_or(0);
        if amount == 0 {
            return 0;
        }
        let steps_below_hottest = (self.max_amount / amount).max(1).ilog(STEP_RATIO);
        HOTTEST_STEP.saturating_sub(steps_below_hottest)
    }

    /// Returns `None` if no box has any cost.
    pub(super) fn legend(self) -> Option<AnyView> {
        if self.metric == HeatMetric::Efficiency {
            return Some(efficiency_legend().into_any());
        }
        if self.max_amount == 0 {
            return None;
        }
        let swatches = (0..HEAT_STEPS).map(|step| {
            let limit = self.max_amount / STEP_RATIO.pow(HOTTEST_STEP - step);
            view! { <i class=heat_class(step) title=format!("Up to {}", self.metric.format(limit))></i> }
        });
        Some(
            view! {
                <span class="legend scale">
                    {self.metric.legend_label()} ": 0"
                    <span>{swatches.collect_view()}</span>
                    {self.metric.format(self.max_amount)}
                </span>
            }
            .into_any(),
        )
    }
}

/// The least efficient boxes are the hottest, since they have the most to gain.
fn efficiency_step(percent: u64) -> u32 {
    HOTTEST_STEP - (percent / PERCENT_PER_STEP).min(u64::from(HOTTEST_STEP - 1)) as u32
}

fn efficiency_legend() -> impl IntoView {
    let swatches = (1..HEAT_STEPS).map(|step| {
        let least_percent = u64::from(HOTTEST_STEP - step) * PERCENT_PER_STEP;
        view! { <i class=heat_class(step) title=format!("From {least_percent}%")></i> }
    });
    view! { <span class="legend scale">"Share of the card's peak: 100%" <span>{swatches.collect_view()}</span> "0%"</span> }
}
