//! An area of the page that turns the wheel, drags, clicks and keys into gestures that pan and zoom.

use super::geometry::Vec2;
use leptos::{ev, html, prelude::*};
use wasm_bindgen::prelude::*;
use web_sys::{Element, KeyboardEvent, MouseEvent, PointerEvent, ResizeObserver, WheelEvent};

/// The value of an event's `buttons` while only the primary button is down.
pub(super) const PRIMARY_BUTTON: u16 = 1;
/// A pointer that moves by more pixels than this is dragging, not clicking.
const DRAG_THRESHOLD: f64 = 4.0;
const KEY_PAN_PIXELS: f64 = 80.0;
const KEY_ZOOM_FACTOR: f64 = 1.4;
/// Some browsers report the wheel in lines instead of pixels.
const WHEEL_PIXELS_PER_LINE: f64 = 30.0;
/// Scrolling this far zooms by a factor of e.
const WHEEL_PIXELS_PER_ZOOM: f64 = 400.0;
/// How far above the pointer a tooltip begins.
const TOOLTIP_RISE: f64 = 40.0;

/// Positions are in pixels from the area's top left corner.
#[derive(Clone, Copy)]
pub(super) enum Gesture {
    /// Moves the picture by this distance.
    Pan(Vec2),
    /// Zooms in, and keeps what is at `centre` where it is.
    Zoom {
        factor: f64,
        centre: Vec2,
    },
    Click(Vec2),
    Reset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrow {
    Left,
    Right,
    Up,
    Down,
}

impl Arrow {
    /// Returns `None` for any other key, and for an arrow that is part of one of the browser's shortcuts.
    pub(super) fn of(event: &KeyboardEvent) -> Option<Self> {
        if is_shortcut(event) {
            return None;
        }
        match event.key().as_str() {
            "ArrowLeft" => Some(Self::Left),
            "ArrowRight" => Some(Self::Right),
            "ArrowUp" => Some(Self::Up),
            "ArrowDown" => Some(Self::Down),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyBindings {
    /// A and D pan, and W and S zoom, as in other profilers.
    Timeline,
    /// W, A, S and D pan, and Q and E zoom.
    Map,
}

#[derive(Clone, Copy)]
pub(super) struct GestureArea {
    pub(super) element: NodeRef<html::Div>,
    /// The size is zero until the element has been measured.
    pub(super) size: Memo<Vec2>,
    /// Where the pointer is, while it is over the area.
    pub(super) pointer: RwSignal<Option<Vec2>>,
    press: StoredValue<Option<PointerPress>>,
}

/// The latest press of a button in the area.
#[derive(Clone, Copy)]
struct PointerPress {
    /// Where the button went down, or where the drag last was.
    position: Vec2,
    is_drag: bool,
}

impl GestureArea {
    pub(super) fn new() -> Self {
        let element = NodeRef::new();
        Self { element, size: observe_size(element), pointer: RwSignal::default(), press: StoredValue::new(None) }
    }

    /// Wraps `content` in the area's element, and calls `handle` with each gesture.
    pub(super) fn view(
        self,
        label: &'static str,
        bindings: KeyBindings,
        handle: impl Fn(Gesture) + Copy + 'static,
        content: impl IntoView,
    ) -> impl IntoView {
        let key_listener = window_event_listener(ev::keydown, move |event| {
            if let Some(gesture) = self.key_gesture(&event, bindings) {
                event.prevent_default();
                handle(gesture);
            }
        });
        on_cleanup(move || key_listener.remove());
        let on_wheel = move |event: WheelEvent| {
            event.prevent_default();
            handle(self.wheel_gesture(&event));
        };
        view! {
            <div
                class="surface"
                role="group"
                aria-label=label
                tabindex="0"
                node_ref=self.element
                on:pointerdown=move |event| self.on_pointer_down(&event)
                on:pointermove=move |event| self.on_pointer_move(&event, handle)
                on:pointerleave=move |_| self.on_pointer_leave()
                on:click=move |event| self.on_click(&event, handle)
                on:wheel=on_wheel
            >
                {content}
            </div>
        }
    }

    /// A note that follows the pointer, on whichever side has room. `content` is given the pointer's position.
    pub(super) fn tooltip<V: IntoView + 'static>(
        self,
        content: impl Fn(Vec2) -> Option<V> + Send + 'static,
    ) -> impl IntoView {
        move || {
            let pointer = self.pointer.get()?;
            let is_flipped = pointer.x > self.size.get().x / 2.0;
            let left = format!("{}px", pointer.x);
            let top = format!("{}px", (pointer.y - TOOLTIP_RISE).max(0.0));
            let content = content(pointer)?;
            Some(view! { <div class="tooltip" class:flipped=is_flipped style:left=left style:top=top>{content}</div> })
        }
    }

    fn position_of(self, event: &MouseEvent) -> Vec2 {
        let Some(element) = self.element.get_untracked() else { return Vec2::ZERO };
        let bounds = element.get_bounding_client_rect();
        Vec2::from_pixels(event.client_x(), event.client_y()) - Vec2::new(bounds.left(), bounds.top())
    }

    fn on_pointer_down(self, event: &PointerEvent) {
        self.press.set_value(Some(PointerPress { position: self.position_of(event), is_drag: false }));
    }

    fn on_pointer_move(self, event: &PointerEvent, handle: impl Fn(Gesture)) {
        let position = self.position_of(event);
        self.pointer.set(Some(position));
        if event.buttons() != PRIMARY_BUTTON {
            return;
        }
        let Some(press) = self.press.get_value() else { return };
        let distance = position - press.position;
        if press.is_drag || distance.length() > DRAG_THRESHOLD {
            // With the pointer captured, the end of the drag does not click on whatever lies under it.
            if let Some(element) = self.element.get_untracked() {
                let _ = element.set_pointer_capture(event.pointer_id());
            }
            self.press.set_value(Some(PointerPress { position, is_drag: true }));
            handle(Gesture::Pan(distance));
        }
    }

    fn on_pointer_leave(self) {
        // This event may come while the area is being removed.
        self.pointer.try_set(None);
    }

    fn on_click(self, event: &MouseEvent, handle: impl Fn(Gesture)) {
        // A handler inside the area may have removed the area before the click gets here.
        let press = self.press.try_update_value(Option::take).flatten();
        if press.is_some_and(|press| !press.is_drag) {
            handle(Gesture::Click(self.position_of(event)));
        }
    }

    /// Scrolling sideways pans, and scrolling up or down zooms.
    fn wheel_gesture(self, event: &WheelEvent) -> Gesture {
        let mut delta = Vec2::new(event.delta_x(), event.delta_y());
        if event.delta_mode() != WheelEvent::DOM_DELTA_PIXEL {
            delta = delta * WHEEL_PIXELS_PER_LINE;
        }
        if delta.x.abs() > delta.y.abs() {
            Gesture::Pan(Vec2::new(-delta.x, 0.0))
        } else {
            Gesture::Zoom { factor: (-delta.y / WHEEL_PIXELS_PER_ZOOM).exp(), centre: self.position_of(event) }
        }
    }

    fn key_gesture(self, event: &KeyboardEvent, bindings: KeyBindings) -> Option<Gesture> {
        if has_other_meaning(event) {
            return None;
        }
        let is_map = bindings == KeyBindings::Map;
        let centre = self.pointer.get_untracked().unwrap_or(self.size.get_untracked() / 2.0);
        let gesture = match event.code().as_str() {
            "KeyA" | "ArrowLeft" => Gesture::Pan(Vec2::new(KEY_PAN_PIXELS, 0.0)),
            "KeyD" | "ArrowRight" => Gesture::Pan(Vec2::new(-KEY_PAN_PIXELS, 0.0)),
            "KeyW" | "ArrowUp" if is_map => Gesture::Pan(Vec2::new(0.0, KEY_PAN_PIXELS)),
            "KeyS" | "ArrowDown" if is_map => Gesture::Pan(Vec2::new(0.0, -KEY_PAN_PIXELS)),
            "KeyW" | "KeyE" | "Equal" | "NumpadAdd" => Gesture::Zoom { factor: KEY_ZOOM_FACTOR, centre },
            "KeyS" | "KeyQ" | "Minus" | "NumpadSubtract" => Gesture::Zoom { factor: 1.0 / KEY_ZOOM_FACTOR, centre },
            "Digit0" => Gesture::Reset,
            _ => return None,
        };
        Some(gesture)
    }
}

/// Whether a key is part of a shortcut, is typed into a field, or is an arrow that scrolls the page or, with Shift,
/// moves the selection.
fn has_other_meaning(event: &KeyboardEvent) -> bool {
    let is_typed = is_target_within(event, "input:not([type=range]), select");
    let is_other_arrow =
        event.code().starts_with("Arrow") && (event.shift_key() || !is_target_within(event, ".surface"));
    is_shortcut(event) || is_typed || is_other_arrow
}

fn is_shortcut(event: &KeyboardEvent) -> bool {
    event.ctrl_key() || event.meta_key() || event.alt_key()
}

fn is_target_within(event: &KeyboardEvent, selector: &str) -> bool {
    let Some(target) = event.target() else { return false };
    let Ok(element) = target.dyn_into::<Element>() else { return false };
    matches!(element.closest(selector), Ok(Some(_)))
}

/// Follows the size of an element, from when it is mounted until the current view is removed.
pub(super) fn observe_size(element: NodeRef<html::Div>) -> Memo<Vec2> {
    let size = RwSignal::new(Vec2::ZERO);
    let observer = StoredValue::new_local(None::<SizeObserver>);
    Effect::new(move || {
        if let Some(element) = element.get() {
            observer.set_value(Some(SizeObserver::start(element.into(), size)));
        }
    });
    on_cleanup(move || {
        observer.try_set_value(None);
    });
    Memo::new(move |_| size.get())
}

/// Writes an element's size to a signal until it is dropped.
struct SizeObserver {
    observer: ResizeObserver,
    /// JavaScript can call the listener only while this is alive.
    _listener: Closure<dyn Fn()>,
}

impl SizeObserver {
    fn start(element: Element, size: RwSignal<Vec2>) -> Self {
        let measured = element.clone();
        let measure = move || {
            size.try_set(Vec2::from_pixels(measured.client_width(), measured.client_height()));
        };
        measure();
        let listener = Closure::<dyn Fn()>::new(measure);
        let observer = ResizeObserver::new(listener.as_ref().unchecked_ref()).expect("a listener is a function");
        observer.observe(&element);
        Self { observer, _listener: listener }
    }
}

impl Drop for SizeObserver {
    fn drop(&mut self) {
        self.observer.disconnect();
    }
}
