//! Text for people. Names come from files, so nothing is printed before its control characters are escaped.

mod diff;
mod fit;
mod job;
mod placement;
#[cfg(target_os = "linux")]
mod plan;
mod plot;
mod predict;
mod progress;
mod replay;
mod report;
mod screen;
mod tuning;

pub(crate) use diff::{diff, diff_markdown};
pub(crate) use fit::fit;
pub(crate) use job::job;
pub(crate) use placement::placement;
#[cfg(target_os = "linux")]
pub(crate) use plan::{plan, show_end_of_output};
pub(crate) use predict::predict;
pub(crate) use progress::{progress, reading, searching, spinner};
pub(crate) use replay::replay;
pub(crate) use report::report;
pub(crate) use screen::Screen;
pub(crate) use tuning::tuning;

use highwater_files::printable;
use std::io::Write;

/// Writes a line to standard error.
pub(crate) fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "highwater: {}", printable(message));
}

/// Writes a screen to standard error, for when standard output is another program's.
pub(crate) fn tell(screen: &str) {
    let _ = write!(std::io::stderr(), "\n{screen}");
}
