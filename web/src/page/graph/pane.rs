//! The state of the Cost graph tab, and how its viewport follows the selection.

use super::heat::{self, HeatScale};
use super::viewport::{SceneRect, Viewport};
use crate::page::geometry::Vec2;
use crate::page::gestures::{Gesture, GestureArea};
use crate::page::recording::LatestAnswer;
use crate::page::url_state::{HeatMetric, UrlState};
use crate::page::viewer::Viewer;
use crate::questions;
use highwater_core::view::{BoxTotals, GraphItem, Mark, Scene, SceneSize, Selection};
use leptos::prelude::*;

#[derive(Clone, Copy)]
pub(super) struct GraphPane {
    pub(super) viewer: Viewer,
    pub(super) area: GestureArea,
    pub(super) scene: LatestAnswer<Scene>,
    /// The totals of the whole graph.
    pub(super) totals: Memo<BoxTotals>,
    pub(super) viewport: RwSignal<Viewport>,
    pub(super) metric: Memo<HeatMetric>,
    pub(super) heat: Memo<HeatScale>,
    pub(super) mark: Memo<Option<Mark>>,
    pub(super) selected_node: Memo<Option<u32>>,
    /// The selected node, while only it and its neighbours are shown.
    pub(super) isolated_node: Memo<Option<u32>>,
    open_scopes: Memo<Vec<u32>>,
    pending_reveal: RwSignal<Option<PendingReveal>>,
}

/// A box to bring into sight as soon as a scene has it.
#[derive(Clone, Copy)]
struct PendingReveal {
    item: GraphItem,
    /// Where a scope's title was on the screen when it was clicked. It stays there while the scope opens or closes.
    title_on_screen: Option<Vec2>,
}

impl GraphPane {
    pub(super) fn new(viewer: Viewer) -> Self {
        let navigator = viewer.navigator;
        let selected_node = Memo::new(move |_| match viewer.focus.read().item {
            Some(GraphItem::Node(id)) => Some(id),
            _ => None,
        });
        let isolated_node =
            navigator.watch(move |state| if state.only_neighbours == Some(true) { selected_node.get() } else { None });
        let open_scopes = navigator.watch(UrlState::open_scopes);
        let scene = viewer
            .recording
            .query(move || Some(questions::scene(viewer.device.get(), open_scopes.get(), isolated_node.get())));
        let totals = Memo::new(move |_| scene.get().map(|scene| scene.totals).unwrap_or_default());
        let metric = navigator.watch(move |state| heat::choose_metric(state.heat_metric, &totals.get()));
        let pane = Self {
            viewer,
            area: GestureArea::new(),
            scene,
            totals,
            viewport: RwSignal::new(Viewport::INITIAL),
            metric,
            heat: Memo::new(move |_| HeatScale::of(metric.get(), scene.get().as_deref())),
            mark: navigator.watch(|state| state.mark),
            selected_node,
            isolated_node,
            open_scopes,
            pending_reveal: RwSignal::default(),
        };
        pane.reveal_each_selection();
        pane.move_viewport_for_each_scene();
        pane
    }

    /// Selects a box, as a click on it does. A scope also opens or closes.
    pub(super) fn activate(self, item: GraphItem) {
        self.viewer.navigator.go(|state| {
            state.selection = Some(Selection::Box(item));
            if let GraphItem::Scope(scope) = item {
                let viewport = self.viewport.get_untracked();
                let title_on_screen = self.rect_of(item).map(|rect| viewport.to_screen(rect.top_middle()));
                // Nobody is notified, because the viewport must not move until the new scene has come.
                *self.pending_reveal.write_untracked() = Some(PendingReveal { item, title_on_screen });
                let initial_scopes = self.scene.get_untracked().map(|scene| scene.initial_scopes.clone());
                state.toggle_scope(scope, &initial_scopes.unwrap_or_default());
            }
        });
    }

    pub(super) fn handle(self, gesture: Gesture) {
        match gesture {
            Gesture::Pan(distance) => self.viewport.write().pan(distance),
            Gesture::Zoom { factor, centre } => self.viewport.write().zoom(factor, centre),
            Gesture::Reset => self.viewport.set(Viewport::fitting(self.scene_rect(), self.area.size.get_untracked())),
            // Each box handles its own clicks.
            Gesture::Click(_) => {}
        }
    }

    /// Returns `None` if the current scene has no box for the item.
    fn rect_of(self, item: GraphItem) -> Option<SceneRect> {
        let scene = self.scene.get_untracked()?;
        let scene_box = scene.boxes.iter().find(|scene_box| scene_box.item == item)?;
        Some(SceneRect { corner: scene_box.corner.into(), size: scene_box.size.into() })
    }

    fn scene_rect(self) -> SceneRect {
        let size = self.scene.get_untracked().map_or(Vec2::ZERO, |scene| scene.size.into());
        SceneRect { corner: Vec2::ZERO, size }
    }

    /// Whenever something is selected, in whichever tab, opens the scopes around its box and asks to show that box.
    fn reveal_each_selection(self) {
        let focus = self.viewer.focus;
        let selected_item = Memo::new(move |_| focus.read().item);
        let ancestors = Memo::new(move |_| focus.read().ancestors.clone());
        Effect::new(move || {
            let Some(item) = selected_item.get() else { return };
            let ancestors = ancestors.get();
            if self.isolated_node.get().is_some() {
                return;
            }
            if ancestors.iter().any(|scope| !self.open_scopes.read_untracked().contains(scope)) {
                self.viewer.navigator.adjust(|state| state.set_open_scopes([state.open_scopes(), ancestors].concat()));
            }
            if self.pending_reveal.get_untracked().is_none_or(|pending| pending.item != item) {
                self.pending_reveal.set(Some(PendingReveal { item, title_on_screen: None }));
            }
        });
    }

    /// Moves the viewport whenever there is a new scene, or a new box to reveal.
    fn move_viewport_for_each_scene(self) {
        let is_measured = Memo::new(move |_| self.area.size.get().x > 0.0);
        // Each run of the effect returns the scene's size, and the next run is given it.
        Effect::new(move |previous_size: Option<Option<SceneSize>>| {
            let size = self.scene.get()?.size;
            if !is_measured.get() {
                return None;
            }
            let has_new_layout = previous_size.flatten() != Some(size);
            self.move_viewport(self.pending_reveal.get(), has_new_layout);
            Some(size)
        });
    }

    /// Reveals the pending box if the scene has it. Otherwise a new layout is shown from its top.
    fn move_viewport(self, pending: Option<PendingReveal>, has_new_layout: bool) {
        let screen = self.area.size.get_untracked();
        let mut viewport = self.viewport.write();
        if let Some(pending) = pending
            && self.isolated_node.get_untracked().is_none()
            && let Some(rect) = self.rect_of(pending.item)
        {
            if let Some(title_on_screen) = pending.title_on_screen {
                viewport.pin(rect.top_middle(), title_on_screen);
            } else if has_new_layout {
                let upper_middle = Vec2::new(screen.x / 2.0, screen.y / 3.0);
                viewport.pin(rect.top_middle(), upper_middle);
            }
            viewport.bring_into_sight(rect, screen);
            *self.pending_reveal.write_untracked() = None;
        } else if has_new_layout {
            *viewport = Viewport::readable(self.scene_rect(), screen);
        }
    }
}
