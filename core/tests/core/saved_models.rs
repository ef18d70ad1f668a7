//! TensorFlow's saved models and frozen graphs. The fixtures' models are in `tools/make_format_fixtures.py`.

use crate::support::{assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::graph::{Graph, Node};
use highwater_core::{Format, export};
use wasm_bindgen_test::wasm_bindgen_test;

/// Two dense layers, from 8 features to 16 and on to 4.
const MLP_WEIGHT_BYTES: u64 = (8 * 16 + 16 + 16 * 4 + 4) * 4;

fn weight_bytes(file: impl AsRef<[u8]>) -> Option<u64> {
    report(file).graph.unwrap().weight_bytes
}

fn nodes_of<'a>(graph: &'a Graph, op: &str) -> Vec<&'a Node> {
    graph.ops().map(|(_, node)| node).filter(|node| node.op == op).collect()
}

fn shape_of(node: &Node) -> String {
    node.outputs[0].shape.as_ref().unwrap().to_string()
}

/// A model in the text form whose signature calls the function `f0`.
fn model_with(functions: &str) -> String {
    format!(
        r#"saved_model_schema_version: 1 meta_graphs {{
             graph_def {{ node {{ name: "x" op: "Placeholder" }} node {{ name: "y" op: "f0" input: "x" }}
                          library {{ {functions} }} }}
             signature_def {{ key: "main" value {{ outputs {{ key: "y" value {{ name: "y:0" }} }} }} }} }}"#
    )
}

/// A function that applies an op, or another function, twice.
fn twice(name: &str, op: &str) -> String {
    format!(
        r#"function {{ signature {{ name: "{name}" input_arg {{ name: "x" }} output_arg {{ name: "y" type: DT_FLOAT }} }}
                       node_def {{ name: "a" op: "{op}" input: "x" }} node_def {{ name: "b" op: "{op}" input: "a:y:0" }}
                       ret {{ key: "y" value: "b:y:0" }} }}"#
    )
}

#[wasm_bindgen_test(unsupported = test)]
fn a_keras_export_has_its_layers_with_their_shapes() {
    let file = fixture!("tensorflow/keras.saved_model.pb.gz");
    let model = recording(&file);
    assert_eq!(model.format(), Format::TensorflowSavedModel);
    assert_eq!(model.warnings(), []);
    assert_eq!(weight_bytes(&file), Some(MLP_WEIGHT_BYTES));

    let graph = model.graph().unwrap();
    let products = nodes_of(graph, "MatMul");
    assert_eq!(products.iter().map(|node| shape_of(node)).collect::<Vec<_>>(), ["[2, 16]", "[2, 4]"]);
    assert_eq!(graph[products[0].inputs[0].node].name, "serving_default_x");
    assert_eq!(nodes_of(graph, "Placeholder").len(), 1);
    assert!(report(&file).graph.unwrap().flops.unwrap() >= 2 * 2 * (8 * 16 + 16 * 4));
    assert_eq!(report(fixture!("tensorflow/keras.saved_model.pbtxt.gz")), report(&file));
}

#[wasm_bindgen_test(unsupported = test)]
fn weights_are_those_that_any_signature_reads() {
    let report = report(fixture!("tensorflow/branches.saved_model.pb.gz"));
    assert_eq!(warning_codes(&report), ["other-signatures"]);
    let variable_bytes = 8 * 4 * 4 + 10 * 2;
    let branch_constant_bytes = 2 * 3 * 4;
    // These are `k`, the three pairs that say what to slice, and the 0 to compare with.
    let small_constant_bytes = (1 + 3 * 2 + 1) * 4;
    let graph = report.graph.unwrap();
    assert_eq!(graph.weight_bytes, Some(variable_bytes + branch_constant_bytes + small_constant_bytes));
    assert_eq!(graph.flops, None, "the work in the branches is not in the graph");
}

#[wasm_bindgen_test(unsupported = test)]
fn an_output_that_a_function_names_is_found_in_its_slot() {
    let model = recording(fixture!("tensorflow/branches.saved_model.pb.gz"));
    let graph = model.graph().unwrap();
    let indices = nodes_of(graph, "StridedSlice")[0].inputs[0];
    assert_eq!((graph[indices.node].op.as_str(), indices.slot), ("TopKV2", 1));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_model_without_a_signature_has_only_its_variables() {
    let report = report(fixture!("tensorflow/unsigned.saved_model.pb.gz"));
    assert_eq!(warning_codes(&report), ["no-signature"]);
    assert_eq!(report.graph.unwrap().weight_bytes, Some(8 * 4 * 4 + 10 * 2 + 1000 * 4));
}

#[wasm_bindgen_test(unsupported = test)]
fn the_optimizer_of_a_session_is_no_part_of_the_model() {
    assert_eq!(weight_bytes(fixture!("tensorflow/session.saved_model.pb.gz")), Some(8 * 4 * 4));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_graph_tells_its_weights_only_if_it_is_frozen() {
    assert_eq!(weight_bytes(fixture!("tensorflow/frozen.graphdef.pb.gz")), Some(MLP_WEIGHT_BYTES));
    assert_eq!(weight_bytes(fixture!("tensorflow/mlp.graphdef.pb")), None);

    let scale = r#"node { name: "scale" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
                          attr { key: "value" value { tensor {} } } }
                   node { name: "y" op: "Neg" input: "scale" }"#;
    let variable = r#"node { name: "v" op: "Placeholder" attr { key: "dtype" value { type: DT_RESOURCE } } }"#;
    assert_eq!(weight_bytes(scale), Some(4));
    assert_eq!(weight_bytes(format!("{scale} {variable}")), None);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_stored_model_keeps_its_graph_and_still_lacks_memory() {
    let file = fixture!("tensorflow/keras.saved_model.pb.gz");
    let stored = export::highwater(&recording(&file));
    assert_eq!(recording(&stored).graph(), recording(&file).graph());
    let report = report(stored);
    assert_eq!(report.graph.unwrap().weight_bytes, Some(MLP_WEIGHT_BYTES));
    assert_eq!(report.missing[0].code, "memory");
}

#[wasm_bindgen_test(unsupported = test)]
fn each_call_gets_nodes_of_its_own() {
    let model = recording(model_with(&(twice("f0", "f1") + &twice("f1", "Neg"))));
    let graph = model.graph().unwrap();
    let mut node = graph.ops().map(|(_, node)| node).find(|node| node.name == "y").unwrap();
    let mut negations = 0;
    while let Some(input) = node.inputs.first() {
        node = &graph[input.node];
        negations += usize::from(node.op == "Neg");
    }
    assert_eq!((node.name.as_str(), negations), ("x", 4));
}

#[wasm_bindgen_test(unsupported = test)]
fn calls_do_not_expand_without_end() {
    let recursive = recording(model_with(&twice("f0", "f0")));
    assert_eq!(nodes_of(recursive.graph().unwrap(), "f0").len(), 2);

    // Long names reach the limit after few nodes.
    let name = |level: u32| if level == 0 { "f0".to_owned() } else { format!("f{level:02000}") };
    let doubling: String = (0..40).map(|level| twice(&name(level), &name(level + 1))).collect();
    assert_says(refusal(model_with(&doubling)), "its functions expand to over 50 times their size");
}
