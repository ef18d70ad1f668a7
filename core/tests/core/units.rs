use highwater_core::units::{format_bytes, format_count, format_ns, parse_size};
use wasm_bindgen_test::wasm_bindgen_test;

#[wasm_bindgen_test(unsupported = test)]
fn sizes_are_binary_unless_they_end_in_a_plain_b() {
    let sizes = ["24GiB", "24g", "24 gib", "24GB", "1.1GB", "0.5k", "512", "7B"].map(|text| parse_size(text).unwrap());
    assert_eq!(sizes, [24 << 30, 24 << 30, 24 << 30, 24_000_000_000, 1_100_000_000, 512, 512, 7]);
    for text in ["", "GB", "-1", "1.5", "1,5g", "1.2.3g", "24 gigs", "99999999999TB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn figures_are_written_short() {
    assert_eq!(
        [0, 1023, 1536, 600 << 20, 1000 << 20].map(format_bytes),
        ["0 B", "1023 B", "1.50 KiB", "600.0 MiB", "1000 MiB"]
    );
    assert_eq!([999, 12_340_000].map(format_ns), ["999 ns", "12.3 ms"]);
    assert_eq!(format_count(1_002_003), "1,002,003");
}
