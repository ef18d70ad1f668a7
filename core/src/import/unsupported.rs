//! Names what a file is when it is not a recording, and says what to do instead.

use super::tensorflow;
use memchr::memmem;

const NSIGHT_REPORT: &str =
    "an Nsight Systems report (open it with nsys-ui, or run the program under `highwater record`)";
const NSIGHT_DATABASE: &str =
    "an Nsight Systems database (query it with `nsys stats`, or run the program under `highwater record`)";
const ROCPROF_JSON: &str = "rocprof's JSON (profile with torch.profiler instead, which works on ROCm)";
const ROCPROF_DATABASE: &str = "rocprof's database (profile with torch.profiler instead, which works on ROCm)";
const SNAPSHOT_AS_JSON: &str =
    "a PyTorch memory snapshot that was saved as JSON (load it in Python, and save it with pickle.dump)";
const MEMORY_TIMELINE: &str = "PyTorch's memory timeline, which has only sizes by category (save the same profile with \
                               export_chrome_trace instead)";

/// The first bytes of files that users often take for recordings, each with its description.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"GGUF", "a model checkpoint in the GGUF format"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"HloModule ", "XLA's text dump (add --xla_dump_hlo_as_proto, and open the .hlo.pb)"),
    (b"version https://git-lfs", "a Git LFS pointer, not the file itself (run `git lfs pull`)"),
    (b"PK\x03\x04", "a ZIP archive, such as a checkpoint from torch.save"),
    (b"NVIDIA Tegra Profiler Report", NSIGHT_REPORT),
    (b"\x89HDF", "an HDF5 file, such as a Keras checkpoint"),
    (b"\xff\xfe", "UTF-16 text (save it as UTF-8)"),
    (b"\xfe\xff", "UTF-16 text (save it as UTF-8)"),
    (b"\xfd7zXZ", "compressed with xz (unpack it, or use gzip or zstd)"),
    (b"BZh", "compressed with bzip2 (unpack it, or use gzip or zstd)"),
    (b"(dp", "a pickle of protocol 0 (write it with protocol 2 or later)"),
    (b"}q", "a pickle of protocol 1 (write it with protocol 2 or later)"),
];

/// Describes a file that an importer might take for its own, so it is asked before them.
pub(super) fn describe_lookalike(head: &[u8]) -> Option<&'static str> {
    if is_tar(head) {
        return Some("a tar archive (unpack it, and open the folder)");
    }
    let is_json = matches!(head.trim_ascii_start(), [b'{' | b'[', ..]);
    let may_be_trace = ["\"traceEvents\"", "\"ph\"", "\"schema\""].iter().any(|key| contains(head, key));
    if !is_json || may_be_trace {
        return None;
    }
    if contains(head, "\"rocprofiler-sdk-tool\"") {
        return Some(ROCPROF_JSON);
    }
    if contains(head, "\"device_traces\"") || contains(head, "\"segment_type\"") {
        return Some(SNAPSHOT_AS_JSON);
    }
    None
}

/// Describes a file that no importer recognises, by its first bytes, in words that can follow "this is".
pub(super) fn describe(head: &[u8]) -> &'static str {
    for (signature, description) in SIGNATURES {
        if head.starts_with(signature) {
            return description;
        }
    }
    if is_safetensors(head) {
        return "a model checkpoint in the safetensors format";
    }
    if is_tensorboard_events(head) {
        return "a TensorBoard event file (its profiles are in plugins/profile, beside it)";
    }
    if tensorflow::is_meta_graph_file(head) {
        return "a TensorFlow MetaGraphDef (write its graph out with tf.io.write_graph)";
    }
    if head.starts_with(b"SQLite format 3\0") {
        return describe_database(head);
    }
    if is_memory_timeline(head) {
        return MEMORY_TIMELINE;
    }
    if !is_text(head) {
        return "binary data of no known format";
    }
    let text = String::from_utf8_lossy(head);
    match text.trim_start_matches('\u{feff}').trim_start().as_bytes() {
        [] => "only white space",
        [b'{', ..] | [b'[', b'[' | b']' | b'"', ..] => "JSON of no known format",
        [b'<', ..] => "an HTML or XML page",
        _ => "plain text, such as a log, and not a recording",
    }
}

fn contains(head: &[u8], text: &str) -> bool {
    memmem::find(head, text.as_bytes()).is_some()
}

/// A tar archive starts with its first file's name, and has the POSIX or the GNU signature further on.
fn is_tar(head: &[u8]) -> bool {
    const SIGNATURE_RANGE: std::ops::Range<usize> = 257..265;
    matches!(head.get(SIGNATURE_RANGE), Some(b"ustar\x0000" | b"ustar  \0"))
}

/// SQLite keeps the definitions of the first tables near the start of the file.
fn describe_database(head: &[u8]) -> &'static str {
    if ["StringIds", "CUPTI_ACTIVITY_KIND", "ENUM_NSYS_"].iter().any(|table| contains(head, table)) {
        NSIGHT_DATABASE
    } else if contains(head, "rocpd_") {
        ROCPROF_DATABASE
    } else {
        "an SQLite database, such as Nsight Systems and rocprof write (run the program under `highwater record` instead)"
    }
}

/// `export_memory_timeline` writes a page with a picture, or lists of numbers that start with a time since 1970.
fn is_memory_timeline(head: &[u8]) -> bool {
    /// The time of an event is -1, and its action 1, if the tensor is older than the profile.
    const OLDER_TENSOR: &[u8] = b"-1, 1, ";
    const DIGITS_OF_MICROSECONDS: usize = 16;
    let Some(numbers) = head.strip_prefix(b"[[") else {
        return head.starts_with(b"<html>") && contains(head, "<title>GPU Memory Timeline HTML</title>");
    };
    let digits = numbers.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits >= DIGITS_OF_MICROSECONDS || numbers.starts_with(OLDER_TENSOR)
}

/// A safetensors file starts with the length of its JSON header, as a little-endian `u64` whose upper half is 0.
fn is_safetensors(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..])
}

/// An event file is a series of TFRecords, and the first holds the version of the format.
fn is_tensorboard_events(head: &[u8]) -> bool {
    const VERSION: &[u8] = b"brain.Event:2";
    /// The version lies after the record's length and checksum, and within its first few fields.
    const VERSION_RANGE: std::ops::Range<usize> = 12..64;
    let Some(first_record) = head.get(VERSION_RANGE) else { return false };
    first_record.windows(VERSION.len()).any(|window| window == VERSION)
}

/// Whether the only control characters are white space and the escape that starts a log's colour codes.
fn is_text(head: &[u8]) -> bool {
    head.iter().all(|byte| *byte >= b' ' || b"\t\n\r\x1b".contains(byte))
}
