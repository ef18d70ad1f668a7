//! What every picture along the shared axis has: its zoom, its scales and its curves.

use super::controls::switch;
use super::place::Navigator;
use super::surface::{Gesture, Surface};
use highwater_core::units::format_bytes;
use highwater_core::view::{Axis, Window};
use leptos::prelude::*;
use std::fmt::Write as _;

/// Room for the labels.
pub(super) const LEFT: f64 = 72.0;
const RIGHT: f64 = 18.0;
pub(super) const TOP: f64 = 22.0;
const BOTTOM: f64 = 24.0;
const PIXELS_PER_TICK: usize = 110;

#[derive(Clone, Copy)]
pub(super) struct Zoom {
    navigator: Navigator,
    whole: Memo<Window>,
    pub(super) window: Memo<Window>,
    pub(super) surface: Surface,
    /// The number of columns, once it is known.
    pub(super) width: Memo<Option<usize>>,
}

impl Zoom {
    pub(super) fn new(navigator: Navigator, whole: Memo<Window>) -> Self {
        let window = navigator.watch(move |place| match (whole.get(), place.from.zip(place.to)) {
            (whole, Some((from, to))) if place.axis == Some(whole.axis) => whole.part(from, to),
            (whole, _) => whole,
        });
        let surface = Surface::new();
        let width =
            Memo::new(move |_| Some((surface.size.get()[0] - LEFT - RIGHT) as usize).filter(|width| *width > 0));
        Self { navigator, whole, window, surface, width }
    }

    pub(super) fn act(self, gesture: Gesture) {
        let (whole, window) = (self.whole.get_untracked(), self.window.get_untracked());
        let width = self.width.get_untracked().unwrap_or(1) as f64;
        let window = match gesture {
            Gesture::Pan([by, _]) => window.panned(-by / width, whole),
            Gesture::Zoom(factor, [x, _]) => window.zoomed(factor, ((x - LEFT) / width).clamp(0.0, 1.0), whole),
            Gesture::Reset => whole,
            Gesture::Click(_) => return,
        };
        let ends = (window != whole).then_some((window.from, window.to)).unzip();
        self.navigator.adjust(|place| (place.axis, (place.from, place.to)) = (Some(window.axis), ends));
    }

    pub(super) fn hint(self) -> impl IntoView {
        move || match self.window.get() == self.whole.get() {
            true => {
                view! { <span class="quiet hint last">"Scroll or W, S to zoom; drag or A, D to move"</span> }.into_any()
            }
            false => {
                view! { <button class="last" on:click=move |_| self.act(Gesture::Reset)>"Zoom out fully"</button> }
                    .into_any()
            }
        }
    }

    pub(super) fn axis_switch(self) -> impl IntoView {
        let choose =
            move |axis| self.navigator.go(|place| (place.axis, place.from, place.to) = (Some(axis), None, None));
        let axis = Signal::derive(move || self.whole.get().axis);
        switch("Axis", vec![(Axis::Time, "By time"), (Axis::Events, "By event")], axis, choose)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) window: Window,
    pub(super) width: usize,
    pub(super) height: f64,
    pub(super) top_bytes: u64,
}

impl Frame {
    pub(super) fn outer_height(height: f64) -> f64 {
        TOP + height + BOTTOM
    }

    pub(super) fn floor(self) -> f64 {
        TOP + self.height
    }

    pub(super) fn right(self) -> f64 {
        LEFT + self.width as f64
    }

    pub(super) fn x(self, position: f64) -> f64 {
        LEFT + self.window.share(position).clamp(0.0, 1.0) * self.width as f64
    }

    pub(super) fn y(self, bytes: u64) -> f64 {
        (self.floor() - self.height * bytes as f64 / self.top_bytes.max(1) as f64).round()
    }

    /// Keeps a label that is centred on `x` inside the picture.
    pub(super) fn anchor(self, x: f64) -> &'static str {
        match x {
            x if x < LEFT + 30.0 => "start",
            x if x > self.right() - 45.0 => "end",
            _ => "middle",
        }
    }

    /// A step for each column, in whole pixels, which are quick both to write and to draw.
    pub(super) fn line(self, values: impl Iterator<Item = u64>) -> String {
        let (mut path, mut last, mut end) = (String::new(), None, LEFT as i32);
        for y in values.map(|bytes| self.y(bytes) as i32) {
            let _ = match last.replace(y) {
                None => write!(path, "M{end} {y}"),
                Some(before) if before != y => write!(path, "H{end}V{y}"),
                _ => Ok(()),
            };
            end += 1;
        }
        if last.is_some() { format!("{path}H{end}") } else { path }
    }

    pub(super) fn area(self, values: impl Iterator<Item = u64>) -> String {
        Some(self.line(values))
            .filter(|line| !line.is_empty())
            .map(|line| format!("{line}V{}H{LEFT}z", self.floor()))
            .unwrap_or_default()
    }

    pub(super) fn grid(self) -> impl IntoView {
        let level = |bytes: u64| {
            view! {
                <line class="grid" x1=LEFT x2=self.right() y1=self.y(bytes) + 0.5 y2=self.y(bytes) + 0.5 />
                <text x=LEFT - 8.0 y=self.y(bytes) + 4.0 text-anchor="end">{format_bytes(bytes)}</text>
            }
        };
        let step = (self.top_bytes / (self.height as u64 / 32).max(2) + 1).next_power_of_two();
        ((0..=self.top_bytes / step).map(|index| level(index * step)).collect_view(), self.ticks())
    }

    pub(super) fn ticks(self) -> impl IntoView {
        let tick = |(share, label): (f64, String)| {
            let x = LEFT + (share * self.width as f64).round() + 0.5;
            view! {
                <line class="tick" x1=x x2=x y1=self.floor() y2=self.floor() + 5.0 />
                <text x=x y=self.floor() + 18.0 text-anchor=self.anchor(x)>{label}</text>
            }
        };
        let unit = (self.window.axis == Axis::Events)
            .then(|| view! { <text x=LEFT - 16.0 y=self.floor() + 18.0 text-anchor="end">"events"</text> });
        (self.window.ticks(self.width / PIXELS_PER_TICK).into_iter().map(tick).collect_view(), unit)
    }
}

pub(super) fn swatch(class: impl Into<String>, label: impl Into<String>) -> impl IntoView {
    let label = label.into();
    view! { <span class="key" title=label.clone()><i class=class.into()></i> <span>{label.clone()}</span></span> }
}
