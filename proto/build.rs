use prost::Message;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=schemas");
    let schemas = protox::compile(["highwater.proto", "onnx.proto", "tensorflow.proto", "xla.proto"], ["schemas"])?;

    let mut bare = schemas.clone();
    bare.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), bare.encode_to_vec())?;

    // Sorted maps make what we write repeatable.
    prost_build::Config::new().btree_map(["."]).compile_fds(schemas)?;
    Ok(())
}
