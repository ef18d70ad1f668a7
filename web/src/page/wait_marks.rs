//! The rows under the timeline that mark idle gaps and host syncs. Each mark is a button that zooms to it.

use super::controls::move_focus_by_arrow;
use super::plot::LEFT_MARGIN;
use super::viewer::Viewer;
use super::zoom::AxisZoom;
use crate::questions;
use highwater_core::view::WaitMark;
use leptos::prelude::*;

pub(super) fn wait_marks(viewer: Viewer, zoom: AxisZoom) -> impl IntoView {
    let marks = viewer.recording.query(move || Some(questions::wait_marks(zoom.window.get(), zoom.width.get()?)));
    move || {
        let marks = marks.get()?;
        Some(view! {
            {marks.gaps.as_ref().map(|gaps| row(viewer, "Idle gaps", "waits gaps", gaps))}
            {marks.syncs.as_ref().map(|syncs| row(viewer, "Host syncs", "waits syncs", syncs))}
        })
    }
}

fn row(viewer: Viewer, title: &'static str, class: &'static str, marks: &[WaitMark]) -> impl IntoView + use<> {
    let buttons = marks.iter().enumerate().map(|(index, mark)| button(viewer, mark, index == 0)).collect_view();
    view! {
        <div class=class role="group" aria-label=title on:keydown=|event| move_focus_by_arrow(&event)>
            {title} {buttons}
        </div>
    }
}

/// A row may have hundreds of marks, so the Tab key stops only at the first, and the arrow keys reach the others.
fn button(viewer: Viewer, mark: &WaitMark, is_first: bool) -> impl IntoView + use<> {
    let target = mark.target;
    view! {
        <button
            style:left=format!("{:.0}px", LEFT_MARGIN + f64::from(mark.left))
            style:width=format!("{:.0}px", mark.right - mark.left)
            title=mark.label.clone()
            tabindex=if is_first { 0 } else { -1 }
            on:click=move |_| viewer.navigator.follow(target)
        ></button>
    }
}
