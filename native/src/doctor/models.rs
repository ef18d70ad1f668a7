//! The models that the checks run.

use crate::exec::Element::{Bool, F32, I32, I64};
use crate::exec::Sketch;

/// Weights of one size, so that each would take the pinned block of the one before it.
pub(super) fn chain_of_weights() -> Sketch {
    let mut model = Sketch::default();
    let mut value = model.input(F32, &[8, 64]);
    for _ in 0..8 {
        let weight = model.weight(&[64, 64]);
        value = model.op("MatMul", &[&value, &weight]);
    }
    model.output(&value);
    model
}

/// Between them, these launch every kernel, with every function and element type. The sizes are odd on purpose.
pub(super) fn single_ops() -> Vec<(String, Sketch)> {
    let mut cases = Vec::new();
    let mut case = |name: &str, build: &dyn Fn(&mut Sketch) -> String| {
        let mut model = Sketch::default();
        let result = build(&mut model);
        model.output(&result);
        cases.push((name.to_owned(), model));
    };
    // Integers from -9 to 9.
    let integers = |m: &mut Sketch, element, dims: &[i64]| {
        let (floats, ten) = (m.input(F32, dims), m.float(10.0));
        let scaled = m.op("Mul", &[&floats, &ten]);
        m.op_with("Cast", &[&scaled], &[("to", &[element as i64])])
    };
    let plain = |m: &mut Sketch, op: &str, shapes: &[&[i64]], attributes: &[(&str, &[i64])]| {
        let inputs: Vec<String> = shapes.iter().map(|dims| m.input(F32, dims)).collect();
        m.op_with(op, &Vec::from_iter(inputs.iter().map(String::as_str)), attributes)
    };

    for op in "Neg Abs Floor Ceil Sqrt Exp Log Sin Cos Tanh Sigmoid Erf Gelu Relu Reciprocal Trilu Transpose Softmax"
        .split(' ')
    {
        case(op, &|m| plain(m, op, &[&[3, 37, 129]], &[]));
    }
    for op in "Add Sub Mul Div Pow Min Max Equal Less LessOrEqual".split(' ') {
        case(op, &|m| plain(m, op, &[&[3, 1, 129], &[37, 1]], &[]));
        for element in [I32, I64] {
            case(&format!("{op} of {element}"), &|m| {
                let (a, b) = (integers(m, element, &[3, 1, 129]), integers(m, element, &[37, 1]));
                m.op(op, &[&a, &b])
            });
        }
    }
    case("Gelu by tanh", &|m| {
        let result = m.input(F32, &[999]);
        let result = m.op_with("Gelu", &[&result], &[("approximate", &[0])]);
        m.last_node().into_iter().for_each(|node| node.attribute[0].s = b"tanh".into());
        result
    });
    case("Pow of mixed types", &|m| {
        let (base, power) = (m.input(F32, &[999]), m.input(I64, &[999]));
        m.op("Pow", &[&base, &power])
    });
    case("Where and IsNaN", &|m| {
        let (root, other, mask) = (plain(m, "Sqrt", &[&[37, 129]], &[]), m.input(F32, &[129]), m.input(Bool, &[37, 1]));
        let is_nan = m.op("IsNaN", &[&root]);
        let either = m.op("Or", &[&is_nan, &mask]);
        m.op("Where", &[&either, &other, &root])
    });
    case("Clip", &|m| plain(m, "Clip", &[&[999], &[], &[]], &[]));
    case("Concat", &|m| plain(m, "Concat", &[&[3, 5, 7], &[3, 2, 7]], &[("axis", &[1])]));
    case("Dropout", &|m| {
        let (input, ratio, one) = (m.input(F32, &[999]), m.float(0.3), m.integers(&[], &[1]));
        let is_training = m.op_with("Cast", &[&one], &[("to", &[Bool as i64])]);
        m.op("Dropout", &[&input, &ratio, &is_training])
    });
    for (op, dims) in [("Gather", &[2, 3][..]), ("GatherElements", &[1, 2, 3]), ("GatherND", &[3, 2])] {
        case(op, &|m| {
            let (data, indices) = (m.input(F32, &[5, 6, 67]), m.integers(dims, &[4, -1, 0, 2, -5, 3]));
            m.op(op, &[&data, &indices])
        });
    }
    case("Softmax across rows", &|m| plain(m, "Softmax", &[&[3, 37, 5]], &[("axis", &[1])]));
    case("ReduceMean", &|m| plain(m, "ReduceMean", &[&[3, 5, 7, 37]], &[("axes", &[1, 3])]));
    case("LayerNormalization", &|m| plain(m, "LayerNormalization", &[&[5, 3, 129], &[129], &[129]], &[]));
    case("LRN", &|m| plain(m, "LRN", &[&[2, 7, 5, 5]], &[("size", &[4])]));
    for (op, counts_padding) in [("MaxPool", 0), ("AveragePool", 0), ("AveragePool", 1)] {
        let window =
            [("kernel_shape", &[3, 2][..]), ("strides", &[2, 1]), ("pads", &[1, 0, 1, 1]), ("ceil_mode", &[1])];
        case(op, &|m| {
            plain(m, op, &[&[2, 3, 12, 9]], &[&window[..], &[("count_include_pad", &[counts_padding])]].concat())
        });
    }
    case("Conv", &|m| plain(m, "Conv", &[&[2, 6, 17, 13], &[8, 6, 3, 3], &[8]], &[("pads", &[1, 1, 1, 1])]));
    case("Conv in groups, padded unevenly", &|m| {
        let settings = [("group", &[3][..]), ("pads", &[0, 1, 2, 0]), ("strides", &[2, 1]), ("dilations", &[1, 2])];
        plain(m, "Conv", &[&[2, 6, 17, 13], &[9, 2, 3, 2]], &settings)
    });
    case("Conv in 1-D", &|m| plain(m, "Conv", &[&[2, 3, 31], &[5, 3, 4]], &[]));
    case("Conv in 3-D", &|m| plain(m, "Conv", &[&[1, 3, 6, 7, 8], &[4, 3, 2, 3, 3]], &[]));
    case("MatMul of batches", &|m| plain(m, "MatMul", &[&[2, 3, 17, 33], &[2, 3, 33, 9]], &[]));
    case("MatMul with a shared factor", &|m| plain(m, "MatMul", &[&[17, 33], &[5, 33, 9]], &[]));
    case("Gemm, left transposed", &|m| plain(m, "Gemm", &[&[33, 17], &[33, 9], &[9]], &[("transA", &[1])]));
    case("Gemm, right transposed", &|m| plain(m, "Gemm", &[&[17, 33], &[9, 33]], &[("transB", &[1])]));
    cases
}

/// Residual convolutions and then attention, with shape arithmetic and an op that only the host has.
pub(super) fn convolutions_then_attention() -> Sketch {
    const WIDTH: i64 = 32;
    let mut m = Sketch::default();
    let convolve = |m: &mut Sketch, input: &str, channels: i64| {
        let (weights, bias) = (m.weight(&[WIDTH, channels, 3, 3]), m.weight(&[WIDTH]));
        let sums = m.op_with("Conv", &[input, &weights, &bias], &[("pads", &[1, 1, 1, 1])]);
        m.op("Relu", &[&sums])
    };
    let image = m.input(F32, &[2, 3, 32, 32]);
    let stem = convolve(&mut m, &image, 3);
    let mut value = m.op_with("MaxPool", &[&stem], &[("kernel_shape", &[2, 2]), ("strides", &[2, 2])]);
    for _ in 0..3 {
        let change = convolve(&mut m, &value, WIDTH);
        value = m.op("Add", &[&value, &change]);
    }

    let (outer, rest) = (m.op_with("Shape", &[&value], &[("end", &[2])]), m.integers(&[1], &[-1]));
    let flat = m.op_with("Concat", &[&outer, &rest], &[("axis", &[0])]);
    let keys = m.op("Reshape", &[&value, &flat]);
    let tokens = m.op_with("Transpose", &[&keys], &[("perm", &[0, 2, 1])]);
    let (scale, projection) = (m.weight(&[WIDTH]), m.weight(&[WIDTH, WIDTH]));
    let tokens = m.op("LayerNormalization", &[&tokens, &scale]);
    let queries = m.op("MatMul", &[&tokens, &projection]);
    let scores = m.op("MatMul", &[&queries, &keys]);
    let attention = m.op("Softmax", &[&scores]);
    let (mixed, axis) = (m.op("MatMul", &[&attention, &tokens]), m.integers(&[], &[2]));
    let running = m.op("CumSum", &[&mixed, &axis]);
    let result = m.op("Gelu", &[&running]);
    m.output(&result);
    m
}
