//! What the page asks of a worker. Each question is the [`Explorer`] method of the same name.

use highwater_core::diff::Tally;
use highwater_core::facade::Explorer;
use highwater_core::tune::Tuning;
use highwater_core::view::changes::Comparison;
use highwater_core::view::prediction::PredictionSummary;
use highwater_core::view::{
    AddressPicture, Advice, Axis, Bars, Chart, Detail, LiveBlocks, LocatedMoment, Outline, Overview, PlanBars,
    ReplayChoice, ReplayVerdict, Scene, SearchResults, Selection, SpanLabel, Speed, Table, ViewOptions, WaitMarks,
    Window,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::marker::PhantomData;

/// A question as bytes, with the type of its answer.
pub(crate) struct Asked<Answer> {
    pub(crate) bytes: Vec<u8>,
    answer: PhantomData<Answer>,
}

/// From one list of signatures, this makes a function for the page that encodes each question, and `answer` for the
/// worker, which decodes it and calls the method.
macro_rules! questions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        #[allow(non_camel_case_types)]
        enum Question {
            $($name($($type),*),)*
        }

        $(pub(crate) fn $name($($argument: $type),*) -> Asked<$answer> {
            Asked { bytes: encode(&Question::$name($($argument),*)), answer: PhantomData }
        })*

        /// Every answer travels as an `Option`.
        pub(crate) fn answer(explorer: &Explorer, question: &[u8]) -> Vec<u8> {
            match decode(question) {
                $(Question::$name($($argument),*) => encode(&Option::<$answer>::from(explorer.$name($($argument),*))),)*
            }
        }
    };
}

questions! {
    outline() -> Outline;
    overview(device: usize) -> Overview;
    plan_bars() -> PlanBars;
    chart(options: ViewOptions, window: Window, width: usize, replay: Option<ReplayChoice>) -> Chart;
    locate(device: usize, events: u64, axis: Axis) -> LocatedMoment;
    live_blocks(options: ViewOptions, events: u64, cell: usize) -> LiveBlocks;
    addresses(options: ViewOptions, events: u64) -> AddressPicture;
    bars(window: Window, width: usize, toggled: Vec<usize>, selected: Option<usize>) -> Bars;
    span_label(id: u32) -> SpanLabel;
    wait_marks(window: Window, width: usize) -> WaitMarks;
    op_costs() -> Table;
    speed(card: Option<String>) -> Speed;
    scene(device: usize, open: Vec<u32>, alone: Option<u32>) -> Scene;
    search(device: usize, text: String) -> SearchResults;
    detail(device: usize, selection: Option<Selection>) -> Detail;
    recorded_choice(device: usize) -> ReplayChoice;
    verdict(device: usize, choice: ReplayChoice) -> Result<ReplayVerdict, String>;
    advice(device: usize, capacity: String) -> Result<Advice, String>;
    tunings() -> Vec<Tuning>;
    tally(device: Option<String>) -> Result<Tally, String>;
    compare_to(device: Option<String>, new: Box<Tally>) -> Result<Comparison, String>;
}

/// What is kept of a recording that was read only to learn what it is.
#[derive(Serialize, Deserialize)]
pub(crate) struct SurveyedRecording {
    pub(crate) name: String,
    pub(crate) rank: Option<u32>,
    /// Only a worker decodes this.
    pub(crate) job_part: Vec<u8>,
}

/// The flags of `highwater predict`, as text. `www/highwater.js` sends them too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PredictOptions {
    /// The batch size of each sample, in the order in which they were added.
    pub(crate) sizes: Vec<String>,
    pub(crate) batch: Option<String>,
    pub(crate) capacity: Option<String>,
    pub(crate) device: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PredictReply {
    pub(crate) answer: Result<PredictionSummary, String>,
    /// The devices that the samples have.
    pub(crate) devices: Vec<String>,
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("messages are plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(message: &[u8]) -> T {
    postcard::from_bytes(message).expect("both ends are built together")
}
