//! Draws the blocks of one segment, with one path for each colour. Lengths are in pixels.

use crate::page::plot::band_class;
use highwater_core::view::{BANDS, SegmentRow, UsedRange};
use leptos::prelude::*;
use std::fmt::Write as _;
use std::ops::Range;

const BAR_HEIGHT: u32 = 15;
const MIN_RANGE_WIDTH: u32 = 2;
/// A range that is wider than this leaves a gap of one pixel before the next.
const MAX_GAPLESS_WIDTH: u32 = 3;
/// The outline of a small block is widened to this, so that it can be found.
const MIN_OUTLINE_WIDTH: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct ByteScale {
    pub(super) bytes_per_pixel: f64,
}

impl ByteScale {
    fn pixels(self, bytes: u64) -> u32 {
        (bytes as f64 / self.bytes_per_pixel) as u32
    }

    fn columns(self, range: &UsedRange) -> Range<u32> {
        let left = self.pixels(range.offset);
        let width = self.pixels(range.offset.saturating_add(range.bytes)) - left;
        let width = if width > MAX_GAPLESS_WIDTH { width - 1 } else { width.max(MIN_RANGE_WIDTH) };
        left..left + width
    }
}

/// `picked` holds the positions of the ranges that are selected.
pub(super) fn blocks(segment: &SegmentRow, scale: ByteScale, picked: &[usize]) -> impl IntoView + use<> {
    let mut path_of_band = vec![String::new(); BANDS];
    let mut end_of_band = [0; BANDS];
    for range in &segment.used_ranges {
        let band = usize::from(range.band);
        let columns = scale.columns(range);
        // Ranges that share their pixels are drawn once.
        if columns.end > end_of_band[band] {
            end_of_band[band] = columns.end;
            append_rectangle(&mut path_of_band[band], columns);
        }
    }
    // The grey band is the last, and is drawn first so that it hides no other.
    let used_bands = path_of_band.into_iter().enumerate().rev().filter(|(_, path)| !path.is_empty());
    let paths = used_bands.map(|(band, path)| view! { <path class=band_class(band as u8) d=path /> });

    let pins = if segment.is_pinned { outline_path(segment.used_ranges.iter(), scale) } else { String::new() };
    let picked = outline_path(picked.iter().filter_map(|range| segment.used_ranges.get(*range)), scale);
    view! {
        <svg width=scale.pixels(segment.bytes).max(1) height=BAR_HEIGHT>
            {paths.collect_view()} {outline("pins", pins)} {outline("picked", picked)}
        </svg>
    }
}

/// Outlines that would overlap become one.
fn outline_path<'a>(ranges: impl Iterator<Item = &'a UsedRange>, scale: ByteScale) -> String {
    let mut merged: Vec<Range<u32>> = Vec::new();
    for range in ranges {
        let columns = scale.columns(range);
        let end = columns.end.max(columns.start + MIN_OUTLINE_WIDTH);
        match merged.last_mut() {
            Some(last) if columns.start < last.end => last.end = last.end.max(end),
            _ => merged.push(columns.start..end),
        }
    }
    let mut path = String::new();
    for columns in merged {
        append_rectangle(&mut path, columns);
    }
    path
}

fn outline(class: &'static str, path: String) -> Option<impl IntoView> {
    if path.is_empty() { None } else { Some(view! { <path class=class d=path /> }) }
}

fn append_rectangle(path: &mut String, columns: Range<u32>) {
    let _ = write!(path, "M{} 0H{}V{BAR_HEIGHT}H{}z", columns.start, columns.end, columns.start);
}
