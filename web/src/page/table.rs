//! A table that can be sorted by any column and copied as CSV.

use super::controls::{copy_button, shorten, show_more_button};
use super::viewer::Viewer;
use highwater_core::units::format_count;
use highwater_core::view::{Cell, SortColumn, Table, TableRow, Target, Unit};
use leptos::prelude::*;

/// How many rows show until the user asks for more.
const INITIAL_ROWS: usize = 15;
const MAX_CELL_CHARACTERS: usize = 140;

/// Draws a table, or nothing if it has no rows.
pub(super) fn table(viewer: Viewer, table: &Table) -> impl IntoView + use<> {
    keyed_table(viewer, table, table.key())
}

/// The URL keeps the table's sort under `key`. A table whose title keeps changing needs a key of its own.
pub(super) fn keyed_table(viewer: Viewer, table: &Table, key: String) -> impl IntoView + use<> {
    if table.rows.is_empty() {
        return None;
    }
    let title = table.title.clone();
    let row_count = table.rows.len();
    let key = StoredValue::new(key);
    let sort = viewer.navigator.watch(move |state| state.sort_of(&key.read_value()));
    let set_sort = move |sort| viewer.navigator.go(|state| state.set_sort(&key.read_value(), sort));
    let headings = (0..table.headings.len()).map(|column| heading(table, column, sort, set_sort)).collect_view();

    let table = StoredValue::new(table.clone());
    let order = Memo::new(move |_| table.read_value().order(sort.get()));
    let shown = RwSignal::new(INITIAL_ROWS);
    let rows = move || {
        let table = table.read_value();
        order.read().iter().take(shown.get()).map(|index| row(viewer, &table.rows[*index])).collect_view()
    };
    Some(view! {
        <section class="sheet">
            <div class="head">
                <h2>{title.clone()}</h2>
                {copy_button("Copy as CSV", move || table.read_value().csv(&order.read_untracked()))}
            </div>
            <table aria-label=title>
                <thead><tr>{headings}</tr></thead>
                <tbody>{rows}</tbody>
            </table>
            {move || show_more_button(shown, row_count)}
        </section>
    })
}

/// The first click on a heading sorts numbers in descending order and text in ascending order. The next reverses that.
pub(super) fn heading<F: Fn(SortColumn) + 'static>(
    table: &Table,
    column: usize,
    sort: Memo<Option<SortColumn>>,
    set_sort: F,
) -> impl IntoView + use<F> {
    let is_numeric = table.is_numeric(column);
    let own_sort = move || sort.get().filter(|sort| sort.column == column);
    let aria_sort = move || own_sort().map(|sort| if sort.is_descending { "descending" } else { "ascending" });
    let on_click = move |_| {
        let is_descending = own_sort().map_or(is_numeric, |sort| !sort.is_descending);
        set_sort(SortColumn { column, is_descending });
    };
    view! {
        <th scope="col" class:number=is_numeric aria-sort=aria_sort>
            <button on:click=on_click>{table.headings[column].clone()}</button>
        </th>
    }
}

fn row(viewer: Viewer, row: &TableRow) -> impl IntoView + use<> {
    let selection = row.target.and_then(|target| target.selection);
    let is_selected = move || selection.is_some() && viewer.selection.get() == selection;
    let mut cells = Vec::with_capacity(row.cells.len());
    for (column, content) in row.cells.iter().enumerate() {
        // Only the row's name is a link.
        let target = if column == 0 { row.target } else { None };
        cells.push(cell(viewer, content, target));
    }
    view! { <tr class:picked=is_selected>{cells}</tr> }
}

fn cell(viewer: Viewer, cell: &Cell, target: Option<Target>) -> AnyView {
    let text = shorten(&cell.to_string(), MAX_CELL_CHARACTERS);
    match *cell {
        Cell::Empty => view! { <td></td> }.into_any(),
        Cell::Share(_) => {
            let bar_width = text.clone();
            view! { <td class="number share" style=("--share", bar_width)>{text}</td> }.into_any()
        }
        Cell::Amount(Unit::Bytes, bytes) => number_cell(text, Some(format!("{} bytes", format_count(bytes)))),
        Cell::Amount(..) => number_cell(text, None),
        Cell::Change(unit, old, new) => {
            number_cell(text, Some(format!("{} to {}", unit.format(old), unit.format(new))))
        }
        Cell::Text(_) | Cell::Short(..) => text_cell(viewer, text, cell.full_text().to_owned(), target),
    }
}

fn number_cell(text: String, tooltip: Option<String>) -> AnyView {
    view! { <td class="number" title=tooltip>{text}</td> }.into_any()
}

fn text_cell(viewer: Viewer, text: String, tooltip: String, target: Option<Target>) -> AnyView {
    let Some(target) = target else {
        return view! { <td class="text" title=tooltip>{text}</td> }.into_any();
    };
    let follow = move |_| viewer.navigator.follow(target);
    view! { <td class="text" title=tooltip><button class="link" on:click=follow>{text}</button></td> }.into_any()
}
