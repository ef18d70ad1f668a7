//! The list of the critical path's nodes under the graph, with buttons that walk along it.

use super::pane::GraphPane;
use crate::page::controls::LongList;
use crate::page::recording::LatestAnswer;
use crate::page::viewer::Viewer;
use crate::questions;
use highwater_core::units::format_count;
use highwater_core::view::{Detail, Selection};
use leptos::prelude::*;

const ROW_HEIGHT: usize = 21;

#[derive(Clone, Copy)]
struct PathWalker {
    viewer: Viewer,
    detail: LatestAnswer<Detail>,
    length: Memo<usize>,
    /// Where the selected node is on the path.
    position: Memo<Option<usize>>,
}

pub(super) fn walker(pane: GraphPane) -> impl IntoView {
    let viewer = pane.viewer;
    let detail =
        viewer.recording.query(move || Some(questions::detail(viewer.device.get(), Some(Selection::CriticalPath))));
    let length = Memo::new(move |_| detail.get().map_or(0, |detail| detail.path.len()));
    let position = Memo::new(move |_| {
        let selection = viewer.selection.get();
        detail.get()?.path.iter().position(|step| step.target.selection == selection)
    });
    let walker = PathWalker { viewer, detail, length, position };
    let list = LongList::new(ROW_HEIGHT, length);
    list.keep_in_sight(position);

    let previous = Memo::new(move |_| position.get()?.checked_sub(1));
    let next = Memo::new(move |_| {
        let next = position.get().map_or(0, |position| position + 1);
        if next < length.get() { Some(next) } else { None }
    });
    let place = move || Some(format!("{} of {}", ordinal(position.get()?), format_count(length.get() as u64)));
    view! {
        <div class="path" role="group" aria-label="Critical path">
            <div class="toolbar">
                <strong>"Critical path"</strong>
                {walker.step_button("Previous", previous)}
                {walker.step_button("Next", next)}
                <output>{place}</output>
                <span class="quiet last">{move || detail.get().map(|detail| detail.name.clone())}</span>
            </div>
            {list.view(move |index| walker.draw_row(index))}
        </div>
    }
}

fn ordinal(index: usize) -> String {
    format_count(index as u64 + 1)
}

impl PathWalker {
    fn go_to(self, index: usize) {
        if let Some(detail) = self.detail.get_untracked()
            && index < self.length.get_untracked()
        {
            self.viewer.navigator.follow(detail.path[index].target);
        }
    }

    /// A button that is really disabled would lose the keyboard's focus at the end of the path.
    fn step_button(self, label: &'static str, destination: Memo<Option<usize>>) -> impl IntoView {
        let step = move |_| {
            if let Some(index) = destination.get_untracked() {
                self.go_to(index);
            }
        };
        view! { <button aria-disabled=move || destination.get().is_none().to_string() on:click=step>{label}</button> }
    }

    fn draw_row(self, index: usize) -> Option<impl IntoView> {
        let step = self.detail.get()?.path.get(index)?.clone();
        let is_current = move || (self.position.get() == Some(index)).to_string();
        let tooltip = step.label.clone();
        Some(view! {
            <button class="path-step" title=tooltip aria-current=is_current on:click=move |_| self.go_to(index)>
                <span class="quiet number">{ordinal(index)}</span>
                <span class="name"><bdi>{step.label}</bdi></span>
                <span class="number">{step.note}</span>
            </button>
        })
    }
}
