//! Every question that the page asks of one recording. What a view needs is prepared when it is first shown.
//!
//! The questions come from an address that anyone may have edited, so one about nothing gets `None`.

mod answers;

use super::OpenRecording;
use crate::Recording;
use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::time::{self, calls::TimedCalls, roofline::recorded_card};
use crate::cards::Card;
use crate::plan::Plan;
use crate::report::Moment;
use crate::tune::Tuning;
use crate::view::bands::Bands;
use crate::view::call_rates::CallRates;
use crate::view::chart::ChartSeries;
use crate::view::graph::GraphView;
use crate::view::lanes::{Lanes, Waits};
use crate::view::speed::MAX_OP_SHAPES;
use crate::view::window::last_event;
use crate::view::{
    AddressPicture, Axis, Bars, Chart, Detail, Grouping, LiveBlocks, LocatedMoment, Medium, Outline, Overview,
    OverviewOptions, PlanBars, ReplayChoice, Scene, SearchResults, Selection, SpanLabel, Speed, Table, ViewOptions,
    WaitMarks, Window, op_costs, sentences,
};
use answers::KeptReplay;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

pub struct Explorer {
    open: OpenRecording,
    /// One for each device. A recording without devices has one too, for its graph.
    device_views: Vec<DeviceViews>,
    lanes: OnceCell<Lanes>,
    waits: OnceCell<Waits>,
    call_rates: OnceCell<CallRates>,
    /// The page asks for a replay's verdict and its chart in turn, so the last replay is kept.
    last_replay: RefCell<Option<KeptReplay>>,
}

#[derive(Default)]
struct DeviceViews {
    series: OnceCell<ChartSeries>,
    /// Of the groupings that show a single holder, only the latest is kept.
    bands: RefCell<Vec<(Grouping, Rc<Bands>)>>,
    graph: OnceCell<Option<GraphView>>,
}

impl Explorer {
    pub fn new(open: OpenRecording) -> Self {
        let view_count = open.recording().memory.len().max(1);
        let device_views = std::iter::repeat_with(DeviceViews::default).take(view_count).collect();
        Self {
            open,
            device_views,
            lanes: OnceCell::new(),
            waits: OnceCell::new(),
            call_rates: OnceCell::new(),
            last_replay: RefCell::default(),
        }
    }

    /// For the questions that the command asks too.
    pub fn open_recording(&self) -> &OpenRecording {
        &self.open
    }

    pub fn recording(&self) -> &Recording {
        self.open.recording()
    }

    pub fn outline(&self) -> Outline {
        Outline::of(self.recording(), self.open.report(), self.spans_end_ns())
    }

    pub fn overview(&self, device: usize) -> Overview {
        let mut overview = self.open.overview(&OverviewOptions { device: Some(device), medium: Medium::Page });
        overview.link_leaks_to_their_blocks(self.open.analysis(), self.open.report(), device);
        overview
    }

    pub fn plan_bars(&self) -> Option<PlanBars> {
        Some(PlanBars::of(&Plan::attached_to(self.recording())?))
    }

    fn spans_end_ns(&self) -> Option<u64> {
        if self.recording().spans.is_empty() { None } else { Some(self.open.analysis().spans_end_ns()) }
    }

    /// How many events have happened by a device's peak.
    fn peak_events(&self, device: usize) -> Option<u64> {
        Some(self.open.report().memory.get(device)?.peak_at.events)
    }

    // Memory.

    fn device(&self, device: usize) -> Option<DeviceAnalysis<'_>> {
        self.open.analysis().device(device)
    }

    fn bands(&self, options: ViewOptions) -> Option<Rc<Bands>> {
        let device = self.device(options.device)?;
        let peak_events = self.peak_events(options.device)?;
        let mut kept = self.device_views[options.device].bands.borrow_mut();
        if let Some((_, bands)) = kept.iter().find(|(grouping, _)| *grouping == options.by) {
            return Some(bands.clone());
        }
        kept.retain(|(grouping, _)| !matches!(grouping, Grouping::Only(_)));
        let bands = Rc::new(Bands::of(device, options.by, peak_events));
        kept.push((options.by, bands.clone()));
        Some(bands)
    }

    /// With `replay`, the chart also has the curve of that replay.
    pub fn chart(
        &self,
        options: ViewOptions,
        window: Window,
        width: usize,
        replay: Option<ReplayChoice>,
    ) -> Option<Chart> {
        let device = self.device(options.device)?;
        let peak_events = self.peak_events(options.device)?;
        let series = &self.device_views[options.device].series;
        let series = series.get_or_init(|| ChartSeries::of(device, peak_events, self.spans_end_ns()));
        let replay = replay.map(|choice| self.replay(options.device, choice));
        let curve = match replay.as_deref() {
            Some(Ok(replay)) => Some(&replay.curve),
            _ => None,
        };
        Some(series.chart(device.memory, &*self.bands(options)?, window, width, curve))
    }

    /// A moment in words, and where it is on an axis.
    pub fn locate(&self, device: usize, events: u64, axis: Axis) -> Option<LocatedMoment> {
        let history = self.recording().memory.get(device)?;
        let summary = &self.open.report().memory[device];
        let events = events.min(summary.end.events);
        let moment = Moment { events, time_ns: history.time_ns(last_event(history, events)) };
        Some(LocatedMoment {
            description: sentences::moment(summary, moment),
            position: axis.position(history, events),
        })
    }

    /// The blocks that are live after this many events, under one cell of their flame graph.
    pub fn live_blocks(&self, options: ViewOptions, events: u64, cell: usize) -> Option<LiveBlocks> {
        let when = if events == self.peak_events(options.device)? {
            "at the peak".to_owned()
        } else {
            self.locate(options.device, events, Axis::Events)?.description
        };
        let device = self.device(options.device)?;
        Some(LiveBlocks::of(device, options.device, events, &when, options.by, &*self.bands(options)?, cell))
    }

    pub fn addresses(&self, options: ViewOptions, events: u64) -> Option<AddressPicture> {
        Some(AddressPicture::of(self.device(options.device)?, options.device, events, &*self.bands(options)?))
    }

    // Time.

    fn lanes(&self) -> &Lanes {
        self.lanes.get_or_init(|| Lanes::of(self.recording()))
    }

    pub fn bars(&self, window: Window, width: usize, toggled: Vec<usize>, selected: Option<usize>) -> Bars {
        self.lanes().bars(self.recording(), window, width, &toggled, selected)
    }

    pub fn span_label(&self, id: u32) -> Option<SpanLabel> {
        SpanLabel::of(self.recording(), id)
    }

    pub fn op_costs(&self) -> Table {
        op_costs::table(self.recording())
    }

    pub fn wait_marks(&self, window: Window, width: usize) -> WaitMarks {
        let recording = self.recording();
        let find_waits = || Waits::of(recording, &self.open.report().time, &time::sync_spans(recording));
        self.waits.get_or_init(find_waits).marks(window, width)
    }

    /// Without the name of a card that Highwater knows, the card is the recording's own.
    pub fn speed(&self, card: Option<String>) -> Speed {
        let card = card.and_then(|name| Card::named(&name).ok()).or_else(|| recorded_card(self.recording()));
        let analysis = self.open.analysis();
        let mut time = self.open.report().time.clone();
        time::add_work(&mut time, analysis, &TimedCalls::of(analysis), card, MAX_OP_SHAPES);
        Speed::of(self.recording(), &time, card)
    }

    fn call_rates(&self) -> &CallRates {
        self.call_rates.get_or_init(|| CallRates::of(self.open.analysis()))
    }

    pub fn tunings(&self) -> Vec<Tuning> {
        self.open.report().tuning.clone()
    }

    // The graph.

    fn graph_view(&self, device: usize) -> Option<&GraphView> {
        let view = &self.device_views.get(device)?.graph;
        view.get_or_init(|| GraphView::of(self.open.analysis(), self.call_rates(), device, self.peak_events(device)))
            .as_ref()
    }

    /// The graph with these scopes open. With `alone`, it is only that node and its neighbours.
    pub fn scene(&self, device: usize, open: Vec<u32>, alone: Option<u32>) -> Option<Scene> {
        let view = self.graph_view(device)?;
        let graph = self.recording().graph()?;
        let neighbourhood = alone.and_then(|node| view.neighbours(graph, node));
        Some(neighbourhood.unwrap_or_else(|| view.scene(graph, &open)))
    }

    /// Finds the modules whose name holds the text, and the nodes whose name or op does.
    pub fn search(&self, device: usize, text: String) -> Option<SearchResults> {
        Some(self.graph_view(device)?.search(self.recording(), self.recording().graph()?, &text))
    }

    /// Describes what is selected, or the whole graph if nothing is.
    pub fn detail(&self, device: usize, selection: Option<Selection>) -> Option<Detail> {
        let recording = self.recording();
        let mut detail = match selection {
            Some(Selection::Block { device, id }) => {
                Detail::of_block(self.device(device as usize)?, device as usize, id)?
            }
            Some(Selection::Span(id)) => {
                Detail::of_span(self.open.analysis(), self.lanes(), self.call_rates(), device, id as usize)?
            }
            Some(Selection::Gap { start_ns, end_ns }) => {
                Detail::of_gap(recording, &self.open.report().time, device, start_ns..end_ns)?
            }
            Some(Selection::Module { node, depth }) => {
                self.graph_view(device)?.describe_module(recording, node, depth)?
            }
            Some(Selection::CriticalPath) => self.graph_view(device)?.describe_critical_path(recording)?,
            Some(Selection::Box(item)) => {
                self.graph_view(device)?.describe(recording, self.call_rates(), device, Some(item))?
            }
            None => self.graph_view(device)?.describe(recording, self.call_rates(), device, None)?,
        };
        detail.focus.selection = selection;
        if let Some(item) = detail.focus.item
            && let Some(view) = self.graph_view(device)
        {
            detail.focus.ancestors = view.ancestors(item);
        }
        Some(detail)
    }
}
