//! What the page shows is kept in the fragment of its URL, so that Back, reloading and links all work.

use super::controls::scroll_view_to_top;
use highwater_core::view::Grouping;
use highwater_core::view::{Axis, Mark, Scene, Selection, SortColumn, Tab, Target};
use leptos::{ev, prelude::*};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use wasm_bindgen::JsValue;

/// Browsers limit how often the URL may change, so a zoom is written to it only after a pause this long.
const URL_UPDATE_DELAY: Duration = Duration::from_millis(250);
/// A link to a span shows the span's own duration on either side of it, or this much if that is more.
const MIN_SPAN_MARGIN_NS: f64 = 1000.0;
/// How a list of open scopes spells those that are open at first, and no scopes at all.
const INITIAL_SCOPES: &str = "initial";
const NO_SCOPES: &str = "none";

/// The cost by which the boxes of the cost graph are coloured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum HeatMetric {
    Time,
    Memory,
    Peak,
    Flops,
    Efficiency,
}

/// A field that is `None` leaves the choice to the tab. People keep links, so the keys must not change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct UrlState {
    /// The position of the recording that is shown.
    pub(super) file: Option<usize>,
    /// Tells the recording apart from another that has taken its position since the link was made.
    #[serde(rename = "name")]
    pub(super) recording_name: Option<String>,
    /// A page that is about no single recording.
    pub(super) page: Option<super::Page>,
    /// The size at which each recording was made, for a prediction.
    pub(super) sizes: Option<String>,
    #[serde(rename = "view")]
    pub(super) tab: Option<Tab>,
    pub(super) device: Option<usize>,
    #[serde(rename = "by")]
    pub(super) grouping: Option<Grouping>,
    pub(super) axis: Option<Axis>,
    /// The left edge of the zoomed window, on `axis`.
    #[serde(rename = "from")]
    pub(super) zoom_from: Option<f64>,
    #[serde(rename = "to")]
    pub(super) zoom_to: Option<f64>,
    /// The chosen moment, as a count of events.
    #[serde(rename = "at")]
    pub(super) moment: Option<u64>,
    #[serde(rename = "pick")]
    pub(super) selection: Option<Selection>,
    /// The chosen cell of the flame graph.
    #[serde(rename = "call")]
    pub(super) flame_cell: Option<usize>,
    /// The positions of the lanes that the user has folded or unfolded, joined by dots.
    #[serde(rename = "lanes")]
    toggled_lanes: Option<String>,
    /// The tables that the user has sorted, joined by dots. Each is written as `KEY-COLUMN-up` or `KEY-COLUMN-down`.
    #[serde(rename = "sort")]
    sorted_tables: Option<String>,
    /// The ids of the cost graph's open scopes, joined by dots.
    #[serde(rename = "open")]
    open_scopes: Option<String>,
    #[serde(rename = "colour")]
    pub(super) heat_metric: Option<HeatMetric>,
    pub(super) mark: Option<Mark>,
    /// Whether the cost graph shows only the selected node and its neighbours.
    #[serde(rename = "neighbours")]
    pub(super) only_neighbours: Option<bool>,
    /// The allocator of the replay. `conf` holds its settings, and `capacity` the size of its device.
    pub(super) allocator: Option<String>,
    pub(super) conf: Option<String>,
    pub(super) capacity: Option<String>,
    /// The sizes of a model's dimensions, written as a query string.
    dims: Option<String>,
    /// The card whose ceilings the roofline has, as `--gpu` names it.
    #[serde(rename = "gpu")]
    pub(super) card: Option<String>,
    /// The position of the tuned problem that is shown.
    pub(super) problem: Option<usize>,
    /// The position of the other recording in the Compare tab.
    #[serde(rename = "against")]
    pub(super) compared_file: Option<usize>,
    /// Whether the Compare tab has old and new swapped.
    pub(super) swap: Option<bool>,
}

impl UrlState {
    /// A fragment that cannot be parsed gives the default state.
    fn from_location() -> Self {
        let fragment = window().location().hash().unwrap_or_default();
        serde_urlencoded::from_str(fragment.trim_start_matches('#')).unwrap_or_default()
    }

    fn to_fragment(&self) -> String {
        format!("#{}", serde_urlencoded::to_string(self).expect("the state has no nested fields"))
    }

    /// Shows another recording. Positions and selections would mean nothing there, so only the dimensions are kept.
    pub(super) fn switch_file(&mut self, file: usize, tab: Option<Tab>) {
        *self = Self { file: Some(file), tab, dims: self.dims.take(), ..Self::default() };
    }

    pub(super) fn clear_zoom(&mut self) {
        self.zoom_from = None;
        self.zoom_to = None;
    }

    pub(super) fn clear_selection(&mut self) {
        self.selection = None;
        self.only_neighbours = None;
    }

    /// The list may hold [`Scene::INITIAL_SCOPES`].
    pub(super) fn open_scopes(&self) -> Vec<u32> {
        let parse =
            |scope: &str| if scope == INITIAL_SCOPES { Some(Scene::INITIAL_SCOPES) } else { scope.parse().ok() };
        split_list(self.open_scopes.as_deref().or(Some(INITIAL_SCOPES))).filter_map(parse).collect()
    }

    pub(super) fn set_open_scopes(&mut self, mut scopes: Vec<u32>) {
        scopes.sort_unstable();
        scopes.dedup();
        let spell =
            |scope: u32| if scope == Scene::INITIAL_SCOPES { INITIAL_SCOPES.to_owned() } else { scope.to_string() };
        self.open_scopes = join_list(scopes.into_iter().map(spell)).or(Some(NO_SCOPES.to_owned()));
    }

    /// `initial_scopes` are those that are open at first.
    pub(super) fn toggle_scope(&mut self, scope: u32, initial_scopes: &[u32]) {
        let mut scopes = self.open_scopes();
        if scopes.contains(&Scene::INITIAL_SCOPES) {
            scopes.retain(|other| *other != Scene::INITIAL_SCOPES);
            scopes.extend(initial_scopes);
        }
        toggle(&mut scopes, scope);
        self.set_open_scopes(scopes);
    }

    pub(super) fn toggled_lanes(&self) -> Vec<usize> {
        split_list(self.toggled_lanes.as_deref()).filter_map(|lane| lane.parse().ok()).collect()
    }

    pub(super) fn toggle_lane(&mut self, lane: usize) {
        let mut lanes = self.toggled_lanes();
        toggle(&mut lanes, lane);
        self.toggled_lanes = join_list(lanes.iter().map(usize::to_string));
    }

    pub(super) fn sort_of(&self, table_key: &str) -> Option<SortColumn> {
        let prefix = format!("{table_key}-");
        let sort = split_list(self.sorted_tables.as_deref()).find_map(|entry| entry.strip_prefix(&prefix))?;
        let (column, direction) = sort.split_once('-')?;
        Some(SortColumn { column: column.parse().ok()?, is_descending: direction == "down" })
    }

    pub(super) fn set_sort(&mut self, table_key: &str, sort: SortColumn) {
        let prefix = format!("{table_key}-");
        let others = split_list(self.sorted_tables.as_deref()).filter(|entry| !entry.starts_with(&prefix));
        let direction = if sort.is_descending { "down" } else { "up" };
        let own = format!("{prefix}{}-{direction}", sort.column);
        self.sorted_tables = join_list(others.map(str::to_owned).chain([own]));
    }

    pub(super) fn dims(&self) -> BTreeMap<String, u32> {
        let Some(text) = &self.dims else { return BTreeMap::new() };
        serde_urlencoded::from_str(text).unwrap_or_default()
    }

    pub(super) fn set_dims(&mut self, dims: &BTreeMap<String, u32>) {
        self.dims = serde_urlencoded::to_string(dims).ok().filter(|text| !text.is_empty());
        // With other sizes the model has other blocks and events.
        self.clear_zoom();
        self.moment = None;
        self.selection = None;
        self.flame_cell = None;
    }

    /// A flame cell's id holds only for one device, one moment and one set of blocks.
    fn forget_stale_cell(&mut self, before: &Self) {
        let single_holder = |state: &Self| state.grouping.filter(|grouping| matches!(grouping, Grouping::Only(_)));
        if self.device != before.device || self.moment != before.moment || single_holder(self) != single_holder(before)
        {
            self.flame_cell = None;
        }
    }

    fn follow(&mut self, target: Target) {
        // The zoom of the tab that is left might hide the moment that the link leads to.
        if target.moment.is_some() && target.tab != self.tab {
            self.clear_zoom();
        }
        if let Some([start_ns, end_ns]) = target.around_ns {
            self.zoom_around(start_ns as f64, end_ns as f64);
        }
        self.tab = target.tab.or(self.tab);
        self.selection = target.selection.or(self.selection);
        self.device = target.device.or(self.device);
        self.moment = target.moment.or(self.moment);
        // A link that leads to a moment is about all that is live then, unless it names a holder itself.
        let kept_grouping = if target.moment.is_some() { self.grouping.map(Grouping::widened) } else { self.grouping };
        self.grouping = target.by.or(kept_grouping);
        self.mark = target.mark.or(self.mark);
        self.problem = target.problem.or(self.problem);
    }

    fn zoom_around(&mut self, start_ns: f64, end_ns: f64) {
        let margin_ns = (end_ns - start_ns).max(MIN_SPAN_MARGIN_NS);
        self.axis = Some(Axis::Time);
        self.zoom_from = Some(start_ns - margin_ns);
        self.zoom_to = Some(end_ns + margin_ns);
    }
}

fn split_list(text: Option<&str>) -> impl Iterator<Item = &str> {
    text.unwrap_or_default().split('.').filter(|item| !item.is_empty())
}

fn join_list(items: impl IntoIterator<Item = String>) -> Option<String> {
    let items: Vec<String> = items.into_iter().collect();
    if items.is_empty() { None } else { Some(items.join(".")) }
}

fn toggle<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if items.contains(&item) {
        items.retain(|other| *other != item);
    } else {
        items.push(item);
    }
}

/// Holds the [`UrlState`], and keeps it in step with the browser's history.
#[derive(Clone, Copy)]
pub(super) struct Navigator {
    state: RwSignal<UrlState>,
    /// The timer that will write the latest [`Navigator::adjust`] to the URL.
    pending_update: StoredValue<Option<TimeoutHandle>>,
}

impl Navigator {
    pub(super) fn new() -> Self {
        let navigator =
            Self { state: RwSignal::new(UrlState::from_location()), pending_update: StoredValue::new(None) };
        window_event_listener(ev::popstate, move |_| {
            navigator.cancel_pending_update();
            navigator.state.set(UrlState::from_location());
        });
        navigator
    }

    /// Derives a value from the state. Its readers are notified only when that value changes.
    pub(super) fn watch<T: PartialEq + Send + Sync + 'static>(
        self,
        derive: impl Fn(&UrlState) -> T + Send + Sync + 'static,
    ) -> Memo<T> {
        Memo::new(move |_| derive(&self.state.read()))
    }

    /// Changes the state in a new entry of the history, which Back undoes.
    pub(super) fn go(self, change: impl FnOnce(&mut UrlState)) {
        self.flush_pending_update();
        let mut state = self.state.get_untracked();
        change(&mut state);
        state.forget_stale_cell(&self.state.read_untracked());
        if state == *self.state.read_untracked() {
            return;
        }
        // The page goes on working if the browser refuses to change the URL.
        if let Ok(history) = window().history() {
            let _ = history.push_state_with_url(&JsValue::NULL, "", Some(&state.to_fragment()));
        }
        self.state.set(state);
    }

    pub(super) fn follow(self, target: Target) {
        self.go(|state| state.follow(target));
        // The charts are at the top of their views, and the link may be far below them.
        if target.around_ns.is_some() || target.by.is_some() {
            scroll_view_to_top();
        }
    }

    /// Changes the state within the current entry of the history, as a zoom does.
    pub(super) fn adjust(self, change: impl FnOnce(&mut UrlState)) {
        self.state.update(|state| {
            let before = state.clone();
            change(state);
            state.forget_stale_cell(&before);
        });
        self.cancel_pending_update();
        let timer = set_timeout_with_handle(move || self.flush_pending_update(), URL_UPDATE_DELAY);
        self.pending_update.set_value(timer.ok());
    }

    fn cancel_pending_update(self) {
        if let Some(timer) = self.pending_update.write_value().take() {
            timer.clear();
        }
    }

    fn flush_pending_update(self) {
        if self.pending_update.read_value().is_none() {
            return;
        }
        self.cancel_pending_update();
        let fragment = self.state.read_untracked().to_fragment();
        if let Ok(history) = window().history() {
            let _ = history.replace_state_with_url(&JsValue::NULL, "", Some(&fragment));
        }
    }
}
