//! Reads one recording off the page's thread, and answers the page's questions about it.

use crate::protocol::{Request, Response, decode, encode};
use highwater_core::report::Report;
use highwater_core::view::{GraphView, Timeline};
use highwater_core::{Recording, import};
use js_sys::Uint8Array;
use std::io::{self, BufReader, Read};
use wasm_bindgen::prelude::*;
use web_sys::{Blob, DedicatedWorkerGlobalScope, FileReaderSync, MessageEvent};

/// Each read of a blob is a round trip to the browser's main process.
const SLICE_BYTES: usize = 8 << 20;

pub fn start() {
    console_error_panic_hook::set_once();
    let mut opened = None;
    let on_message = Closure::<dyn FnMut(_)>::new(move |event: MessageEvent| {
        answer(decode(event.data()), &mut opened).iter().for_each(post);
    });
    scope().set_onmessage(Some(on_message.into_js_value().unchecked_ref()));
    post(&Response::Started);
}

fn scope() -> DedicatedWorkerGlobalScope {
    js_sys::global().unchecked_into()
}

fn post(response: &Response) {
    scope().post_message(&encode(response)).expect("messages can be cloned");
}

fn answer(request: Request, opened: &mut Option<(Recording, Option<GraphView>)>) -> Option<Response> {
    Some(match (request, &*opened) {
        (Request::Open { name, contents }, _) => {
            match import::read(&name, BufReader::with_capacity(SLICE_BYTES, BlobReader { contents, position: 0.0 })) {
                Ok(recording) => {
                    let (report, graph) = (Report::of(&recording), GraphView::of(&recording));
                    *opened = Some((recording, graph));
                    Response::Opened(Box::new(report))
                }
                Err(error) => Response::Failed(error.to_string()),
            }
        }
        (Request::Timeline { device, axis, columns }, Some((recording, _))) => {
            Response::Timeline(Timeline::of(recording, device, axis, columns))
        }
        (Request::Scene { open }, Some((recording, Some(graph)))) => Response::Scene(graph.scene(recording, &open)),
        (Request::Detail(item), Some((recording, Some(graph)))) => {
            Response::Detail(item.map_or_else(|| graph.overview(recording), |item| graph.detail(recording, item)))
        }
        _ => return None,
    })
}

/// A worker may block, so the importers pull from the file just as they do natively.
struct BlobReader {
    contents: Blob,
    position: f64,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let slice = self.contents.slice_with_f64_and_f64(self.position, self.position + buffer.len() as f64);
        let bytes = slice.and_then(|slice| FileReaderSync::new()?.read_as_array_buffer(&slice));
        let bytes =
            Uint8Array::new(&bytes.map_err(|_| io::Error::other("it is a folder, or it has changed or moved"))?.into());
        let count = bytes.length() as usize;
        bytes.copy_to(&mut buffer[..count]);
        self.position += count as f64;
        post(&Response::Progress(self.position / self.contents.size().max(1.0)));
        Ok(count)
    }
}
