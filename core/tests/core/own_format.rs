use crate::support::{Random, assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::cost::LocalCostModel;
use highwater_core::export::{self, Compat};
use highwater_core::memory_types::DeviceKind;
use highwater_core::replay::Trace;
use highwater_core::report::{Report, Role};
use highwater_core::{Basis, Format, import};
use wasm_bindgen_test::wasm_bindgen_test;

#[track_caller]
fn assert_survives(name: &str, bytes: &[u8]) {
    let before = recording(bytes);
    let written = export::highwater(&before);
    let after = recording(&written);
    let mut report = Report::of(&after);
    assert_eq!(std::mem::replace(&mut report.format, before.format()), Format::Highwater);
    assert_eq!(report, Report::of(&before), "{name}");
    assert!(before.executions().eq(after.executions()), "{name}");
    assert_eq!(before.typed_graph(DeviceKind::Gpu), after.typed_graph(DeviceKind::Gpu), "{name}");
    assert_eq!(before.graph(), after.graph(), "{name}");
    let requests = |recording| Trace::of(recording, 0).map(|trace| export::alloc_trace(&[trace]));
    assert_eq!(requests(&before), requests(&after), "{name}");
    assert!(export::highwater(&after) == written, "{name}");
    let costs = |recording| export::cost_graph(&[recording], Compat::Tensorflow).ok();
    assert!(costs(before) == costs(after), "{name}");
}

#[wasm_bindgen_test(unsupported = test)]
fn every_kind_of_recording_survives_a_round_trip() {
    assert_survives("mlp", &fixture!("tensorflow/mlp.runmeta.pb"));
    assert_survives("streams", &fixture!("pytorch/streams.pickle.gz"));
    assert_survives("trace", &fixture!("pytorch/mixed.trace.gz"));
    assert_survives("model", &fixture!("onnx/dense.onnx"));
    assert_survives("profile", &fixture!("../../examples/resnet18-b2.pt.trace.json.gz"));
    assert_survives("dataflow", &fixture!("../../examples/resnet18-b2.et.json.gz"));
    assert_survives("jax", &fixture!("xla/mlp.xplane.pb.gz"));
    assert_survives("tensorflow 2", &fixture!("xla/convnet.xplane.pb.gz"));
    assert_survives("runtime", &fixture!("onnx/resnet50_profile.json.gz"));
    assert_survives("run", &fixture!("highwater/version-1.highwater.gz"));
    let long: String = (0..20_000).map(|id| format!("a {id} {}\nf {id}\n", id + 1)).collect();
    assert_survives("several chunks", long.as_bytes());
}

#[wasm_bindgen_test(unsupported = test)]
fn a_run_whose_graph_has_no_ops_survives_a_round_trip() {
    let run = b"step_stats { dev_stats { device: 'd'
            node_stats { node_name: '_SOURCE' timeline_label: '_SOURCE = NoOp()' all_start_micros: 1 all_end_rel_micros: 2
                memory { allocator_name: 'bfc' allocation_records { alloc_micros: 2 alloc_bytes: 256 } } }
            node_stats { node_name: 'a' timeline_label: 'a = Neg()' all_start_micros: 5 op_end_rel_micros: 3 } } }
        cost_graph { node { name: '_SOURCE' } }";
    assert_survives("only boundaries", run);
    let report = report(run);
    assert_eq!((report.graph, report.memory[0].peak.allocated_bytes), (None, Some(256)));
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs the corpus"]
fn the_corpus_survives_a_round_trip() {
    let kinds = [
        ("pytorch/snapshots", ".pickle"),
        ("pytorch/stand-in", ".pickle"),
        ("tensorflow/runs", ".pb"),
        ("pytorch/kineto", ".pt.trace.json"),
        ("onnx-xla/xla", ".pb"),
    ];
    for (folder, ending) in kinds {
        let files = crate::support::corpus_files(folder, ending);
        assert!(!files.is_empty());
        files.iter().for_each(|(name, bytes)| assert_survives(name, bytes));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn version_1_opens_whole() {
    let run = recording(fixture!("highwater/version-1.highwater.gz"));
    let (report, costs) = (Report::of(&run), LocalCostModel::from_recording(&run));
    let steps = report.time.steps.as_ref().unwrap();
    assert_eq!((steps.count, steps.warm_up_count, costs.updates(), warning_codes(&report)), (2, 1, 2, vec![]));
    assert_eq!(report.memory[0].peak.requested_bytes, Some(272));
    assert_eq!(Vec::from_iter(report.time.top_nodes.iter().map(|node| node.count)), [Some(2); 2]);
    assert_eq!(run.executions().flat_map(|(_, run)| &run.references).filter(|it| it.is_last).count(), 2);
}

#[wasm_bindgen_test(unsupported = test)]
fn version_1_keeps_what_record_noted() {
    let report = report(fixture!("highwater/version-1-recorded.highwater.gz"));
    assert_eq!((report.rank, report.origin_unix_ns), (Some(1), Some(1_798_270_920_375_949_065)));
    let live = report.memory[0].live_at_peak.roles.iter().filter(|it| it.basis == Basis::Measured);
    let weights = (64 * 32 + 32) * 4;
    assert_eq!(
        Vec::from_iter(live.map(|it| (it.role, it.bytes))),
        [(Role::OptimizerState, 2 * weights + 8), (Role::Gradients, weights), (Role::Parameters, weights)]
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn a_file_cut_anywhere_opens_as_far_as_it_goes_or_says_why_not() {
    let (whole, mut opened) = (fixture!("highwater/version-1.highwater.gz"), 0);
    for length in 30..whole.len() {
        match import::read("input", &whole[..length]) {
            Ok(recording) => {
                assert_eq!(warning_codes(&Report::of(&recording)), ["cut-short"]);
                opened += 1;
            }
            Err(error) => assert_says(error.to_string(), "ends too early"),
        }
    }
    assert!(opened > whole.len() / 2);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_newer_version_and_joined_files_are_refused_by_name() {
    let mut bytes = fixture!("highwater/version-1.highwater.gz");
    assert_says(refusal(bytes.repeat(2)), "a second recording");
    let version = usize::from(bytes[1]) + 1;
    bytes[version] = 99;
    assert_says(refusal(bytes), "version 99");
}

#[wasm_bindgen_test(unsupported = test)]
fn damage_never_panics() {
    let sources = [
        fixture!("highwater/version-1.highwater.gz"),
        export::highwater(&recording(fixture!("pytorch/streams.pickle.gz"))),
    ];
    let (mut random, mut opened) = (Random(4), 0);
    for source in sources.iter().cycle().take(3000) {
        let (mut bytes, at) = (source.clone(), random.index(source.len()));
        bytes[at] = random.below(256) as u8;
        if let Ok(recording) = import::read("input", bytes.as_slice()) {
            opened += usize::from(Report::of(&recording).format == Format::Highwater);
            let _ = (Trace::of(&recording, 0), export::highwater(&recording), export::run_metadata(&[recording]));
        }
    }
    assert!((300..2900).contains(&opened), "{opened}");
}

#[wasm_bindgen_test(unsupported = test)]
fn run_metadata_keeps_a_steps_ops_and_its_peak() {
    let source = fixture!("tensorflow/mlp.runmeta.pb");
    let (before, after) = (report(&source), report(export::run_metadata(&[recording(&source)]).unwrap()));
    assert_eq!((after.format, &after.time.top_nodes), (Format::TensorflowRunMetadata, &before.time.top_nodes));
    assert_eq!(after.memory[0].peak, before.memory[0].peak);
    let refusal = export::run_metadata(&[recording(fixture!("onnx/dense.onnx"))]).unwrap_err();
    assert_says(refusal.to_string(), "no runs of nodes");
}
