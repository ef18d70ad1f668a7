//! A scrolling list that has elements only for the rows in sight, so that its cost does not grow with its length.

use crate::page::geometry::Vec2;
use crate::page::gestures::observe_size;
use leptos::{html, prelude::*};
use std::ops::Range;

/// This many rows above and below those in sight are drawn too, so that scrolling and the Tab key find them ready.
const SPARE_ROWS: usize = 6;

#[derive(Clone, Copy)]
pub(in crate::page) struct LongList {
    pub(in crate::page) element: NodeRef<html::Div>,
    /// In pixels. All rows are equally high.
    row_height: usize,
    length: Memo<usize>,
    size: Memo<Vec2>,
    scroll_top: RwSignal<usize>,
}

impl LongList {
    pub(in crate::page) fn new(row_height: usize, length: Memo<usize>) -> Self {
        let element = NodeRef::new();
        Self { element, row_height, length, size: observe_size(element), scroll_top: RwSignal::new(0) }
    }

    fn drawn_rows(self) -> Range<usize> {
        let first_in_sight = self.scroll_top.get() / self.row_height;
        let rows_in_sight = self.size.get().y as usize / self.row_height;
        let end = (first_in_sight + rows_in_sight + SPARE_ROWS).min(self.length.get());
        first_in_sight.saturating_sub(SPARE_ROWS)..end
    }

    /// `draw_row` is given a row's position, and is called again whenever a signal that it reads changes.
    pub(in crate::page) fn view<V: IntoView + 'static>(
        self,
        draw_row: impl Fn(usize) -> V + Copy + Send + Sync + 'static,
    ) -> impl IntoView {
        let pixels = move |rows: usize| format!("{}px", rows * self.row_height);
        let drawn_rows = Memo::new(move |_| self.drawn_rows());
        let row = move |index: usize| {
            view! { <div class="row" style:top=pixels(index) style:height=pixels(1)>{move || draw_row(index)}</div> }
        };
        view! {
            <div class="long-list" node_ref=self.element on:scroll=move |_| self.read_scroll_top()>
                <div style:height=move || pixels(self.length.get())>
                    <For each=move || drawn_rows.get() key=|index| *index children=row />
                </div>
            </div>
        }
    }

    fn read_scroll_top(self) {
        // A scroll event may come while the list is being removed.
        if let Some(element) = self.element.try_get_untracked().flatten() {
            self.scroll_top.set(element.scroll_top().max(0) as usize);
        }
    }

    /// Whenever `row` changes to one that is out of sight, scrolls it to the middle.
    pub(in crate::page) fn keep_in_sight(self, row: Memo<Option<usize>>) {
        // The list has no height until its rows have come.
        let height = Memo::new(move |_| self.size.get().y as usize);
        Effect::new(move || {
            let (Some(row), Some(element), height @ 1..) = (row.get(), self.element.get(), height.get()) else {
                return;
            };
            let top = row * self.row_height;
            let scroll_top = element.scroll_top().max(0) as usize;
            if top < scroll_top || top + self.row_height > scroll_top + height {
                element.set_scroll_top((top + self.row_height / 2).saturating_sub(height / 2) as i32);
                self.read_scroll_top();
            }
        });
    }
}
