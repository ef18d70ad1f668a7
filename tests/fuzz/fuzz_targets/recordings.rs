//! Whatever opens must also be analysed, drawn and exported. `$FORMATS` keeps a run to one parser.
#![no_main]

use highwater_core::export::{self, Compat};
use highwater_core::replay::Trace;
use highwater_core::view::Explorer;
use highwater_core::{Recording, import};
use libfuzzer_sys::{Corpus, fuzz_target};
use std::sync::LazyLock;

static FORMATS: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("FORMATS").ok());

fuzz_target!(|bytes: &[u8]| -> Corpus {
    let is_wanted = |format| FORMATS.as_ref().is_none_or(|all| all.split(',').any(|it| it == format!("{format:?}")));
    if import::format_of("input", bytes).is_ok_and(|format| !is_wanted(format)) {
        return Corpus::Reject;
    }
    import::read("input", bytes).into_iter().for_each(use_all_of);
    Corpus::Keep
});

fn use_all_of(recording: Recording) {
    let written = export::highwater(&recording);
    let again = [import::read("input", written.as_slice()).expect("what we write opens")];
    let _ = (export::chrome(&again), export::run_metadata(&again), export::cost_graph(&again, Compat::None));
    let _ = Trace::of(&recording, 0);
    let explorer = Explorer::new(recording);
    let _ = (explorer.outline(), explorer.overview(0), explorer.scene(0, Vec::new(), None));
}
