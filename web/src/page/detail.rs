//! The panel beside a tab that describes the selection.

use super::controls::{facts, link};
use super::url_state::{Navigator, UrlState};
use super::viewer::Viewer;
use highwater_core::units::format_plural;
use highwater_core::view::{Detail, LinkList, StackLine};
use leptos::prelude::*;

pub(super) fn panel(viewer: Viewer) -> impl IntoView {
    let content = move || viewer.detail.get().map(|detail| contents(viewer.navigator, &detail));
    view! { <aside aria-label="Details">{content}</aside> }
}

fn contents(navigator: Navigator, detail: &Detail) -> impl IntoView + use<> {
    view! {
        {selection_header(navigator, &detail.kind)}
        <h2>{detail.name.clone()}</h2>
        {facts(&detail.facts)}
        {detail.lists.iter().map(|list| link_list(navigator, list)).collect_view()}
        {stack(detail)}
    }
}

/// Says what kind of thing is selected. The kind is empty if nothing is, and then there is no header.
fn selection_header(navigator: Navigator, kind: &str) -> Option<impl IntoView + use<>> {
    if kind.is_empty() {
        return None;
    }
    Some(view! {
        <div class="head">
            <span class="quiet kind">{kind.to_owned()}</span>
            <button class="link last" on:click=move |_| navigator.go(UrlState::clear_selection)>"Clear"</button>
        </div>
    })
}

fn link_list(navigator: Navigator, list: &LinkList) -> impl IntoView + use<> {
    let items = list.links.iter().map(|item| view! { <li>{link(navigator, item)}</li> });
    view! {
        <h3>{list.title.clone()}</h3>
        <ul>{items.collect_view()}</ul>
    }
}

fn stack(detail: &Detail) -> Option<impl IntoView + use<>> {
    if detail.stack.is_empty() {
        return None;
    }
    Some(view! {
        <h3>{detail.stack_title.clone()}</h3>
        {frames(&detail.stack)}
        {folded_stack(&detail.whole_stack)}
    })
}

fn folded_stack(lines: &[StackLine]) -> Option<impl IntoView + use<>> {
    if lines.is_empty() {
        return None;
    }
    let title = format!("The whole stack ({})", format_plural(lines.len() as u64, "frame"));
    Some(view! { <details><summary>{title}</summary> {frames(lines)}</details> })
}

fn frames(lines: &[StackLine]) -> impl IntoView + use<> {
    let items = lines.iter().map(|line| {
        view! { <li>{line.function.clone()} " " <span class="quiet">{line.location.clone()}</span></li> }
    });
    view! { <ul class="stack">{items.collect_view()}</ul> }
}
