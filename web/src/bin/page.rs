use highwater_web::page::Host;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub fn show(host: Host) {
    highwater_web::page::show(host);
}

fn main() {
    console_error_panic_hook::set_once();
}
