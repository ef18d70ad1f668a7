//! The field that finds modules by their name, and nodes by their name or their op.

use crate::page::controls::has_focus_within;
use crate::page::viewer::Viewer;
use crate::questions;
use highwater_core::units::format_plural;
use highwater_core::view::{Link, SearchResults, Target};
use leptos::{ev, html, prelude::*};

#[derive(Clone, Copy)]
struct SearchBox {
    viewer: Viewer,
    field: NodeRef<html::Input>,
    text: RwSignal<String>,
}

/// Enter goes to the best match, Tab goes through the others, and Escape clears the field.
pub(super) fn search_box(viewer: Viewer) -> impl IntoView {
    let text = RwSignal::new(String::new());
    let search = SearchBox { viewer, field: NodeRef::new(), text };
    let results = viewer.recording.query(move || {
        let text = text.get();
        if text.trim().is_empty() { None } else { Some(questions::search(viewer.device.get(), text)) }
    });

    // Enter may come before the answer to what has just been typed, and then it waits for that answer.
    let wants_best = RwSignal::new(false);
    Effect::new(move || {
        if wants_best.get()
            && let Some(results) = results.get()
            && results.text == text.get_untracked()
        {
            wants_best.set(false);
            if let Some(target) = results.best {
                search.choose(target);
            }
        }
    });
    let close_on_escape = move |event: ev::KeyboardEvent| {
        if event.key() == "Escape" {
            search.close();
        }
    };
    view! {
        <div class="search" on:keydown=close_on_escape>
            <input
                type="search"
                aria-label="Find a node or module"
                placeholder="Module or op"
                node_ref=search.field
                bind:value=text
                on:keydown=move |event| wants_best.set(event.key() == "Enter" && !text.read().trim().is_empty())
            />
            {move || results.get().map(|results| search.result_list(&results))}
        </div>
    }
}

impl SearchBox {
    /// A keyboard's focus would be lost with the list. After a click it is left alone, so that keys move the graph.
    fn close(self) {
        self.text.set(String::new());
        if has_focus_within(".results :focus-visible")
            && let Some(field) = self.field.get_untracked()
        {
            let _ = field.focus();
        }
    }

    fn choose(self, target: Target) {
        self.viewer.navigator.follow(target);
        self.close();
    }

    fn result_list(self, results: &SearchResults) -> impl IntoView + use<> {
        let has_modules = results.module_count > 0;
        let modules =
            if has_modules { Some(self.group("module", results.module_count, &results.modules)) } else { None };
        view! {
            <ul class="results" aria-label="Matches">{modules} {self.group("node", results.count, &results.links)}</ul>
        }
    }

    fn group(self, noun: &str, count: usize, links: &[Link]) -> impl IntoView + use<> {
        let order = if count > 1 { ", the costliest first" } else { "" };
        view! {
            <li class="quiet">{format_plural(count as u64, noun)} {order}</li>
            {links.iter().map(|link| self.result(link)).collect_view()}
        }
    }

    /// The last part of a name has a line of its own, beside the cost. The scopes around it follow in full.
    fn result(self, link: &Link) -> impl IntoView + use<> {
        let target = link.target;
        let (scopes, name) = link.label.rsplit_once('/').unwrap_or(("", &link.label));
        view! {
            <li>
                <button on:click=move |_| self.choose(target)>
                    <span class="name">{name.to_owned()}</span>
                    <span class="cost">{link.note.clone()}</span>
                    <span class="quiet">{scopes.to_owned()}</span>
                </button>
            </li>
        }
    }
}
