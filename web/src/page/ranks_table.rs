//! A job's ranks as a table. Its rows lead to other recordings, and its bars show the spread.

use super::controls::copy_button;
use super::open_recordings::OpenRecordings;
use super::recording::RecordingHandle;
use super::table::heading;
use super::url_names::show_in;
use highwater_core::view::job::{JobSummary, RankLink};
use highwater_core::view::{Cell, Table};
use leptos::prelude::*;

/// The URL keeps the table's sort under this key.
const SORT_KEY: &str = "ranks";

/// The links of a [`JobSummary`] are positions in `members`.
pub(super) fn ranks_table(
    recordings: OpenRecordings,
    members: &[RecordingHandle],
    summary: &JobSummary,
) -> impl IntoView + use<> {
    let sort = recordings.navigator.watch(|state| state.sort_of(SORT_KEY));
    let set_sort = move |sort| recordings.navigator.go(|state| state.set_sort(SORT_KEY, sort));
    let columns = 0..summary.table.headings.len();
    let headings = columns.clone().map(|column| heading(&summary.table, column, sort, set_sort)).collect_view();
    let largest: Vec<f64> = columns.map(|column| largest_in(&summary.table, column)).collect();

    let members = members.to_vec();
    let summary = StoredValue::new(summary.clone());
    let order = Memo::new(move |_| summary.read_value().table.order(sort.get()));
    let rows = move || {
        let summary = summary.read_value();
        let mut rows = Vec::new();
        for position in order.get() {
            let links = summary.row_links[position].iter().map(|link| rank_button(recordings, &members, link));
            // The links stand for the first cell, which is the rank's number.
            let cells = summary.table.rows[position].cells.iter().zip(&largest).skip(1);
            let cells = cells.map(|(content, largest)| cell(content, *largest));
            rows.push(view! { <tr><td class="number">{links.collect_view()}</td> {cells.collect_view()}</tr> });
        }
        rows
    };
    view! {
        <section class="sheet">
            <div class="head">
                <h2>"Ranks"</h2>
                {copy_button("Copy as CSV", move || summary.read_value().table.csv(&order.read_untracked()))}
            </div>
            <table aria-label="Ranks">
                <thead><tr>{headings}</tr></thead>
                <tbody>{rows}</tbody>
            </table>
        </section>
    }
}

pub(super) fn rank_button(
    recordings: OpenRecordings,
    members: &[RecordingHandle],
    link: &RankLink,
) -> impl IntoView + use<> {
    let recording = members[link.recording];
    let open = move |_| recordings.navigator.go(|state| show_in(state, recording, None));
    view! { <button class="link" title=untrack(|| recording.name()) on:click=open>{link.label.clone()}</button> }
}

fn largest_in(table: &Table, column: usize) -> f64 {
    table.rows.iter().filter_map(|row| row.cells[column].number()).fold(1.0, f64::max)
}

fn cell(cell: &Cell, largest: f64) -> AnyView {
    let text = cell.to_string();
    let Some(number) = cell.number() else {
        return view! { <td class="failed">{text}</td> }.into_any();
    };
    let bar_width = format!("{:.1}%", 100.0 * number / largest);
    view! { <td class="number share" style=("--share", bar_width)>{text}</td> }.into_any()
}
