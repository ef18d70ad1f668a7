//! What the names in an ONNX model's graph mean.

use crate::graph::{NodeKind, NodeRef};

/// The op of the node that stands for one of a model's weights.
pub(crate) const WEIGHT_OP: &str = "initializer";

/// How the names of the ops begin that a runtime adds to a model to copy between the host and a device.
const COPY_OP_PREFIXES: [&str; 2] = ["Memcpy", "CopyTo"];

pub(crate) fn is_copy_op(op: &str) -> bool {
    COPY_OP_PREFIXES.iter().any(|prefix| op.starts_with(prefix))
}

pub(crate) fn is_weight(node: NodeRef) -> bool {
    node.kind == NodeKind::Boundary && node.op == WEIGHT_OP
}

pub(crate) const CPU_PROVIDER: &str = "CPUExecutionProvider";

/// The execution providers that compute on the CPU, or may do so, without the suffix that all providers have.
const HOST_PROVIDERS: [&str; 7] = ["CPU", "Dnnl", "Xnnpack", "ACL", "ArmNN", "OpenVINO", "Azure"];

/// Whether a node's device is one of ONNX Runtime's execution providers for an accelerator.
pub(crate) fn is_accelerator_provider(device: &str) -> bool {
    device.strip_suffix("ExecutionProvider").is_some_and(|name| !HOST_PROVIDERS.contains(&name))
}

/// Whether an op's time includes that of other nodes.
pub(crate) fn runs_subgraph(op: &str) -> bool {
    matches!(op, "If" | "Loop" | "Scan" | "BeamSearch" | "GreedySearch" | "Sampling")
}

/// The ops with which exporters compute shapes.
const SHAPE_OPS: &str = "Abs Add And Cast Ceil Clip Concat Constant ConstantOfShape Div Equal Expand Floor Gather Greater \
    GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceMax ReduceMin \
    ReduceProd Reshape ScatterND Shape Size Slice Split Sqrt Squeeze Sub Transpose Unsqueeze Where";

pub(crate) fn is_used_on_shapes(op: &str) -> bool {
    SHAPE_OPS.split(' ').any(|listed| listed == op)
}
