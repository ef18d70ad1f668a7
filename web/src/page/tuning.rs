//! The Tuning tab: each tuned problem's candidates, plotted as time against scratch memory. Lengths are in pixels.

use super::controls::shorten;
use super::geometry::Vec2;
use super::plot::TEXT_BASELINE_OFFSET;
use super::table::table;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::tune::Tuning;
use highwater_core::units::{format_bytes, format_ns};
use highwater_core::view::tunings::{self, Shortage};
use leptos::prelude::*;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 250.0;
/// Where the grid lines begin.
const GRID_LEFT: f64 = 68.0;
/// The rectangle in which the dots lie.
const DOTS_LEFT: f64 = 80.0;
const DOTS_RIGHT: f64 = 522.0;
const DOTS_TOP: f64 = 28.0;
const DOTS_BOTTOM: f64 = 208.0;
/// Where the labels of the two axes end, and have their baselines.
const TIME_LABELS_X: f64 = GRID_LEFT - 6.0;
const SCRATCH_LABELS_Y: f64 = DOTS_BOTTOM + 18.0;
const SCRATCH_TITLE_Y: f64 = HEIGHT - 6.0;
/// The axis of scratch memory is at least this long, so that its labels differ even if no candidate needs any.
const MIN_SCRATCH_AXIS_BYTES: u64 = 4;
/// The axis of time is logarithmic, since one candidate can be a thousand times slower than the next. It has lines at
/// these multiples of each power of ten, or only at the powers themselves if that would make too many.
const TIME_MARK_FACTORS: [u64; 3] = [1, 2, 5];
const MAX_TIME_MARKS: usize = 8;

/// The room that a dot's label takes.
const LABEL_WIDTH: f64 = 170.0;
const LABEL_HEIGHT: f64 = 14.0;
const LABEL_GAP: f64 = 9.0;
const MAX_LABEL_CHARACTERS: usize = 26;

pub(super) fn tuning(viewer: Viewer) -> impl IntoView {
    let all = viewer.recording.query(|| Some(questions::tunings()));
    let chosen = viewer.navigator.watch(|state| state.problem);
    let outline = viewer.outline;
    let problems =
        move || all.get().map(|all| table(viewer, &tunings::problems(&all, &outline.read_value().shortages)));
    let chosen_problem = move || {
        let all = all.get()?;
        let position = chosen.get().filter(|position| *position < all.len()).unwrap_or(0);
        let shortage = *outline.read_value().shortages.get(position)?;
        Some(problem(viewer, all.get(position)?, shortage))
    };
    view! { <main class="page"><div class="sheets tuning">{problems} {chosen_problem}</div></main> }
}

fn problem(viewer: Viewer, tuning: &Tuning, shortage: Shortage) -> impl IntoView + use<> {
    let votes =
        if tuning.votes.is_empty() { None } else { Some(view! { <p>"Voting: " {tuning.votes.join("; ")}</p> }) };
    view! {
        <section>
            <h2>{tuning.problem.to_string()}</h2>
            <p class="quiet">{tunings::place(tuning)}</p>
            {scatter_plot(tuning, shortage)}
            {votes}
            {table(viewer, &tunings::candidates(tuning, shortage))}
        </section>
    }
}

struct TimedCandidate<'a> {
    name: &'a str,
    time_ns: u64,
    scratch_bytes: u64,
    is_chosen: bool,
}

/// The candidates that have a time, fastest first.
fn timed_candidates(tuning: &Tuning, shortage: Shortage) -> Vec<TimedCandidate<'_>> {
    let chosen = tunings::chosen(tuning, shortage);
    let mut candidates = Vec::new();
    for measurement in tunings::fastest_first(tuning) {
        let Some(time_ns) = measurement.time_ns else { continue };
        candidates.push(TimedCandidate {
            name: &measurement.name,
            time_ns,
            scratch_bytes: measurement.scratch_bytes,
            is_chosen: chosen == Some(measurement),
        });
    }
    candidates
}

/// Returns `None` if no candidate was timed.
fn scatter_plot(tuning: &Tuning, shortage: Shortage) -> Option<impl IntoView + use<>> {
    let candidates = timed_candidates(tuning, shortage);
    let scale = ScatterScale::fitting(&candidates)?;
    // Of two dots that lie close together only the faster has a label, unless the other was chosen.
    // The table names them all.
    let mut labelled: Vec<Vec2> = Vec::new();
    let mut dots = Vec::new();
    for candidate in &candidates {
        let position = Vec2::new(scale.x(candidate.scratch_bytes), scale.y(candidate.time_ns));
        let has_label = candidate.is_chosen || !labelled.iter().any(|other| labels_overlap(*other, position));
        if has_label {
            labelled.push(position);
        }
        dots.push(dot(candidate, position, has_label));
    }
    let view_box = format!("0 0 {WIDTH} {HEIGHT}");
    Some(view! {
        <svg class="chart scatter" viewBox=view_box role="img" aria-label="Time against scratch">
            {scale.time_marks_ns.iter().map(|time_ns| scale.time_mark(*time_ns)).collect_view()}
            {[0, 1, 2].map(|halves| scale.scratch_mark(halves))}
            <text x="0" y="12">"time (log scale)"</text>
            <text x=(GRID_LEFT + WIDTH) / 2.0 y=SCRATCH_TITLE_Y text-anchor="middle">"scratch memory"</text>
            {dots}
        </svg>
    })
}

struct ScatterScale {
    /// The times that have a grid line, rising. There are at least two, and the axis runs from the first to the last.
    time_marks_ns: Vec<u64>,
    max_bytes: u64,
}

impl ScatterScale {
    fn fitting(candidates: &[TimedCandidate]) -> Option<Self> {
        let min_ns = candidates.iter().map(|candidate| candidate.time_ns).min()?;
        let max_ns = candidates.iter().map(|candidate| candidate.time_ns).max()?;
        let max_bytes = candidates.iter().map(|candidate| candidate.scratch_bytes).max()?;
        let mut time_marks_ns = marks_around(min_ns, max_ns, &TIME_MARK_FACTORS);
        if time_marks_ns.len() > MAX_TIME_MARKS {
            time_marks_ns = marks_around(min_ns, max_ns, &[1]);
        }
        Some(Self { time_marks_ns, max_bytes: max_bytes.max(MIN_SCRATCH_AXIS_BYTES) })
    }

    fn x(&self, bytes: u64) -> f64 {
        DOTS_LEFT + (DOTS_RIGHT - DOTS_LEFT) * bytes as f64 / self.max_bytes as f64
    }

    fn y(&self, time_ns: u64) -> f64 {
        let bottom_ns = self.time_marks_ns[0] as f64;
        let top_ns = self.time_marks_ns[self.time_marks_ns.len() - 1] as f64;
        let share = (time_ns as f64 / bottom_ns).ln() / (top_ns / bottom_ns).ln();
        DOTS_BOTTOM - (DOTS_BOTTOM - DOTS_TOP) * share.clamp(0.0, 1.0)
    }

    fn time_mark(&self, time_ns: u64) -> impl IntoView + use<> {
        let y = self.y(time_ns);
        view! {
            <line class="grid" x1=GRID_LEFT x2=WIDTH y1=y y2=y />
            <text x=TIME_LABELS_X y=y + TEXT_BASELINE_OFFSET text-anchor="end">{format_ns(time_ns)}</text>
        }
    }

    /// A label at this many halves of the axis's length.
    fn scratch_mark(&self, halves: u64) -> impl IntoView + use<> {
        let bytes = self.max_bytes / 2 * halves;
        view! { <text x=self.x(bytes) y=SCRATCH_LABELS_Y text-anchor="middle">{format_bytes(bytes)}</text> }
    }
}

/// The multiples of the powers of ten, from the last that is not above `min_ns` to the first that is above `max_ns`.
fn marks_around(min_ns: u64, max_ns: u64, factors: &[u64]) -> Vec<u64> {
    let mut marks = Vec::new();
    for exponent in 0..u64::MAX.ilog10() {
        marks.extend(factors.iter().map(|factor| factor * 10u64.pow(exponent)));
    }
    let last = marks.partition_point(|mark| *mark <= max_ns).clamp(1, marks.len() - 1);
    let first = marks.partition_point(|mark| *mark <= min_ns).clamp(1, last) - 1;
    marks[first..=last].to_vec()
}

fn is_in_right_half(position: Vec2) -> bool {
    position.x > WIDTH / 2.0
}

/// Labels point towards the middle, so two dots in opposite halves need room for both labels between them.
fn labels_overlap(a: Vec2, b: Vec2) -> bool {
    let needed_width = if is_in_right_half(a) == is_in_right_half(b) { LABEL_WIDTH } else { 2.0 * LABEL_WIDTH };
    (a.y - b.y).abs() < LABEL_HEIGHT && (a.x - b.x).abs() <= needed_width
}

fn dot(candidate: &TimedCandidate, position: Vec2, has_label: bool) -> impl IntoView + use<> {
    let time = format_ns(candidate.time_ns);
    let scratch = format_bytes(candidate.scratch_bytes);
    let label = if has_label { Some(dot_label(candidate, position)) } else { None };
    view! {
        <g class="candidate" class:chosen=candidate.is_chosen>
            <title>{format!("{}: {time}, {scratch} of scratch", candidate.name)}</title>
            <circle cx=position.x cy=position.y r="5" />
            {label}
        </g>
    }
}

fn dot_label(candidate: &TimedCandidate, position: Vec2) -> impl IntoView + use<> {
    let mut text = shorten(candidate.name, MAX_LABEL_CHARACTERS);
    if candidate.is_chosen {
        text += " (chosen)";
    }
    let x = if is_in_right_half(position) { position.x - LABEL_GAP } else { position.x + LABEL_GAP };
    let anchor = if is_in_right_half(position) { "end" } else { "start" };
    view! { <text x=x y=position.y + TEXT_BASELINE_OFFSET text-anchor=anchor>{text}</text> }
}
