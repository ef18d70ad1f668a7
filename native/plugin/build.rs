fn main() {
    println!("cargo:rerun-if-changed=src/raise.cpp");
    if std::env::var_os("CARGO_CFG_UNIX").is_some() {
        cc::Build::new().cpp(true).std("c++17").file("src/raise.cpp").compile("raise");
    }
}
