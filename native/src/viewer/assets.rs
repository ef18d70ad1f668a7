//! The built viewer, which is embedded so that installing needs only Rust. `tools/build-viewer` refreshes it.

use flate2::read::GzDecoder;
use std::collections::HashMap;
use std::io::{self, Read};

const ARCHIVE: &[u8] = include_bytes!("../../assets/viewer.tar.gz");

pub(super) struct Assets(HashMap<String, Vec<u8>>);

impl Assets {
    pub(super) fn unpack() -> io::Result<Self> {
        let mut files = HashMap::new();
        for entry in tar::Archive::new(GzDecoder::new(ARCHIVE)).entries()? {
            let (mut entry, mut bytes) = (entry?, Vec::new());
            entry.read_to_end(&mut bytes)?;
            files.insert(entry.path()?.to_string_lossy().into_owned(), bytes);
        }
        Ok(Self(files))
    }

    /// The content type and the bytes.
    pub(super) fn get(&self, name: &str) -> Option<(&'static str, &[u8])> {
        let content_type = match name.rsplit_once('.')?.1 {
            "html" => "text/html; charset=utf-8",
            "js" => "text/javascript",
            "css" => "text/css",
            "wasm" => "application/wasm",
            "svg" => "image/svg+xml",
            _ => "application/octet-stream",
        };
        Some((content_type, self.0.get(name)?))
    }
}
