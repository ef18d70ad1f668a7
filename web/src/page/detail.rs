//! The panel beside the graph: the chosen node's costs, shapes and aliases.

use highwater_core::view::{Detail, Item, Link, OutputDetail};
use leptos::prelude::*;

#[component]
pub(super) fn DetailPanel(detail: RwSignal<Option<Detail>>, on_link: Callback<Item>) -> impl IntoView {
    let link = move |Link { item, name, note }| {
        view! { <button class="link" on:click=move |_| on_link.run(item)>{name}</button> <span class="quiet">" " {note}</span> }
    };
    let output = move |output: OutputDetail| {
        let alias = output.alias.map(|alias| view! { <div class="alias">"Shares the memory of " {link(alias)}</div> });
        view! { <li>{output.tensor} <span class="quiet">" " {output.size}</span> {alias}</li> }
    };
    let list = move |(title, links): (String, Vec<Link>)| {
        view! { <h3>{title}</h3> <ul>{links.into_iter().map(|each| view! { <li>{link(each)}</li> }).collect_view()}</ul> }
    };
    let content = move |detail: Detail| {
        let has_outputs = !detail.outputs.is_empty();
        let outputs =
            view! { <h3>"Outputs"</h3> <ol start="0">{detail.outputs.into_iter().map(output).collect_view()}</ol> };
        view! {
            <h2>{detail.name}</h2>
            <dl>{detail.facts.into_iter().map(|(name, value)| view! { <dt>{name}</dt> <dd>{value}</dd> }).collect_view()}</dl>
            {has_outputs.then_some(outputs)}
            {detail.links.into_iter().map(list).collect_view()}
        }
    };
    view! { <aside aria-label="Details">{move || detail.get().map(content)}</aside> }
}
