//! Progress bars. They are drawn on standard error, if that is a terminal, and vanish when they are dropped.

use super::printable;
use highwater_core::facade::SearchProgress;
use indicatif::{ProgressBar, ProgressBarIter, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Work that is done faster than this gets no bar, which would only flicker.
const NOTICEABLE_WAIT: Duration = Duration::from_millis(500);
const SPINNER_TICK: Duration = Duration::from_millis(250);

pub(crate) fn progress(label: &'static str, length: u64) -> ProgressBar {
    ProgressBar::new(length)
        .with_style(style("{prefix} {bar:30} {pos}/{len} {wide_msg}"))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Shows that work of unknown length is going on.
pub(crate) fn spinner(label: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(label).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(SPINNER_TICK);
    spinner
}

/// Shows how much of `source` has been read, once that has taken long enough to notice.
pub(crate) fn reading<S: Read>(name: &str, source: S, total_bytes: Option<u64>) -> impl Read + use<S> {
    let template = match total_bytes {
        Some(_) => "Reading {bar:30} {bytes}/{total_bytes} {wide_msg}",
        None => "Reading {bytes} {wide_msg}",
    };
    let bar = ProgressBar::with_draw_target(total_bytes, ProgressDrawTarget::hidden())
        .with_style(style(template))
        .with_message(printable(name))
        .with_finish(ProgressFinish::AndClear);
    ReaderWithLateBar { source: bar.wrap_read(source) }
}

/// Runs a search, and shows its progress once it has taken long enough to notice. Until the search reports its first
/// replay, a spinner stands in for the bar.
pub(crate) fn searching<T>(label: &'static str, search: impl FnOnce(&mut dyn FnMut(SearchProgress)) -> T) -> T {
    if !io::stderr().is_terminal() {
        return search(&mut |_| {});
    }
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
        .with_style(style("{prefix} {spinner}"))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear);
    let mut show = |progress: SearchProgress| {
        if progress.finished_replays == 0 {
            bar.set_style(style("{prefix} {bar:30} {pos}/{len} replays"));
        }
        bar.set_length(progress.expected_replays);
        bar.set_position(progress.finished_replays);
    };
    thread::scope(|scope| {
        let (_search_is_running, search_end) = mpsc::channel();
        // A single replay can be long, so the search cannot be relied on to draw. Without a thread, there is no bar.
        let _ = thread::Builder::new().spawn_scoped(scope, || draw_late(&bar, search_end));
        search(&mut show)
    })
}

/// Draws a hidden bar after a noticeable wait, and from then on until the sender of `end` is dropped.
fn draw_late(bar: &ProgressBar, end: Receiver<()>) {
    let mut wait = NOTICEABLE_WAIT;
    while end.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
        if bar.is_hidden() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.tick();
        wait = SPINNER_TICK;
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

struct ReaderWithLateBar<S> {
    source: ProgressBarIter<S>,
}

impl<S: Read> Read for ReaderWithLateBar<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bar = &self.source.progress;
        if bar.is_hidden() && bar.elapsed() > NOTICEABLE_WAIT {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.source.read(buffer)
    }
}
