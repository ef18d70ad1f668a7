//! Files in from the page's own server, and out to the user's disk.

use super::document::Source;
use highwater_core::report::{Report, Reports};
use leptos::prelude::{document, window};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, HtmlAnchorElement, Response, Url};

const UNREACHABLE: &str = "the server does not answer; is `highwater view` still running?";

/// The files that `highwater view` was given. On a static host there are none, and none is asked for.
pub(super) async fn served_files() -> Result<Vec<(String, Source)>, String> {
    if window().location().hash().as_deref() != Ok("#served") {
        return Ok(Vec::new());
    }
    let list = fetch("files", Response::json).await?;
    let names: Vec<String> = serde_wasm_bindgen::from_value(list).map_err(|_| UNREACHABLE)?;
    Ok(names.into_iter().enumerate().map(|(index, name)| (name, Source::Served(format!("files/{index}")))).collect())
}

pub(super) async fn fetch_blob(address: &str) -> Result<Blob, String> {
    Ok(fetch(address, Response::blob).await?.unchecked_into())
}

async fn fetch(address: &str, body: fn(&Response) -> Result<js_sys::Promise, JsValue>) -> Result<JsValue, String> {
    let response: Response = JsFuture::from(window().fetch_with_str(address)).await.map_err(|_| UNREACHABLE)?.into();
    let body = body(&response).ok().filter(|_| response.ok()).ok_or(UNREACHABLE)?;
    JsFuture::from(body).await.map_err(|_| "the download from `highwater view` broke off".to_owned())
}

/// The same JSON as `highwater report --json` prints.
pub(super) fn download_report(report: &Report) {
    let json = serde_json::to_string_pretty(&Reports::from_iter([report.clone()])).expect("a report is plain data");
    let blob = Blob::new_with_str_sequence(&js_sys::Array::of1(&json.into())).expect("strings make a blob");
    let link: HtmlAnchorElement = document().create_element("a").expect("a is an element").unchecked_into();
    link.set_href(&Url::create_object_url_with_blob(&blob).expect("a blob has an address"));
    link.set_download("highwater-report.json");
    link.click();
}
