const SOURCES: [&str; 2] = ["src/torch/raise.cpp", "src/torch/objects.cpp"];

fn main() {
    for source in SOURCES {
        println!("cargo:rerun-if-changed={source}");
    }
    if std::env::var_os("CARGO_CFG_UNIX").is_some() {
        cc::Build::new().cpp(true).std("c++17").files(SOURCES).compile("torch_glue");
    }
}
