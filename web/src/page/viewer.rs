//! What all the tabs of one recording share: the device, the moment and the selection.

use super::recording::{LatestAnswer, RecordingHandle};
use super::url_state::{Navigator, UrlState};
use crate::questions;
use highwater_core::view::Grouping;
use highwater_core::view::{Axis, Detail, DeviceOutline, Focus, Outline, Selection, Tab, ViewOptions, Window};
use leptos::prelude::*;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Viewer {
    pub(super) navigator: Navigator,
    pub(super) recording: RecordingHandle,
    pub(super) outline: StoredValue<Arc<Outline>>,
    pub(super) device: Memo<usize>,
    pub(super) options: Memo<ViewOptions>,
    /// The window that shows all of the chosen axis.
    pub(super) whole_axis: Memo<Window>,
    /// The chosen moment, as a count of events.
    pub(super) moment: Memo<u64>,
    pub(super) selection: Memo<Option<Selection>>,
    pub(super) detail: LatestAnswer<Detail>,
    pub(super) focus: Memo<Focus>,
}

impl Viewer {
    pub(super) fn new(navigator: Navigator, recording: RecordingHandle, outline: Arc<Outline>, tab: Memo<Tab>) -> Self {
        let outline = StoredValue::new(outline);
        let device = navigator.watch(move |state| match state.device {
            Some(device) if device < outline.read_value().devices.len() => device,
            _ => outline.read_value().main_device,
        });
        let device_outline = move || outline.read_value().devices.get(device.get()).cloned();
        let options = navigator.watch(move |state| {
            let default_grouping = device_outline().map_or(Grouping::Line, |device| device.by);
            let grouping = state.grouping.unwrap_or(default_grouping);
            // The charts of the other tabs are about the whole device, so they never show a single holder.
            let by = if matches!(tab.get(), Tab::Memory | Tab::Addresses) { grouping } else { grouping.widened() };
            ViewOptions { device: device.get(), by }
        });
        let whole_axis =
            navigator.watch(move |state| outline.read_value().whole(device.get(), state.axis.unwrap_or(Axis::Time)));
        let moment = navigator.watch(move |state| {
            let Some(device) = device_outline() else { return 0 };
            let default_moment = device.last_oom_at.unwrap_or(device.peak_at);
            state.moment.unwrap_or(default_moment).min(device.events)
        });

        let selection = navigator.watch(|state| state.selection);
        let detail = recording.query(move || {
            // With nothing selected, only the cost graph has something to describe: the whole graph.
            if selection.get().is_none() && tab.get() != Tab::Graph {
                return None;
            }
            Some(questions::detail(device.get(), selection.get()))
        });
        let focus = Memo::new(move |_| detail.get().map(|detail| detail.focus.clone()).unwrap_or_default());
        let viewer =
            Self { navigator, recording, outline, device, options, whole_axis, moment, selection, detail, focus };
        viewer.deselect_absent_blocks();
        viewer
    }

    /// The panel must not go on describing a block once the user has moved to where it is not live.
    fn deselect_absent_blocks(self) {
        Effect::new(move || {
            let is_current = self.focus.read().selection == self.selection.get();
            if is_current && self.focus.read().is_block_absent(self.device.get(), self.moment.get()) {
                self.navigator.adjust(UrlState::clear_selection);
            }
        });
    }

    /// The outline of the chosen device, or `None` if the recording has no allocations.
    pub(super) fn memory(self) -> Option<DeviceOutline> {
        self.outline.read_value().devices.get(self.device.get()).cloned()
    }

    /// Whether the chosen device's events have times.
    pub(super) fn has_clock(self) -> bool {
        self.memory().is_some_and(|memory| memory.duration_ns.is_some())
    }
}
