//! An area that is moved and zoomed by wheel, drag and keys.

use leptos::{ev, html, prelude::*};
use wasm_bindgen::prelude::*;
use web_sys::{Element, MouseEvent, ResizeObserver};

pub(super) type Point = [f64; 2];

/// A pointer that moves further than this is dragging, not clicking.
const CLICK_SLOP: f64 = 4.0;
const KEY_STEP: f64 = 80.0;
const KEY_ZOOM: f64 = 1.4;

/// In the surface's own pixels.
#[derive(Clone, Copy)]
pub(super) enum Gesture {
    Pan(Point),
    Zoom(f64, Point),
    Click(Point),
    Reset,
}

#[derive(Clone, Copy)]
pub(super) struct Surface {
    pub(super) frame: NodeRef<html::Div>,
    pub(super) size: Memo<Point>,
    pub(super) pointer: RwSignal<Option<Point>>,
}

impl Surface {
    pub(super) fn new() -> Self {
        let (frame, size) = (NodeRef::<html::Div>::new(), RwSignal::new([0.0; 2]));
        let observing = StoredValue::new_local(None::<(ResizeObserver, Closure<dyn Fn()>)>);
        Effect::new(move || {
            let Some(element) = frame.get() else { return };
            let measured = element.clone();
            let measure = move || _ = size.try_set([measured.client_width(), measured.client_height()].map(f64::from));
            measure();
            let listener = Closure::<dyn Fn()>::new(measure);
            let observer = ResizeObserver::new(listener.as_ref().unchecked_ref()).expect("a listener is a function");
            observer.observe(&element);
            observing.write_value().replace((observer, listener)).iter().for_each(|(old, _)| old.disconnect());
        });
        on_cleanup(move || {
            _ = observing.try_with_value(|it| it.iter().for_each(|(observer, _)| observer.disconnect()))
        });
        Self { frame, size: Memo::new(move |_| size.get()), pointer: RwSignal::default() }
    }

    fn locate(self, event: &MouseEvent) -> Point {
        let corner = self.frame.get_untracked().map(|frame| frame.get_bounding_client_rect());
        corner.map_or([0.0; 2], |it| [f64::from(event.client_x()) - it.left(), f64::from(event.client_y()) - it.top()])
    }

    /// Along one axis, W and S zoom, as in other profilers. On a map they move, and Q and E zoom.
    fn key_gesture(self, key: &str, is_map: bool) -> Option<Gesture> {
        let at = self.pointer.get_untracked().unwrap_or(self.size.get_untracked().map(|length| length / 2.0));
        Some(match (key, is_map) {
            ("KeyA" | "ArrowLeft", _) => Gesture::Pan([KEY_STEP, 0.0]),
            ("KeyD" | "ArrowRight", _) => Gesture::Pan([-KEY_STEP, 0.0]),
            ("KeyW" | "ArrowUp", true) => Gesture::Pan([0.0, KEY_STEP]),
            ("KeyS" | "ArrowDown", true) => Gesture::Pan([0.0, -KEY_STEP]),
            ("KeyW" | "KeyE" | "Equal" | "NumpadAdd", _) => Gesture::Zoom(KEY_ZOOM, at),
            ("KeyS" | "KeyQ" | "Minus" | "NumpadSubtract", _) => Gesture::Zoom(1.0 / KEY_ZOOM, at),
            ("Digit0", _) => Gesture::Reset,
            _ => return None,
        })
    }

    pub(super) fn view(
        self,
        label: &'static str,
        is_map: bool,
        act: impl Fn(Gesture) + Copy + 'static,
        content: impl IntoView,
    ) -> impl IntoView {
        // Where the button went down or the drag last was, and whether it has become a drag.
        let drag = StoredValue::new(None::<(Point, bool)>);
        let on_move = move |event: ev::PointerEvent| {
            let at = self.locate(&event);
            self.pointer.set(Some(at));
            let Some((from, is_drag)) = drag.get_value().filter(|_| event.buttons() == 1) else { return };
            let by = [at[0] - from[0], at[1] - from[1]];
            if is_drag || by[0].hypot(by[1]) > CLICK_SLOP {
                // With the pointer captured, the drag's end is no click on what lies under it.
                self.frame.get_untracked().iter().for_each(|frame| drop(frame.set_pointer_capture(event.pointer_id())));
                drag.set_value(Some((at, true)));
                act(Gesture::Pan(by));
            }
        };
        let on_click = move |event: MouseEvent| {
            if let Some((_, false)) = drag.try_write_value().and_then(|mut drag| drag.take()) {
                act(Gesture::Click(self.locate(&event)));
            }
        };
        let on_wheel = move |event: ev::WheelEvent| {
            event.prevent_default();
            let [x, y] = [event.delta_x(), event.delta_y()]
                .map(|delta| if event.delta_mode() == 0 { delta } else { delta * 30.0 });
            act(if x.abs() > y.abs() {
                Gesture::Pan([-x, 0.0])
            } else {
                Gesture::Zoom((-y / 400.0).exp(), self.locate(&event))
            });
        };
        let keys = window_event_listener(ev::keydown, move |event| {
            let target = event.target().and_then(|target| target.dyn_into::<Element>().ok());
            let is_within =
                |selector| target.as_ref().is_some_and(|it| it.closest(selector).is_ok_and(|found| found.is_some()));
            // Elsewhere, the arrows scroll.
            let is_taken = is_within("input:not([type=range]), select")
                || (event.code().starts_with("Arrow") && !is_within(".surface"));
            let is_plain = !(is_taken || event.ctrl_key() || event.meta_key() || event.alt_key());
            if let Some(gesture) = self.key_gesture(&event.code(), is_map).filter(|_| is_plain) {
                event.prevent_default();
                act(gesture);
            }
        });
        on_cleanup(move || keys.remove());
        view! {
            <div
                class="surface"
                role="group"
                aria-label=label
                tabindex="0"
                node_ref=self.frame
                on:pointerdown=move |event| drag.set_value(Some((self.locate(&event), false)))
                on:pointermove=on_move
                on:pointerleave=move |_| _ = self.pointer.try_set(None)
                on:click=on_click
                on:wheel=on_wheel
            >
                {content}
            </div>
        }
    }

    /// A note that follows the pointer, on whichever side has room.
    pub(super) fn tooltip<V: IntoView + 'static>(
        self,
        content: impl Fn(Point) -> Option<V> + Send + 'static,
    ) -> impl IntoView {
        move || {
            let at = self.pointer.get()?;
            let is_flipped = at[0] > self.size.get()[0] / 2.0;
            let (left, top) = (format!("{}px", at[0]), format!("{}px", (at[1] - 40.0).max(0.0)));
            content(at).map(|content| view! { <div class="tooltip" class:flipped=is_flipped style:left=left style:top=top>{content}</div> })
        }
    }
}
