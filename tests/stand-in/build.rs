fn main() {
    println!("cargo:rerun-if-changed=src/host.cpp");
    println!("cargo:rerun-if-changed=../../native/src/exec/gpu/kernels.cu");
    // A GPU's integers wrap.
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-fwrapv")
        .flag("-Wno-unknown-pragmas")
        .file("src/host.cpp")
        .compile("kernels");
}
