//! The FLOPs and bytes of the formats that have a graph.

use crate::support::{fixture, recording, report};
use highwater_core::{Recording, export, import};
use highwater_proto::xla::{Computation, Instruction, Module, Shape};
use prost::Message;
use wasm_bindgen_test::wasm_bindgen_test;

/// The FLOPs and bytes of each run of an op, as they are after the recording was stored and read again.
fn amounts_of(run: &Recording, op: &str) -> Vec<(Option<u64>, Option<u64>)> {
    let stored = recording(export::highwater(run));
    let graph = stored.graph().unwrap();
    let runs = stored.executions().filter(|(node, _)| graph[*node].op == op);
    runs.map(|(_, execution)| (execution.flops, execution.bytes_moved)).collect()
}

fn flops_of(run: &Recording, op: &str) -> u64 {
    amounts_of(run, op).iter().map(|(flops, _)| flops.unwrap()).sum()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_programs_flops_are_those_of_xlas_cost_analysis() {
    // These are from `compiled.cost_analysis()`.
    let programs = [
        (fixture!("xla/mlp.hlo.pb.gz"), 310_899_776),
        (fixture!("xla/transformer_scan.hlo.pb.gz"), 536_994_816),
        (fixture!("xla/convolutions.hlo.pb.gz"), 639_552),
    ];
    for (bytes, expected) in programs {
        let flops = report(export::highwater(&recording(bytes))).graph.unwrap().flops.unwrap();
        assert!(flops.abs_diff(expected) < expected / 1000, "{flops} is not {expected}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_call_of_cublas_counts_as_its_product_without_its_scratch() {
    let floats = |dims: &[i64]| Shape { element_type: 11, dimensions: dims.to_vec(), ..Shape::default() };
    let instruction = |id: i64, opcode: &str, shape| Instruction {
        id,
        name: format!("{opcode}.{id}"),
        opcode: opcode.into(),
        shape: Some(shape),
        ..Instruction::default()
    };
    let results = Shape { element_type: 13, tuple_shapes: vec![floats(&[3, 7]), floats(&[999])], ..Shape::default() };
    let call = Instruction {
        operand_ids: vec![1, 2],
        custom_call_target: b"__cublas$lt$matmul".into(),
        backend_config: br#"{"dot_dimension_numbers":{"lhs_contracting_dimensions":["0"]}}"#.into(),
        ..instruction(3, "custom-call", results)
    };
    let instructions =
        vec![instruction(1, "parameter", floats(&[5, 3])), instruction(2, "parameter", floats(&[5, 7])), call];
    let computations = vec![Computation { instructions, root_id: 3, ..Computation::default() }];
    let graph =
        report(Module { name: "gemm".into(), computations, ..Module::default() }.encode_to_vec()).graph.unwrap();
    assert_eq!((graph.flops, graph.bytes_moved), (Some(2 * 3 * 7 * 5), Some(4 * (15 + 35 + 21))));
}

#[wasm_bindgen_test(unsupported = test)]
fn onnx_runtimes_nodes_count_from_their_listed_shapes() {
    let node = |op: &str, inputs: &str, output: &str| {
        format!(
            r#"{{"cat":"Node","ph":"X","ts":1,"dur":1,"name":"{op}_kernel_time",
                "args":{{"op_name":"{op}","input_type_shape":[{inputs}],"output_type_shape":[{output}]}}}}"#
        )
    };
    let nodes = [
        node("Gemm", r#"{"float":[5,3]},{"float":[5,7]}"#, r#"{"float":[3,7]}"#),
        node("MatMul", r#"{"float16":[2,3,5]}"#, r#"{"float16":[2,3,7]}"#),
        node("Conv", r#"{"float":[1,4,8,8]},{"float":[6,2,3,3]}"#, r#"{"float":[1,6,4,4]}"#),
        node("Relu", r#"{"float":[10]}"#, r#"{"float":[10]}"#),
        node("Mystery", r#"{"float":[10]}"#, r#"{"float":[10]}"#),
    ];
    let run = recording(format!("[{}]", nodes.join(",")));
    assert_eq!(amounts_of(&run, "Gemm"), [(Some(210), Some(4 * (15 + 35 + 21)))]);
    assert_eq!(flops_of(&run, "MatMul"), 2 * 42 * 5);
    assert_eq!(flops_of(&run, "Conv"), 2 * 96 * 18);
    assert_eq!(amounts_of(&run, "Relu"), [(Some(10), Some(80))]);
    assert_eq!(amounts_of(&run, "Mystery"), [(None, None)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn each_gradient_of_tensorflows_products_takes_as_many_flops_as_the_product() {
    let run = recording(fixture!("tensorflow/mlp.runmeta.pb"));
    // The last layer multiplies 32 by 128 values with 128 by 10, and each gradient transposes one factor.
    let last_layer = (Some(2 * 32 * 128 * 10), Some(4 * (32 * 128 + 128 * 10 + 32 * 10)));
    assert_eq!(amounts_of(&run, "MatMul")[..2], [last_layer; 2]);

    let run = recording(include_bytes!("../../../examples/resnet50.runmeta.pb.gz"));
    let forward = flops_of(&run, "Conv2D");
    assert_eq!(flops_of(&run, "Conv2DBackpropFilter"), forward);
    // The images need no gradient.
    assert!((forward / 10 * 9..forward).contains(&flops_of(&run, "Conv2DBackpropInput")));
}

#[wasm_bindgen_test(unsupported = test)]
fn an_execution_trace_has_the_flops_of_resnet_18_and_keeps_them_in_a_join() {
    let batch = 2;
    let traced = recording(include_bytes!("../../../examples/resnet18-b2.et.json.gz"));
    let check = |run: &Recording| {
        assert_eq!(flops_of(run, "aten::conv2d"), batch * 2 * 1_813_561_344);
        assert_eq!(flops_of(run, "aten::linear"), batch * 2 * 512 * 1000);
    };
    check(&traced);
    let profile = recording(include_bytes!("../../../examples/resnet18-b2.pt.trace.json.gz"));
    check(&import::join(vec![profile, traced])[0]);
}
