//! The row of tabs of one recording, and the open tab below it.

use super::controls::{Labelled, select};
use super::loading::problem;
use super::open_recordings::OpenRecordings;
use super::recording::RecordingHandle;
use super::viewer::Viewer;
use super::{addresses, compare, detail, graph, memory, overview, plan, roofline, time, tuning, what_if};
use highwater_core::units::format_bytes;
use highwater_core::view::{Outline, Tab};
use leptos::prelude::*;
use std::sync::Arc;

const TABS: [Tab; 10] = [
    Tab::Plan,
    Tab::Overview,
    Tab::Graph,
    Tab::Memory,
    Tab::Addresses,
    Tab::Time,
    Tab::Roofline,
    Tab::WhatIf,
    Tab::Tuning,
    Tab::Compare,
];

pub(super) fn tabs(recordings: OpenRecordings, recording: RecordingHandle, outline: Arc<Outline>) -> impl IntoView {
    let default_tab = default_tab(&outline);
    // Few recordings hold a plan, so the others do without its tab.
    let has_plan = outline.has_plan;
    let is_offered = move |tab: &Tab| has_plan || *tab != Tab::Plan;
    let open_tab = recordings.navigator.watch(move |state| state.tab.filter(is_offered).unwrap_or(default_tab));
    let viewer = Viewer::new(recordings.navigator, recording, outline.clone(), open_tab);
    let content = move || {
        // A tab is built again only when another one is opened.
        let tab = open_tab.get();
        untrack(|| tab_content(viewer, recordings, tab))
    };
    let has_panel = Memo::new(move |_| has_detail_panel(viewer, open_tab.get()));
    let buttons = TABS.into_iter().filter(is_offered).map(|tab| tab_button(viewer, tab, open_tab)).collect_view();
    view! {
        <nav aria-label="Views">
            <div class="tabs">{buttons}</div>
            <span class="quiet last">{outline.format.clone()}</span>
            {move || if matches!(open_tab.get(), Tab::Compare | Tab::Plan) { None } else { device_chooser(viewer) }}
            <button on:click=move |_| recording.download_report()>"Download JSON"</button>
        </nav>
        <div class="body">
            {content}
            {move || if has_panel.get() { Some(detail::panel(viewer)) } else { None }}
        </div>
    }
}

fn default_tab(outline: &Outline) -> Tab {
    if outline.has_plan {
        return Tab::Plan;
    }
    let has_only_a_graph =
        outline.has_graph && outline.devices.is_empty() && outline.spans_end_ns.is_none() && outline.dims.is_empty();
    if has_only_a_graph { Tab::Graph } else { Tab::Overview }
}

fn tab_title(tab: Tab) -> &'static str {
    match tab {
        Tab::Overview => "Overview",
        Tab::Graph => "Cost graph",
        Tab::Memory => "Memory",
        Tab::Addresses => "Address map",
        Tab::Time => "Time",
        Tab::Roofline => "Roofline",
        Tab::WhatIf => "What if",
        Tab::Tuning => "Tuning",
        Tab::Compare => "Compare",
        Tab::Plan => "Plan",
    }
}

fn tab_button(viewer: Viewer, tab: Tab, open_tab: Memo<Tab>) -> impl IntoView {
    let is_empty = EmptyTab::of(viewer, tab).is_some();
    let aria_current = move || if open_tab.get() == tab { Some("page") } else { None };
    let open = move |_| viewer.navigator.go(|state| state.tab = Some(tab));
    view! { <button class:empty=is_empty aria-current=aria_current on:click=open>{tab_title(tab)}</button> }
}

fn tab_content(viewer: Viewer, recordings: OpenRecordings, tab: Tab) -> AnyView {
    if let Some(empty) = EmptyTab::of(viewer, tab) {
        return empty.notice(&viewer.outline.read_value()).into_any();
    }
    match tab {
        Tab::Overview => overview::overview(viewer).into_any(),
        Tab::Graph => graph::cost_graph(viewer).into_any(),
        Tab::Memory => memory::memory(viewer).into_any(),
        Tab::Addresses => addresses::addresses(viewer).into_any(),
        Tab::Time => time::time(viewer).into_any(),
        Tab::Roofline => roofline::roofline(viewer).into_any(),
        Tab::WhatIf => what_if::what_if(viewer).into_any(),
        Tab::Tuning => tuning::tuning(viewer).into_any(),
        Tab::Compare => compare::compare(viewer, recordings).into_any(),
        Tab::Plan => plan::plan(viewer, recordings).into_any(),
    }
}

fn has_detail_panel(viewer: Viewer, tab: Tab) -> bool {
    if EmptyTab::of(viewer, tab).is_some() {
        return false;
    }
    match tab {
        Tab::Graph => true,
        // The details of the whole graph have no kind, and show only beside the graph.
        Tab::Memory | Tab::Addresses | Tab::Time => {
            viewer.detail.read().as_ref().is_some_and(|detail| !detail.kind.is_empty())
        }
        Tab::Overview | Tab::Roofline | Tab::WhatIf | Tab::Tuning | Tab::Compare | Tab::Plan => false,
    }
}

/// Returns `None` unless there are several devices to choose from.
fn device_chooser(viewer: Viewer) -> Option<impl IntoView> {
    let outline = viewer.outline.get_value();
    if outline.devices.len() < 2 {
        return None;
    }
    let mut options = Vec::new();
    for (index, device) in outline.devices.iter().enumerate() {
        options.push(Labelled::new(index, format!("{}: {}", device.name, format_bytes(device.peak_bytes))));
    }
    let choose = move |device| {
        viewer.navigator.go(|state| {
            state.device = Some(device);
            state.moment = None;
            state.clear_zoom();
        });
    };
    Some(select("Device", options, viewer.device.into(), choose))
}

/// Why a recording cannot fill a tab, and what to do about it.
#[derive(PartialEq)]
struct EmptyTab {
    reason: &'static str,
    remedy: &'static str,
}

impl EmptyTab {
    const NO_GRAPH: Self = Self {
        reason: "This recording has no graph",
        remedy: "Open a PyTorch profile, a TensorFlow RunMetadata, a JAX profile or an ONNX model. To see the edges of \
                 a PyTorch profile, open its Execution Trace together with it.",
    };
    const UNKNOWN_DIMS: Self = Self {
        reason: "Some of this model's dimensions are unknown",
        remedy: "Give the size of each dimension in the What if tab.",
    };
    const UNKNOWN_SHAPES: Self = Self {
        reason: "The sizes of some of this model's tensors are unknown",
        remedy: "Check the size of each dimension in the What if tab, if the model has any, or measure a run of it.",
    };
    const NO_ALLOCATIONS: Self = Self {
        reason: "This recording has no allocations",
        remedy: "In PyTorch, profile with profile_memory=True, or dump a memory snapshot. In another framework, \
                 record a run with its profiler.",
    };
    const NO_TIMINGS: Self = Self {
        reason: "This recording has no op timings",
        remedy: "Record a run with the framework's profiler, or measure an ONNX model with highwater run.",
    };
    const NO_TUNING: Self = Self {
        reason: "Nothing was tuned in this recording",
        remedy: "Run an ONNX model with highwater run. It times the candidate algorithms for each convolution and \
                 matrix product, and records the results.",
    };

    /// Returns `None` if the tab has something to show.
    fn of(viewer: Viewer, tab: Tab) -> Option<Self> {
        let outline = viewer.outline.read_value();
        let has_memory = !outline.devices.is_empty();
        let has_dims = !outline.dims.is_empty();
        let has_lost_shapes = !outline.shape_errors.is_empty() && outline.dims.values().all(Option::is_some);
        match tab {
            Tab::Graph if !outline.has_graph => Some(Self::NO_GRAPH),
            Tab::Memory | Tab::Addresses if !has_memory && has_lost_shapes => Some(Self::UNKNOWN_SHAPES),
            Tab::WhatIf if !has_memory && has_lost_shapes && !has_dims => Some(Self::UNKNOWN_SHAPES),
            Tab::Memory | Tab::Addresses if !has_memory && has_dims => Some(Self::UNKNOWN_DIMS),
            Tab::Memory | Tab::Addresses | Tab::WhatIf if !has_memory && !has_dims => Some(Self::NO_ALLOCATIONS),
            Tab::Time | Tab::Roofline if outline.spans_end_ns.is_none() => Some(Self::NO_TIMINGS),
            Tab::Tuning if !outline.has_tuning => Some(Self::NO_TUNING),
            _ => None,
        }
    }

    fn notice(self, outline: &Outline) -> impl IntoView + use<> {
        let errors = if self == Self::UNKNOWN_SHAPES { outline.shape_errors.clone() } else { Vec::new() };
        view! {
            <main>
                <div class="notice">
                    <h2>{self.reason}</h2>
                    {errors.into_iter().map(problem).collect_view()}
                    <p>{self.remedy}</p>
                </div>
            </main>
        }
    }
}
