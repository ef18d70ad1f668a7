//! Sentences, tables and chart data, composed once for the terminal and the page. This module is
//! internal to Highwater and changes with them.
#![allow(missing_docs)]

pub(crate) mod bands;
mod breakdown;
pub(crate) mod call_rates;
pub mod changes;
pub(crate) mod chart;
mod detail;
mod dry_run;
mod fact;
pub mod file_names;
mod flame;
pub(crate) mod graph;
mod holders;
pub mod job;
pub(crate) mod lanes;
mod live_blocks;
pub(crate) mod op_costs;
mod outline;
mod overview;
mod peak;
pub mod plan;
mod plan_bars;
pub mod prediction;
mod problems;
pub mod replays;
mod segments;
mod selection;
pub(crate) mod sentences;
pub(crate) mod speed;
mod statements;
mod step_function;
mod table;
mod time_costs;
mod time_sentences;
mod timeline;
pub mod tunings;
mod waits;
pub(crate) mod what_if;
pub(crate) mod window;
mod work;

pub use bands::{BANDS, Band};
pub use breakdown::{Breakdown, BreakdownPart, PartCount};
pub use chart::{Chart, ChartColumn, ChartPhase};
pub use detail::{Detail, Focus, LinkList, StackLine};
pub use fact::Fact;
pub use flame::{FlameCell, ROOT_CELL};
pub use graph::{
    BoxTotals, GraphItem, Mark, MarkCounts, Scene, SceneBox, SceneEdge, ScenePoint, SceneSize, SearchResults,
};
pub use holders::Grouping;
pub use lanes::{Bar, Bars, LaneBars, LanePoint, LaunchLine, SPAN_KINDS, SelectedBar, SpanLabel, WaitMark, WaitMarks};
pub use live_blocks::LiveBlocks;
pub use outline::{DeviceOutline, Outline, ViewOptions};
pub use overview::{Medium, Overview, OverviewOptions};
pub use peak::{PeakFigure, PeakSummary};
pub use plan_bars::{PlanBar, PlanBars, PlanPart, PlanPartKind};
pub use segments::{AddressPicture, SegmentRow, UsedRange};
pub use selection::{Link, Selection, Tab, Target};
pub use speed::{
    PlotLabel, PlotPoint, RooflineCeiling, RooflinePlot, RooflinePoint, Speed, StepBar, StepPart, StepPartKind,
};
pub use statements::Statement;
pub use table::{Cell, SortColumn, Table, TableRow, Unit};
pub use timeline::Timeline;
pub use what_if::{Advice, ReplayChoice, ReplayVerdict, WorkingSetting};
pub use window::{Axis, AxisTick, LocatedMoment, Window};
