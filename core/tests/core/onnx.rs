use crate::support::{Random, assert_says, refusal, warning_codes};
use highwater_core::Recording;
use highwater_core::import::{self, Options};
use highwater_core::report::Report;
use highwater_proto::onnx::tensor_shape_proto::Dimension;
use highwater_proto::onnx::*;
use prost::Message;
use wasm_bindgen_test::wasm_bindgen_test;

/// From "out = Op(in, in) attribute=1,2".
fn node(line: &str) -> NodeProto {
    let (outputs, rest) = line.split_once(" = ").unwrap();
    let (op, (inputs, attributes)) =
        rest.split_once('(').map(|(op, rest)| (op, rest.split_once(')').unwrap())).unwrap();
    let names = |list: &str| list.split_terminator(", ").map(str::to_owned).collect();
    let attribute = |text: &str| {
        let (name, values) = text.split_once('=').unwrap();
        let ints: Vec<i64> = values.split(',').map(|value| value.parse().unwrap()).collect();
        AttributeProto { name: name.into(), i: ints[0], ints, ..Default::default() }
    };
    let attribute = attributes.split_whitespace().map(attribute).collect();
    NodeProto { input: names(inputs), output: names(outputs), op_type: op.into(), attribute, ..Default::default() }
}

/// It has one float32 input `x`, float32 weights, and the last node's result as its output.
fn model(input: &str, weights: &[(&str, &[i64])], lines: &[&str]) -> Vec<u8> {
    let dim = |text: &str| Dimension { dim_value: text.parse().ok(), dim_param: text.trim_matches('?').into() };
    let shape = Some(TensorShapeProto { dim: input.split(' ').map(dim).collect() });
    let typed = TypeProto { tensor_type: Some(type_proto::Tensor { elem_type: 1, shape }) };
    let weight = |(name, dims): &(&str, &[i64])| {
        let raw_data = vec![7; 4 * dims.iter().product::<i64>() as usize];
        TensorProto { name: (*name).into(), dims: dims.to_vec(), data_type: 1, raw_data, ..Default::default() }
    };
    let node: Vec<_> = lines.iter().map(|line| node(line)).collect();
    let graph = GraphProto {
        input: vec![ValueInfoProto { name: "x".into(), r#type: Some(typed) }],
        output: vec![ValueInfoProto { name: node.last().unwrap().output[0].clone(), r#type: None }],
        initializer: weights.iter().map(weight).collect(),
        node,
    };
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 18 }];
    ModelProto { ir_version: 8, graph: Some(graph), opset_import }.encode_to_vec()
}

fn read(model: &[u8], dims: &[(&str, u64)]) -> Recording {
    let mut options = Options::default();
    options.dims.extend(dims.iter().map(|(name, size)| ((*name).to_owned(), *size)));
    import::read_with("model", model, &options).unwrap()
}

fn costs(recording: &Recording) -> [Option<u64>; 3] {
    let graph = Report::of(recording).graph.unwrap();
    [graph.macs, graph.parameter_bytes, graph.peak_activation_bytes]
}

fn last_shape(recording: &Recording) -> Option<String> {
    recording.graph().unwrap().ops().last().unwrap().1.outputs.last().unwrap().shape.as_ref().map(ToString::to_string)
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
    assert_eq!(
        costs(&recording),
        [feature_map * 27 + 2 * 10 * 256, 4 * (16 * 27 + 2560), 3 * 4 * feature_map].map(Some)
    );
    let report = Report::of(&recording);
    assert_eq!(
        (last_shape(&recording).unwrap().as_str(), report.graph.unwrap().nodes, report.warnings),
        ("[2, 10]", 12, vec![])
    );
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
        assert_eq!((costs(&recording), last_shape(&recording)), ([None, Some(64), None], None));
        assert_eq!((warning_codes(&Report::of(&recording)), recording.warnings()[0].count), (vec![code], 1));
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
    assert_says(refusal(model("1", &[], &["y = Relu(z)"])), "reads \"z\", which nothing before it makes");
    let whole = convnet();
    [whole.len() / 2, whole.len() - 4]
        .into_iter()
        .for_each(|length| assert_says(refusal(&whole[..length]), "ends too early"));
}

#[wasm_bindgen_test(unsupported = test)]
fn any_attribute_gives_a_plausible_shape_or_none() {
    let ops = "Conv MaxPool Slice Split Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Gather GatherND Range Shape \
               ConstantOfShape ReduceSum ArgMax LayerNormalization Gemm MatMul Div Mod";
    let names = "axis axes starts ends steps split perm pads strides dilations kernel_shape ceil_mode group start end batch_dims";
    let numbers = [0, 1, 1, 2, 3, -1, -2, 1 << 30, 1 << 49, i64::MAX, i64::MIN];
    let (ops, names): (Vec<_>, Vec<_>) = (ops.split_whitespace().collect(), names.split(' ').collect());
    let (mut random, mut known) = (Random(5), 0);
    for _ in 0..4_000 {
        let mut pick = |from: usize| random.index(from);
        let list = |pick: &mut dyn FnMut(usize) -> usize| {
            Vec::from_iter((0..=pick(2)).map(|_| numbers[pick(numbers.len())].to_string())).join(",")
        };
        let attributes =
            String::from_iter((0..pick(7)).map(|_| format!(" {}={}", names[pick(names.len())], list(&mut pick))));
        let inputs = Vec::from_iter((0..=pick(4)).map(|_| ["x", "x", "a", "b"][pick(4)])).join(", ");
        let op = format!("y = {}({inputs}){attributes}", ops[pick(ops.len())]);
        let [a, b] = ["a", "b"].map(|name| format!("{name} = Constant() value_ints={}", list(&mut pick)));
        let recording = read(&model(["2 2 3", "0 4", "5"][pick(3)], &[], &[&a, &b, &op]), &[]);
        known += u32::from(last_shape(&recording).inspect(|shape| assert!(!shape.contains('?'), "{op}")).is_some());
    }
    assert!(known > 500, "{known}");
}
