//! Memory over time, in block characters.

use super::Screen;
use highwater_core::units::format_bytes;
use highwater_core::view::Timeline;

/// The room left of the plot, for the scale.
pub(super) const MARGIN: usize = 13;
const ROWS: u64 = 5;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const RESERVED: char = '░';

pub(super) fn draw(screen: &mut Screen, timeline: &Timeline) {
    let eighths = |bytes: Option<u64>| {
        (u128::from(bytes.unwrap_or(0)) * u128::from(8 * ROWS)).div_ceil(timeline.top_bytes.max(1).into()) as u64
    };
    for row in (0..ROWS).rev() {
        let cell = |column: &highwater_core::report::Bytes| match eighths(column.in_use()).saturating_sub(8 * row) {
            0 if eighths(column.reserved_bytes) >= 8 * row + 4 => RESERVED,
            filled => EIGHTHS[filled.min(8) as usize],
        };
        let scale = if row + 1 == ROWS { format_bytes(timeline.top_bytes) } else { String::new() };
        screen.line(&format!("{scale:>11} │{}", timeline.columns.iter().map(cell).collect::<String>()));
    }

    let mark = |column| match column {
        _ if timeline.oom_columns.contains(&column) => '✗',
        _ if column == timeline.peak_column => '▲',
        _ => '─',
    };
    screen.line(&format!("{:>11} └{}", 0, (0..timeline.columns.len()).map(mark).collect::<String>()));
    let mut legend = "█ in use  ▲ peak".to_owned();
    if timeline.columns.iter().any(|column| column.reserved_bytes.is_some()) {
        legend += &format!("  {RESERVED} reserved");
    }
    if !timeline.oom_columns.is_empty() {
        legend += "  ✗ out of memory";
    }
    let room = timeline.columns.len().saturating_sub(legend.chars().count());
    screen.line(&format!("{:MARGIN$}{legend}{:>room$}", "", format!(" {}", timeline.axis.label(timeline.length))));
}
