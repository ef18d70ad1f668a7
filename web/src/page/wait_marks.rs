//! The rows under the timeline that mark idle gaps and host syncs. Each mark is a button that zooms to it.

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
    let buttons = marks.iter().map(|mark| button(viewer, mark)).collect_view();
    view! { <div class=class role="group" aria-label=title>{title} {buttons}</div> }
}

fn button(viewer: Viewer, mark: &WaitMark) -> impl IntoView + use<> {
    let target = mark.target;
    view! {
        <button
            style:left=format!("{:.0}px", LEFT_MARGIN + f64::from(mark.left))
            style:width=format!("{:.0}px", mark.right - mark.left)
            title=mark.label.clone()
            on:click=move |_| viewer.navigator.follow(target)
        ></button>
    }
}
