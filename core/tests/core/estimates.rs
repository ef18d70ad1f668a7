//! Our estimates beside those of TensorFlow's C++ `CostModel`.

use crate::support::{fixture, recording};
use highwater_core::cost::{CostId, GlobalCostModel};
use highwater_proto::tensorflow::RunMetadata;
use prost::Message;
use serde_json::{Value, json};
use std::collections::HashMap;
use wasm_bindgen_test::wasm_bindgen_test;

fn assert_equal_estimates(run: &[u8], theirs: &[u8]) {
    // TensorFlow sums whole microseconds and aborts on a Switch in a loop, so its figures were taken without either.
    let mut run = RunMetadata::decode(run).unwrap();
    for device in &mut run.step_stats.as_mut().unwrap().dev_stats {
        device
            .node_stats
            .retain(|stats| ![" = Switch(", " = RefSwitch("].iter().any(|op| stats.timeline_label.contains(op)));
        device.node_stats.iter_mut().for_each(|stats| stats.all_start_nanos = 0);
    }
    let run = recording(run.encode_to_vec());
    let graph = run.graph().unwrap();
    let ids: HashMap<&str, CostId> = graph.ops().map(|(id, node)| (node.name.as_str(), CostId(id.0))).collect();
    let mut plain = GlobalCostModel::default();
    plain.merge_step(&run, |node| ids.get(node.name.as_str()).copied());
    let mut suppressed = plain.clone();
    suppressed.suppress_infrequent();

    let theirs: HashMap<String, Value> = serde_json::from_slice(theirs).unwrap();
    assert_eq!(theirs.len(), ids.len());
    for (_, node) in graph.ops() {
        let (id, slots) = (ids[node.name.as_str()], 0..node.outputs.len() as u32);
        let cost = plain.node(id).cloned().unwrap_or_default();
        let sizes = |model: &GlobalCostModel| {
            Vec::from_iter(slots.clone().map(|slot| model.size_estimate(id, slot).unwrap_or(0)))
        };
        let ours = json!({
            "count": cost.count(),
            "total_time": cost.total_ns() / 1_000,
            "total_bytes": Vec::from_iter(slots.clone().map(|slot| cost.output(slot).map_or(0, |output| output.total_bytes))),
            "time_estimate": plain.time_estimate_ns(id) / 1_000,
            "size_estimate": sizes(&plain),
            "suppressed_time_estimate": suppressed.time_estimate_ns(id) / 1_000,
            "suppressed_size_estimate": sizes(&suppressed),
        });
        assert_eq!(ours, theirs[&node.name], "{}", node.name);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn estimates_equal_tensorflows_in_a_loop() {
    assert_equal_estimates(
        &fixture!("tensorflow/while_cond.runmeta.pb.gz"),
        &fixture!("tensorflow/while_cond.estimates.json.gz"),
    );
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs HIGHWATER_CORPUS"]
fn estimates_equal_tensorflows_across_the_corpus() {
    let runs = crate::support::corpus_files("tensorflow/runs", ".runmeta.pb");
    for (name, run) in &runs {
        assert_equal_estimates(run, &crate::support::corpus_file(&format!("tensorflow/runs/{name}.estimates.json")));
    }
    assert!(runs.len() > 1);
}
