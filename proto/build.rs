//! Generates the messages from the schemas. protox parses them, so that building needs no `protoc`.

use prost::Message;
use std::{env, error::Error, fs, path::PathBuf};

const SCHEMAS: [&str; 5] = ["highwater.proto", "onnx.proto", "pprof.proto", "tensorflow.proto", "xla.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=schemas");
    let descriptors = protox::compile(SCHEMAS, ["schemas"])?;

    // The copy that the library embeds has no use for the schemas' comments and line numbers.
    let mut embedded = descriptors.clone();
    for file in &mut embedded.file {
        file.source_code_info = None;
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), embedded.encode_to_vec())?;

    // All maps are sorted, so that the same message always encodes to the same bytes.
    prost_build::Config::new().btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}
