//! Fuzzes the importers. Whatever opens must also be analysed, drawn and exported without a panic.
#![no_main]

use highwater_core::export::{self, Compat};
use highwater_core::facade::{Explorer, OpenRecording};
use highwater_core::replay::Trace;
use highwater_core::{Format, Recording, import};
use libfuzzer_sys::{Corpus, fuzz_target};
use std::sync::LazyLock;

/// `$FORMATS` lists variants of `Format` with commas between them, to keep a run to one parser.
static WANTED_FORMATS: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("FORMATS").ok());

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if let Ok(format) = import::format_of("input", bytes)
        && !is_wanted(format)
    {
        return Corpus::Reject;
    }
    let is_read_once = import::read("input", bytes).is_ok();
    let read_twice = import::read_with_twin("input", bytes, bytes, &import::Options::default());
    assert_eq!(read_twice.is_ok(), is_read_once);
    if let Ok(recording) = read_twice {
        exercise(recording);
    }
    Corpus::Keep
});

fn is_wanted(format: Format) -> bool {
    let Some(wanted) = WANTED_FORMATS.as_ref() else { return true };
    let name = format!("{format:?}");
    wanted.split(',').any(|wanted_name| wanted_name == name)
}

fn exercise(recording: Recording) {
    let stored = export::highwater(&recording);
    let reopened = [import::read("input", stored.as_slice()).expect("a stored recording opens again")];
    let _ = export::chrome(&reopened);
    let _ = export::run_metadata(&reopened);
    let _ = export::cost_graph(&reopened, Compat::None);

    let _ = Trace::of(&recording, 0);

    let explorer = Explorer::new(OpenRecording::new(recording));
    let _ = explorer.outline();
    let _ = explorer.overview(0);
    let _ = explorer.scene(0, Vec::new(), None);
}
