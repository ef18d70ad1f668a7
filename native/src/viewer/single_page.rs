//! The viewer and its recordings as one file, which opens without a server.

use super::assets::Assets;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use std::io::Write;

const PROGRAM: [&str; 5] = ["engine.js", "page.js", "page_bg.wasm", "worker.js", "worker_bg.wasm"];

/// Takes each recording's name and bytes. All of it is packed as base64, so no name can be read as markup.
pub(crate) fn single_page(recordings: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let assets = Assets::unpack()?;
    let asset = |name| assets.get(name).map(|(_, bytes)| bytes).with_context(|| format!("the viewer lacks {name}"));
    let mut page = asset("single.html")?.to_vec();
    let mut pack = |name: &str, bytes: &[u8]| {
        let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
        zipped.write_all(bytes)?;
        writeln!(
            page,
            r#"<script type="text/plain" data-name="{name}">{}</script>"#,
            BASE64_STANDARD.encode(zipped.finish()?)
        )
    };
    for name in PROGRAM {
        pack(name, asset(name)?)?;
    }
    pack("files", &serde_json::to_vec(&Vec::from_iter(recordings.iter().map(|(name, _)| [name])))?)?;
    for (number, (_, bytes)) in recordings.iter().enumerate() {
        pack(&format!("files/{number}"), bytes)?;
    }
    Ok(page)
}
