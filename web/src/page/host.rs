//! Bindings to the JavaScript objects that `www/start.js` and `www/engine.js` give the page.

use js_sys::{Array, Function};
use std::cell::OnceCell;
use wasm_bindgen::prelude::*;
use web_sys::File;

#[wasm_bindgen]
extern "C" {
    /// The page's link to the site that it was loaded from, and to the browser.
    #[derive(Clone)]
    pub type Host;

    /// Makes an engine that has a worker of its own.
    #[wasm_bindgen(method)]
    pub(super) fn engine(this: &Host) -> Engine;

    /// The names of the files that the command was given, in groups that may be joined into one recording.
    #[wasm_bindgen(method, catch)]
    pub(super) async fn served(this: &Host) -> Result<JsValue, JsValue>;

    /// Fetches one of the site's own files as a [`LoadedFile`]. Closing the engine aborts the fetch.
    #[wasm_bindgen(method, catch)]
    pub(super) async fn load(this: &Host, address: &str, name: &str, engine: &Engine) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, js_name = hasServedFileChanged)]
    pub(super) async fn has_served_file_changed(this: &Host, address: &str, version: &str) -> JsValue;

    #[wasm_bindgen(method, js_name = hasLocalFileChanged)]
    pub(super) async fn has_local_file_changed(this: &Host, file: &File) -> JsValue;

    #[wasm_bindgen(method, getter = hasExamples)]
    pub(super) fn has_examples(this: &Host) -> bool;

    /// Saves the text as a file.
    #[wasm_bindgen(method)]
    pub(super) fn download(this: &Host, name: &str, text: &JsValue);

    /// Puts the text on the clipboard.
    #[wasm_bindgen(method, catch)]
    pub(super) async fn copy(this: &Host, text: &str) -> Result<JsValue, JsValue>;

    pub(super) type LoadedFile;

    #[wasm_bindgen(method, getter)]
    pub(super) fn file(this: &LoadedFile) -> File;

    /// Changes when the file is rewritten. It is `None` if the site does not tell.
    #[wasm_bindgen(method, getter)]
    pub(super) fn version(this: &LoadedFile) -> Option<String>;

    /// The page's end of one worker.
    #[derive(Clone, PartialEq)]
    pub(super) type Engine;

    /// Calls a method of the service in the worker.
    #[wasm_bindgen(method, catch)]
    pub(super) async fn call(this: &Engine, method: &str, arguments: &Array) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, setter = onProgress)]
    pub(super) fn set_on_progress(this: &Engine, listener: &Function);

    #[wasm_bindgen(method)]
    pub(super) fn close(this: &Engine);
}

thread_local! {
    static HOST: OnceCell<Host> = const { OnceCell::new() };
}

impl Host {
    /// Makes this the host that [`host`] returns, unless there is one already.
    pub(super) fn install(self) {
        HOST.with(|host| {
            host.get_or_init(|| self);
        });
    }
}

pub(super) fn host() -> Host {
    HOST.with(|host| host.get().cloned()).expect("the page starts with a host")
}

/// The message of an error that JavaScript threw.
pub(super) fn error_message(error: JsValue) -> String {
    error.unchecked_into::<js_sys::Error>().message().into()
}
