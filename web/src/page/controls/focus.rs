//! Moves the keyboard's focus and the view's scroll position to where the user needs them next.

use crate::page::gestures::Arrow;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::{Element, HtmlElement, KeyboardEvent};

fn find(selector: &str) -> Option<Element> {
    document().query_selector(selector).ok().flatten()
}

fn focus(element: Element) {
    // An SVG element is no `HtmlElement`, but has the same method.
    let _ = element.unchecked_into::<HtmlElement>().focus();
}

pub(in crate::page) fn has_focus_within(selector: &str) -> bool {
    document().active_element().is_some_and(|element| matches!(element.closest(selector), Ok(Some(_))))
}

/// Drawing a picture again reuses or removes its elements, so the focus has to be put back afterwards.
pub(in crate::page) fn focus_after_drawing(selector: String) {
    request_animation_frame(move || {
        if let Some(element) = find(&selector) {
            focus(element);
        }
    });
}

/// The left and the right arrow move the focus to an element's siblings.
pub(in crate::page) fn move_focus_by_arrow(event: &KeyboardEvent) {
    let element: Element = event_target(event);
    let sibling = match Arrow::of(event) {
        Some(Arrow::Left) => element.previous_element_sibling(),
        Some(Arrow::Right) => element.next_element_sibling(),
        _ => None,
    };
    if let Some(sibling) = sibling {
        event.prevent_default();
        focus(sibling);
    }
}

pub(in crate::page) fn scroll_view_to_top() {
    if let Some(view) = find("main") {
        view.set_scroll_top(0);
    }
}

/// Scrolls the view around an element as little as it takes to show it. One that is too tall is shown from its top.
pub(in crate::page) fn scroll_into_sight(element: &Element) {
    let Ok(Some(view)) = element.closest("main") else { return };
    let inner = element.get_bounding_client_rect();
    let outer = view.get_bounding_client_rect();
    let distance = (inner.bottom() - outer.bottom()).max(0.0).min(inner.top() - outer.top());
    view.set_scroll_top(view.scroll_top() + distance.ceil() as i32);
}
