//! The viewer and its recordings as one file, which opens without a server.

use super::assets::Assets;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use std::io::Write;

const PROGRAM: [&str; 5] = ["engine.js", "page.js", "page_bg.wasm", "worker.js", "worker_bg.wasm"];

/// A recording without weights or environment, as the facade packs it.
pub(crate) struct PackedRecording {
    pub(crate) name: String,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) fn single_page(recordings: &[PackedRecording]) -> Result<Vec<u8>> {
    let assets = Assets::unpack()?;
    let asset = |name| assets.get(name).with_context(|| format!("the viewer lacks {name}"));
    let mut page = asset("single.html")?.to_vec();
    for name in PROGRAM {
        embed(&mut page, name, asset(name)?)?;
    }
    // These are the paths that the server answers to. Each recording is a group of its own, as it is joined already.
    let groups: Vec<[&str; 1]> = recordings.iter().map(|recording| [recording.name.as_str()]).collect();
    embed(&mut page, "files", &serde_json::to_vec(&groups)?)?;
    for (number, recording) in recordings.iter().enumerate() {
        embed(&mut page, &format!("files/{number}"), &recording.bytes)?;
    }
    Ok(page)
}

/// Appends a file to the page. It is written in base64, so nothing in it can be read as markup.
fn embed(page: &mut Vec<u8>, name: &str, bytes: &[u8]) -> std::io::Result<()> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    let text = BASE64_STANDARD.encode(encoder.finish()?);
    writeln!(page, r#"<script type="text/plain" data-name="{name}">{text}</script>"#)
}
