//! What holds for every format: compression, chunking, and damage.

use crate::support::{Random, assert_says, fixture, refusal, report};
use flate2::{Compression, read::GzEncoder};
use highwater_core::export::{Compat, cost_graph};
use highwater_core::facade::{Explorer, OpenRecording};
use highwater_core::report::Report;
use highwater_core::view::{Axis, Timeline};
use highwater_core::{Format, Recording, import};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use std::io::{self, Read};
use wasm_bindgen_test::wasm_bindgen_test;

fn samples() -> [Vec<u8>; 8] {
    [
        fixture!("tensorflow/mlp.runmeta.pb"),
        fixture!("tensorflow/mlp.costgraph.pb"),
        fixture!("tensorflow/mlp.stepstats.pb"),
        fixture!("tensorflow/mlp.runmeta.pbtxt.gz"),
        fixture!("pytorch/oom-expandable.pickle.gz"),
        fixture!("pytorch/oom-expandable.html.gz"),
        fixture!("tensorflow/branches.saved_model.pb.gz"),
        fixture!("xla/live_arrays.prof.gz"),
    ]
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

#[wasm_bindgen_test(unsupported = test)]
fn a_file_that_unpacks_without_end_is_refused() {
    let spaces = gzip(&vec![b' '; 1 << 20]);
    let packed = gzip(&[gzip(br#"{"traceEvents": [], "x": ""#), spaces.repeat(2000)].concat());
    assert_says(refusal(packed), "past Highwater's limit: it unpacks to over 500 times its size");
}

#[wasm_bindgen_test(unsupported = test)]
fn compression_changes_nothing() {
    let zstd = |bytes: &[u8]| compress_to_vec(bytes, CompressionLevel::Fastest);
    let skippable_frame = b"\x50\x2a\x4d\x18\x02\0\0\0hi".to_vec();
    for sample in samples() {
        let (start, rest) = sample.split_at(999);
        let forms = [
            [gzip(start), gzip(rest)].concat(),
            [skippable_frame.clone(), zstd(start), zstd(rest)].concat(),
            gzip(&zstd(&sample)),
        ];
        for packed in forms {
            assert_eq!(report(&packed), report(&sample));
            assert_says(refusal(&packed[..packed.len() - 200]), "input: ");
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn zeros_after_a_gzip_member_are_padding() {
    let first = gzip(b"a 1 512\n");
    let second = gzip(b"a 2 1024\n");
    for zeros in [1, 512, 300_000] {
        let padding = vec![0; zeros];
        let padded = [&first[..], &padding, &second, &padding].concat();
        assert_eq!(report(padded), report("a 1 512\na 2 1024\n"));
    }
    assert_says(refusal([&first[..], b"\0\0 this is no gzip member"].concat()), "cannot be read");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_page_of_memory_viz_is_the_snapshot_in_it() {
    let page = fixture!("pytorch/oom-expandable.html.gz");
    assert_eq!(report(page), report(fixture!("pytorch/oom-expandable.pickle.gz")));
}

/// A source that gives between 1 and 9 bytes at a time.
struct TinyChunks<'a> {
    bytes: &'a [u8],
    random: Random,
}

impl Read for TinyChunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let chunk_bytes = 1 + self.random.below(9);
        self.bytes.by_ref().take(chunk_bytes).read(buffer)
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn chunking_changes_nothing() {
    let mut files = samples().to_vec();
    files.push(fixture!("tensorflow/while_cond.runmeta.pb.gz"));
    for file in files {
        let source = TinyChunks { bytes: &file, random: Random(1) };
        assert_eq!(Report::of(&import::read("input", source).unwrap()), report(&file));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_file_cut_short_says_so() {
    for sample in samples() {
        assert_says(refusal(&sample[..sample.len() * 2 / 3]), "ends too early");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn other_files_are_named_as_what_they_are() {
    let files: [(&[u8], &str); 8] = [
        (b"", "input: the file is empty"),
        (b"RuntimeError: CUDA out of memory.\n", "plain text"),
        (b"\n {\"epochs\": 3}", "JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x0a\x09\x12\x07\x0a\x05\x0a\x03Add", "MetaGraphDef"),
        (b"PK\x03\x04archive", "checkpoint"),
        (b"\xff\xfen\0o\0d\0e\0", "UTF-16"),
        (b"\x0a\x03abc\x10\x01", "binary data"),
    ];
    for (bytes, description) in files {
        assert_says(refusal(bytes), description);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn the_files_of_other_profilers_are_named_with_what_to_do() {
    let files: [(&[u8], &str); 9] = [
        (br#"{"segments": [], "device_traces": [[]]}"#, "snapshot that was saved as JSON"),
        (br#"[{"device": 0, "total_size": 512, "segment_type": "small"}]"#, "snapshot that was saved as JSON"),
        (br#"{"segments": [{"text": "a transcript"}]}"#, "JSON of no known format"),
        (b"\x80\x02]}X\x08\0\0\0segments]sa.", "a list of memory snapshots"),
        (br#"{"rocprofiler-sdk-tool":[{"metadata":{"pid":7}}]}"#, "rocprof's JSON"),
        (b"NVIDIA Tegra Profiler Report 2025@1@1", "Nsight Systems report"),
        (b"SQLite format 3\0\x10\0CREATE TABLE StringIds (", "Nsight Systems database"),
        (b"SQLite format 3\0\x10\0CREATE TABLE rocpd_op (", "rocprof's database"),
        (b"[[1, 2], [3, 4]]", "JSON of no known format"),
    ];
    for (bytes, description) in files {
        assert_says(refusal(bytes), description);
    }
    assert_says(refusal(fixture!("pytorch/profile_plot.html.gz")), "a page from profile_plot");

    let picture = b"<html>\n<head><meta charset=\"utf-8\" /><title>GPU Memory Timeline HTML</title></head>".to_vec();
    for timeline in [fixture!("pytorch/timeline.json.gz"), fixture!("pytorch/timeline.raw.json.gz"), picture] {
        assert_says(refusal(timeline), "PyTorch's memory timeline");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_trace_that_mentions_a_snapshot_is_still_a_trace() {
    let trace = r#"[{"ph": "X", "name": "device_traces", "ts": 0, "dur": 1, "pid": 0, "tid": 0}]"#;
    assert_eq!(report(trace).format, Format::Chrome);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_tar_archive_is_named_whatever_its_first_file_is_called() {
    for signature in [b"ustar\x0000", b"ustar  \0"] {
        let mut archive = vec![0; 1024];
        archive[..7].copy_from_slice(b"a 1 512");
        archive[257..265].copy_from_slice(signature);
        assert_says(refusal(gzip(&archive)), "a tar archive (unpack it");
    }
}

/// Overwrites between one and three bytes.
fn damage(sample: &[u8], random: &mut Random) -> Vec<u8> {
    let mut damaged = sample.to_vec();
    for _ in 0..=random.below(3) {
        let any_byte = random.below(256) as u8;
        let byte = random.pick(&[0, 0x7f, 0xff, any_byte]);
        damaged[random.index(sample.len())] = byte;
    }
    damaged
}

fn assert_can_be_analysed(recording: Recording) {
    for (device, memory) in Report::of(&recording).memory.iter().enumerate() {
        if recording.format() != Format::JaxMemoryProfile {
            assert_eq!(Some(memory.live_at_peak.bytes), memory.peak.requested_bytes.or(memory.peak.allocated_bytes));
        }
        assert!(Timeline::of(&recording, device, Axis::Time, 50).is_none_or(|curve| curve.peak_column < 50));
    }
    let explorer = Explorer::new(OpenRecording::new(recording));
    if let Some(scene) = explorer.scene(0, vec![0, 1, 2], None) {
        assert!(!scene.boxes.is_empty());
        assert!(cost_graph(std::slice::from_ref(explorer.recording()), Compat::None).is_ok());
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn damaged_files_open_or_are_refused() {
    let mut random = Random(7);
    let mut opened = 0;
    let mut refused = 0;
    for sample in samples() {
        for _ in 0..150 {
            match import::read("input", damage(&sample, &mut random).as_slice()) {
                Ok(recording) => {
                    assert_can_be_analysed(recording);
                    opened += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(opened > 50 && refused > 50, "{opened} opened, {refused} refused");
}
