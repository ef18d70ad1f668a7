//! What `www/start.js` and `www/engine.js` give the page.

use js_sys::{Array, Function};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    pub type Host;

    #[wasm_bindgen(method)]
    pub(super) fn engine(this: &Host) -> Engine;

    /// The names of the files that the command was given, in groups that may join.
    #[wasm_bindgen(method, catch)]
    pub(super) async fn served(this: &Host) -> Result<JsValue, JsValue>;

    /// Fetches one of the site's own files, until the engine is closed.
    #[wasm_bindgen(method, catch)]
    pub(super) async fn load(this: &Host, address: &str, name: &str, engine: &Engine) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, getter = hasExamples)]
    pub(super) fn has_examples(this: &Host) -> bool;

    #[wasm_bindgen(method)]
    pub(super) fn download(this: &Host, name: &str, text: &JsValue);

    #[wasm_bindgen(method, catch)]
    pub(super) async fn copy(this: &Host, text: &str) -> Result<JsValue, JsValue>;

    #[derive(Clone, PartialEq)]
    pub(super) type Engine;

    #[wasm_bindgen(method, catch)]
    pub(super) async fn call(this: &Engine, method: &str, arguments: &Array) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, setter = onProgress)]
    pub(super) fn set_on_progress(this: &Engine, listener: &Function);

    #[wasm_bindgen(method)]
    pub(super) fn close(this: &Engine);
}

thread_local! {
    static HOST: std::cell::OnceCell<Host> = const { std::cell::OnceCell::new() };
}

impl Host {
    pub(super) fn install(self) {
        HOST.with(|host| drop(host.set(self)));
    }
}

pub(super) fn host() -> Host {
    HOST.with(|host| host.get().cloned()).expect("the page starts with a host")
}

pub(super) fn message(error: JsValue) -> String {
    error.unchecked_into::<js_sys::Error>().message().into()
}
