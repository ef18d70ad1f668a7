//! What `www/worker-start.js` calls. The exports are here, so that the page is built without them.

use highwater_web::reader::{self, Reader};
use js_sys::Function;
use wasm_bindgen::prelude::*;
use web_sys::File;

#[wasm_bindgen]
#[derive(Default)]
pub struct Service(Reader);

#[wasm_bindgen]
impl Service {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn joinable(&self, files: Vec<File>) -> Vec<u32> {
        reader::joinable(&files)
    }

    pub fn open(
        &mut self,
        files: Vec<File>,
        dims: JsValue,
        keep: usize,
        on_progress: &Function,
    ) -> Result<Vec<String>, String> {
        self.0.open(&files, dims, keep, on_progress)
    }

    pub fn ask(&self, question: &[u8]) -> Result<Vec<u8>, String> {
        self.0.ask(question)
    }

    pub fn report(&self) -> Result<String, String> {
        self.0.report()
    }

    pub fn fit(&self, device: Option<String>, capacity: Option<String>) -> Result<String, String> {
        self.0.fit(device.as_deref(), capacity.as_deref())
    }

    pub fn tally(&self, device: Option<String>) -> Result<Vec<u8>, String> {
        self.0.tally(device.as_deref())
    }

    pub fn diff(&self, device: Option<String>, old: &[u8]) -> Result<String, String> {
        self.0.diff(device.as_deref(), old)
    }
}

fn main() {
    console_error_panic_hook::set_once();
}
