//! The messages between the page and a worker. A worker holds one recording and answers in order.

use highwater_core::report::Report;
use highwater_core::view::{Axis, Detail, Item, Scene, Timeline};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wasm_bindgen::JsValue;
use web_sys::Blob;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Open {
        name: String,
        #[serde(with = "serde_wasm_bindgen::preserve")]
        contents: Blob,
    },
    Timeline {
        device: usize,
        axis: Axis,
        columns: usize,
    },
    Scene {
        open: Vec<u32>,
    },
    /// `None` is the whole graph.
    Detail(Option<Item>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    /// A request sent before this would be lost.
    Started,
    /// The share of the file read so far.
    Progress(f64),
    Failed(String),
    Opened(Box<Report>),
    Timeline(Option<Timeline>),
    Scene(Scene),
    Detail(Option<Detail>),
}

pub(crate) fn encode(message: &impl Serialize) -> JsValue {
    // A JavaScript number cannot hold every u64.
    let serializer = serde_wasm_bindgen::Serializer::new().serialize_large_number_types_as_bigints(true);
    message.serialize(&serializer).expect("messages are plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(message: JsValue) -> T {
    serde_wasm_bindgen::from_value(message).expect("both ends are built together")
}
