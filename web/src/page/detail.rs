//! The panel that describes the picked thing, beside whichever view.

use super::controls::{facts, link};
use super::viewer::Viewer;
use highwater_core::view::{Detail, Link};
use leptos::prelude::*;
use std::sync::Arc;

pub(super) fn panel(viewer: Viewer) -> impl IntoView {
    let navigator = viewer.navigator;
    let list = move |(title, links): &(String, Vec<Link>)| {
        view! { <h3>{title.clone()}</h3> <ul>{links.iter().map(|each| view! { <li>{link(navigator, each)}</li> }).collect_view()}</ul> }
    };
    let frame =
        |(function, place): (String, String)| view! { <li>{function} " " <span class="quiet">{place}</span></li> };
    let content = move |detail: Arc<Detail>| {
        let clear = move |_| navigator.go(|place| (place.pick, place.neighbours) = (None, None));
        let head = view! {
            <div class="head">
                <span class="quiet kind">{detail.kind.clone()}</span>
                <button class="link last" on:click=clear>"Clear"</button>
            </div>
        };
        let stack = view! { <h3>"Stack, innermost first"</h3> <ul class="stack">{detail.stack.iter().cloned().map(frame).collect_view()}</ul> };
        view! {
            {(!detail.kind.is_empty()).then_some(head)}
            <h2>{detail.name.clone()}</h2>
            {facts(&detail.facts)}
            {detail.lists.iter().map(list).collect_view()}
            {(!detail.stack.is_empty()).then_some(stack)}
        }
    };
    view! { <aside aria-label="Details">{move || viewer.detail.get().map(content)}</aside> }
}
