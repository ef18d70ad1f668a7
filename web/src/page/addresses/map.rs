//! The list of segments. Only those in sight are drawn, and no block has an element of its own.

use super::places::{self, RangePlace};
use super::segment::{self, ByteScale};
use crate::page::controls::{LongList, scroll_into_sight};
use crate::page::geometry::Vec2;
use crate::page::gestures::{Arrow, observe_size};
use crate::page::recording::LatestAnswer;
use crate::page::viewer::Viewer;
use highwater_core::units::format_bytes;
use highwater_core::view::{AddressPicture, SegmentRow, Selection, Target, UsedRange};
use leptos::{ev, prelude::*};
use web_sys::Element;

const ROW_HEIGHT: usize = 20;
/// A segment that is this many times smaller than the full width starts a new scale, in which it fills the width.
const RESCALE_RATIO: u64 = 12;
/// A pointer that misses a block by no more pixels than this still counts as being on it.
const HIT_TOLERANCE: f64 = 4.0;

/// One row of the list.
#[derive(Clone, Copy, PartialEq)]
struct MapRow {
    /// The segment's position. It is `None` for the heading that marks a change of scale.
    segment: Option<usize>,
    full_width_bytes: u64,
}

#[derive(Clone, Copy)]
struct SegmentMap {
    viewer: Viewer,
    picture: LatestAnswer<AddressPicture>,
    rows: Memo<Vec<MapRow>>,
    /// The size of the column that holds the segments' bars.
    bar_room: Memo<Vec2>,
    /// Where the selected blocks lie.
    picked: Memo<Vec<RangePlace>>,
}

pub(super) fn segment_map(viewer: Viewer, picture: LatestAnswer<AddressPicture>) -> impl IntoView {
    let ruler = NodeRef::new();
    let rows = Memo::new(move |_| picture.get().map(|picture| map_rows(&picture.rows)).unwrap_or_default());
    let picked = Memo::new(move |_| {
        let focus = viewer.focus.read();
        match picture.get() {
            Some(picture) if focus.device == viewer.device.get() => places::places_of(&picture.rows, &focus.blocks),
            _ => Vec::new(),
        }
    });
    let map = SegmentMap { viewer, picture, rows, bar_room: observe_size(ruler), picked };
    let list = LongList::new(ROW_HEIGHT, Memo::new(move |_| rows.read().len()));
    map.keep_selection_in_sight(list);
    view! {
        <div
            class="segments"
            role="group"
            aria-label="Segments"
            aria-description="The arrow keys select a block"
            tabindex="0"
            on:keydown=move |event| map.select_by_key(&event)
        >
            <div class="ruler"><span></span> <div node_ref=ruler></div></div>
            {list.view(move |index| map.draw_row(index))}
        </div>
    }
}

/// The segments come largest first, and a heading marks each change of scale.
fn map_rows(segments: &[SegmentRow]) -> Vec<MapRow> {
    let mut full_width_bytes = u64::MAX;
    let mut rows = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        if segment.bytes < full_width_bytes / RESCALE_RATIO {
            full_width_bytes = segment.bytes.max(1);
            rows.push(MapRow { segment: None, full_width_bytes });
        }
        rows.push(MapRow { segment: Some(index), full_width_bytes });
    }
    rows
}

impl SegmentMap {
    fn keep_selection_in_sight(self, list: LongList) {
        let picked_row = Memo::new(move |_| {
            let segment = self.picked.read().first()?.segment;
            self.rows.read().iter().position(|row| row.segment == Some(segment))
        });
        list.keep_in_sight(Memo::new(move |_| picked_row.get().or_else(|| self.row_of_single_holder())));

        // The view scrolls only for a new selection, and not while the user moves the moment above the map.
        let marked_selection = Memo::new(move |_| picked_row.get().and(self.viewer.focus.read().selection));
        Effect::new(move || {
            if marked_selection.get().is_some()
                && let Some(element) = list.element.get()
            {
                request_animation_frame(move || scroll_into_sight(&element));
            }
        });
    }

    fn row_of_single_holder(self) -> Option<usize> {
        let segment = self.picture.get()?.first_row_of_holder?;
        self.rows.read().iter().position(|row| row.segment == Some(segment))
    }

    fn draw_row(self, index: usize) -> Option<AnyView> {
        let row = *self.rows.read().get(index)?;
        let Some(position) = row.segment else {
            return Some(view! { <h3>"The full width is " {format_bytes(row.full_width_bytes)}</h3> }.into_any());
        };
        let picture = self.picture.get()?;
        let segment = picture.rows.get(position)?;
        let scale = ByteScale { bytes_per_pixel: row.full_width_bytes as f64 / self.bar_room.get().x.max(1.0) };
        let picked: Vec<usize> =
            self.picked.read().iter().filter(|place| place.segment == position).map(|place| place.range).collect();

        let tooltip = RwSignal::new(None);
        let on_move = move |event: ev::MouseEvent| tooltip.set(self.describe(self.range_at(position, scale, &event)));
        let on_click = move |event: ev::MouseEvent| {
            if let Some(range) = self.range_at(position, scale, &event) {
                self.viewer.navigator.follow(Target::selection(self.selection_of(range.blocks[0])));
            }
        };
        let stream = if segment.stream > 0 { format!(", stream {}", segment.stream) } else { String::new() };
        let pinned = if segment.is_pinned { Some(view! { ", " <strong>"pinned"</strong> }) } else { None };
        let row = view! {
            <div class="segment" class:pinned=segment.is_pinned>
                <span class="number" title=format!("At {:#x}", segment.address)>{format_bytes(segment.bytes)}</span>
                <div class="hole" title=tooltip on:mousemove=on_move on:click=on_click>
                    {segment::blocks(segment, scale, &picked)}
                </div>
                <span class="quiet">{format_bytes(segment.used_bytes)} " used" {stream} {pinned}</span>
            </div>
        };
        Some(row.into_any())
    }

    /// The range under the pointer, which is over the bar of the segment at this position.
    fn range_at(self, segment: usize, scale: ByteScale, event: &ev::MouseEvent) -> Option<UsedRange> {
        let bar = event_target::<Element>(event).get_bounding_client_rect();
        let offset = ((f64::from(event.client_x()) - bar.left()) * scale.bytes_per_pixel) as u64;
        let picture = self.picture.get_untracked()?;
        let range = places::nearest_range(picture.rows.get(segment)?, offset)?;
        let is_hit = places::distance(range, offset) as f64 <= HIT_TOLERANCE * scale.bytes_per_pixel;
        if is_hit { Some(range.clone()) } else { None }
    }

    fn describe(self, range: Option<UsedRange>) -> Option<String> {
        let range = range?;
        let mut text = format!("{}: {}", format_bytes(range.bytes), self.picture.get_untracked()?.names[range.name]);
        if range.blocks.len() > 1 {
            text += &format!(" and {} more", range.blocks.len() - 1);
        }
        Some(text)
    }

    fn selection_of(self, block: u32) -> Selection {
        Selection::Block { device: self.viewer.device.get_untracked() as u32, id: block }
    }

    fn select_by_key(self, event: &ev::KeyboardEvent) {
        let (Some(arrow), Some(picture)) = (Arrow::of(event), self.picture.get_untracked()) else { return };
        event.prevent_default();
        let current = match self.viewer.selection.get_untracked() {
            Some(Selection::Block { id, .. }) => Some(id),
            _ => None,
        };
        if let Some(block) = places::next_block(&picture.rows, current, arrow) {
            let selection = self.selection_of(block);
            self.viewer.navigator.adjust(|state| state.selection = Some(selection));
        }
    }
}
