//! ONNX models: shape inference, and the costs that follow from shapes.

use crate::support::{Random, assert_says, refusal, warning_codes};
use highwater_core::Recording;
use highwater_core::import::{self, Options};
use highwater_core::report::Report;
use highwater_proto::onnx::tensor_shape_proto::Dimension;
use highwater_proto::onnx::*;
use prost::Message;
use wasm_bindgen_test::wasm_bindgen_test;

/// ONNX's number for float32.
const FLOAT: i32 = 1;

/// Parses a line such as "out = Op(in, in) attribute=1,2".
fn node(line: &str) -> NodeProto {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (op, after_op) = call.split_once('(').unwrap();
    let (inputs, attributes) = after_op.split_once(')').unwrap();
    let names = |list: &str| list.split_terminator(", ").map(str::to_owned).collect();
    let attribute = attributes.split_whitespace().map(attribute).collect();
    NodeProto { input: names(inputs), output: names(outputs), op_type: op.into(), attribute, ..Default::default() }
}

/// Parses "name=1,2" into an attribute that can be read as a list or as its first number.
fn attribute(text: &str) -> AttributeProto {
    let (name, values) = text.split_once('=').unwrap();
    let ints: Vec<i64> = values.split(',').map(|value| value.parse().unwrap()).collect();
    AttributeProto { name: name.into(), i: ints[0], ints, ..Default::default() }
}

/// Parses a shape such as "batch 3 ?", in which "?" is a dynamic dimension without a name.
fn float_type(shape: &str) -> TypeProto {
    let dim = |text: &str| Dimension { dim_value: text.parse().ok(), dim_param: text.trim_matches('?').into() };
    let shape = Some(TensorShapeProto { dim: shape.split(' ').map(dim).collect() });
    TypeProto { tensor_type: Some(type_proto::Tensor { elem_type: FLOAT, shape }) }
}

fn weight(name: &str, dims: &[i64]) -> TensorProto {
    let element_count = dims.iter().product::<i64>() as usize;
    let raw_data = vec![7; size_of::<f32>() * element_count];
    TensorProto { name: name.into(), dims: dims.to_vec(), data_type: FLOAT, raw_data, ..Default::default() }
}

/// A model with one float32 input `x`, float32 weights, and the last node's result as its output.
fn model(input_shape: &str, weights: &[(&str, &[i64])], lines: &[&str]) -> Vec<u8> {
    let node: Vec<_> = lines.iter().map(|line| node(line)).collect();
    let graph = GraphProto {
        input: vec![ValueInfoProto { name: "x".into(), r#type: Some(float_type(input_shape)) }],
        output: vec![ValueInfoProto { name: node.last().unwrap().output[0].clone(), r#type: None }],
        initializer: weights.iter().map(|(name, dims)| weight(name, dims)).collect(),
        node,
        value_info: Vec::new(),
    };
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 18 }];
    ModelProto { ir_version: 8, graph: Some(graph), opset_import }.encode_to_vec()
}

fn read(model: &[u8], dims: &[(&str, u64)]) -> Recording {
    let mut options = Options::default();
    options.dims.extend(dims.iter().map(|(name, size)| ((*name).to_owned(), *size)));
    import::read_with("model", model, &options).unwrap()
}

/// The multiply-accumulates, the parameters' bytes and the peak of the activations' bytes.
fn costs(recording: &Recording) -> [Option<u64>; 3] {
    let graph = Report::of(recording).graph.unwrap();
    [graph.macs, graph.parameter_bytes, graph.peak_activation_bytes]
}

fn last_shape(recording: &Recording) -> Option<String> {
    let (_, last_op) = recording.graph().unwrap().ops().last().unwrap();
    last_op.outputs.last().unwrap().shape.as_ref().map(ToString::to_string)
}

fn convnet() -> Vec<u8> {
    let lines = [
        "a = Conv(x, filters) pads=1,1,1,1",
        "b = Relu(a)",
        "c = Add(a, b)",
        "d = MaxPool(c) kernel_shape=2,2 strides=2,2",
        "shape = Shape(d)",
        "first = Constant() value_int=0",
        "rest = Constant() value_ints=-1",
        "count = Gather(shape, first)",
        "counts = Unsqueeze(count) axes=0",
        "flat_shape = Concat(counts, rest) axis=0",
        "flat = Reshape(d, flat_shape)",
        "y = Gemm(flat, dense) transB=1",
    ];
    model("batch 3 8 ?", &[("filters", &[16, 3, 3, 3]), ("dense", &[10, 256]), ("unread", &[99])], &lines)
}

#[wasm_bindgen_test(unsupported = test)]
fn costs_follow_from_shapes_that_the_model_computes() {
    let recording = read(&convnet(), &[("batch", 2), ("x[3]", 8)]);
    let feature_map = 2 * 16 * 8 * 8;
    let macs = feature_map * 27 + 2 * 10 * 256;
    let parameter_bytes = 4 * (16 * 27 + 2560);
    let peak_activation_bytes = 3 * 4 * feature_map;
    assert_eq!(costs(&recording), [Some(macs), Some(parameter_bytes), Some(peak_activation_bytes)]);
    assert_eq!(last_shape(&recording).as_deref(), Some("[2, 10]"));
    let report = Report::of(&recording);
    assert_eq!(report.graph.unwrap().nodes, 12);
    assert_eq!(report.warnings, []);
    let holders: Vec<_> =
        report.memory[0].live_at_peak.holders.iter().map(|holder| holder.op.as_deref().unwrap()).collect();
    assert_eq!(holders, ["Conv", "Relu", "Add"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn missing_and_unused_dimensions_are_named() {
    let recording = read(&convnet(), &[("btach", 2)]);
    assert_eq!(costs(&recording), [None, Some(4 * (16 * 27 + 2560)), None]);
    assert_says(&recording.warnings()[0].message, "--dim batch=N --dim x[3]=N");
    assert_says(&recording.warnings()[1].message, "named btach");
}

#[wasm_bindgen_test(unsupported = test)]
fn what_is_not_understood_gives_no_number() {
    for (op, code) in [("a = Homemade(x)", "unknown-op"), ("a = MatMul(x, w)", "unknown-shape")] {
        let recording = read(&model("2 3", &[("w", &[4, 4])], &[op, "y = MatMul(a, w)"]), &[]);
        assert_eq!(costs(&recording), [None, Some(64), None]);
        assert_eq!(last_shape(&recording), None);
        assert_eq!(warning_codes(&Report::of(&recording)), [code]);
        assert_eq!(recording.warnings()[0].count, 1);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn shape_rules() {
    let cases: [(&[&str], &str); 9] = [
        (&["y = AveragePool(x) kernel_shape=2,2 strides=2,2 ceil_mode=1"], "[2, 3, 3, 4]"),
        (&["y = ReduceMean(x) axes=-1,0 keepdims=0"], "[3, 5]"),
        (&["y = Flatten(x) axis=-1"], "[30, 7]"),
        (&["y = Slice(x) starts=-1 ends=-99 axes=3 steps=-3"], "[2, 3, 5, 3]"),
        (&["a, b, c = Split(x) axis=3"], "[2, 3, 5, 1]"),
        (&["t = Transpose(x) perm=0,1,3,2", "y = MatMul(x, t)"], "[2, 3, 5, 5]"),
        (&["s = Shape(x) start=-2", "d = Mul(s, s)", "y = ConstantOfShape(d)"], "[25, 49]"),
        (&["a = Constant() value_int=1", "n = Size(x)", "b = Constant() value_int=100", "y = Range(a, n, b)"], "[3]"),
        (
            &[
                "s = Constant() value_ints=4,-1",
                "o = Constant() value_int=1",
                "m = Less(s, o)",
                "t = Where(m, o, s)",
                "y = Expand(o, t)",
            ],
            "[4, 1]",
        ),
    ];
    for (lines, shape) in cases {
        assert_eq!(last_shape(&read(&model("2 3 5 7", &[], lines), &[])).as_deref(), Some(shape), "{lines:?}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_broken_model_is_refused() {
    assert_says(refusal(model("1", &[], &["y = Relu(z)"])), "reads \"z\", which is not an input");
    let whole = convnet();
    for length in [whole.len() / 2, whole.len() - 4] {
        assert_says(refusal(&whole[..length]), "ends too early");
    }
}

/// One or two numbers, which are often extreme, with a comma between them.
fn random_numbers(random: &mut Random) -> String {
    let choices = [0, 1, 1, 2, 3, -1, -2, 1 << 30, 1 << 49, i64::MAX, i64::MIN];
    let count = 1 + random.index(2);
    let numbers: Vec<_> = (0..count).map(|_| random.pick(&choices).to_string()).collect();
    numbers.join(",")
}

/// A line for [`node`] with any op and attributes, whose inputs are among `x`, `a` and `b`.
fn random_op(random: &mut Random) -> String {
    let ops = "Conv MaxPool Slice Split Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Gather GatherND \
               Range Shape ConstantOfShape ReduceSum ArgMax LayerNormalization Gemm MatMul Div Mod Pad Resize \
               ConvTranspose TopK OneHot DepthToSpace SpaceToDepth Attention LSTM QLinearConv ReduceProd";
    let attribute_names = "axis axes starts ends steps split perm pads strides dilations kernel_shape ceil_mode group \
                           start end batch_dims sizes output_shape output_padding blocksize k q_num_heads kv_num_heads";
    let ops: Vec<_> = ops.split(' ').collect();
    let attribute_names: Vec<_> = attribute_names.split(' ').collect();

    let mut attributes = String::new();
    for _ in 0..random.index(7) {
        attributes += &format!(" {}={}", random.pick(&attribute_names), random_numbers(random));
    }
    let input_count = 1 + random.index(4);
    let inputs: Vec<_> = (0..input_count).map(|_| random.pick(&["x", "x", "a", "b"])).collect();
    format!("y = {}({}){attributes}", random.pick(&ops), inputs.join(", "))
}

#[wasm_bindgen_test(unsupported = test)]
fn any_attribute_gives_a_plausible_shape_or_none() {
    let mut random = Random(5);
    let mut known_shapes = 0;
    for _ in 0..6_000 {
        let op = random_op(&mut random);
        let constant_a = format!("a = Constant() value_ints={}", random_numbers(&mut random));
        let constant_b = format!("b = Constant() value_ints={}", random_numbers(&mut random));
        let input_shape = random.pick(&["2 2 3", "0 4", "5"]);
        let recording = read(&model(input_shape, &[], &[&constant_a, &constant_b, &op]), &[]);
        if let Some(shape) = last_shape(&recording) {
            assert!(!shape.contains('?'), "{op}");
            known_shapes += 1;
        }
    }
    assert!(known_shapes > 500, "{known_shapes}");
}
