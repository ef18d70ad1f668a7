//! What TensorFlow's names mean.

use crate::graph::{NodeKind, NodeRef};

pub(super) const PACKAGE: &str = "tensorflow";

/// The op whose output the caller feeds.
pub(crate) const INPUT_OP: &str = "Placeholder";

/// The ops whose output is a variable's own memory.
pub(super) const VARIABLE_OPS: [&str; 2] = ["ReadVariableOp", "VariableV2"];

/// The ops whose output is memory that outlives a step: a constant's or a variable's.
const LASTING_BUFFER_OPS: [&str; 5] = ["Const", "HostConst", "Variable", "VariableV2", "ReadVariableOp"];

/// The ops whose time includes that of a function's ops.
const FUNCTION_CALL_OPS: [&str; 8] = [
    "PartitionedCall",
    "StatefulPartitionedCall",
    "If",
    "StatelessIf",
    "Case",
    "StatelessCase",
    "While",
    "StatelessWhile",
];

/// The ops whose kernels say nothing of where their arguments are, since they only hand them to a function.
const FUNCTION_KERNEL_OPS: [&str; 5] =
    ["SymbolicGradient", "PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile"];

/// How the scopes of `tf.gradients` and `tf.GradientTape` begin.
const BACKWARD_SCOPES: [&str; 2] = ["gradients", "gradient_tape"];

pub(super) fn is_backward_scope(scope: &str) -> bool {
    BACKWARD_SCOPES.iter().any(|prefix| scope.starts_with(prefix))
}

/// Whether a scope in the backward pass holds the gradient of one op, as `Conv2D_grad` does.
pub(crate) fn is_op_gradient_scope(scope: &str) -> bool {
    scope.ends_with("_grad")
}

/// Whether an op is an optimizer's update, such as `ApplyAdam` or `ResourceSparseApplyMomentum`.
pub(crate) fn is_optimizer_op(op: &str) -> bool {
    op.trim_start_matches("Resource").trim_start_matches("Sparse").starts_with("Apply")
}

/// Whether an op stands for other ops: those of a function, or those of a program that was converted from JAX.
pub(crate) fn hides_its_work(op: &str) -> bool {
    runs_function(op) || op == "XlaCallModule"
}

/// Whether an op runs the function in its attribute `f` exactly once.
pub(crate) fn is_plain_call(op: &str) -> bool {
    matches!(op, "PartitionedCall" | "StatefulPartitionedCall")
}

/// Whether an op's output goes back to the start of a `while` loop.
pub(crate) fn closes_loop(op: &str) -> bool {
    op.ends_with("NextIteration")
}

pub(crate) fn node_kind(op: &str) -> NodeKind {
    match op {
        "Const" | "HostConst" => NodeKind::Constant,
        "Variable" | "VariableV2" | "VarHandleOp" => NodeKind::Variable,
        "_Send" | "_HostSend" => NodeKind::Send,
        _ => NodeKind::Compute,
    }
}

pub(crate) fn returns_lasting_buffer(op: &str) -> bool {
    LASTING_BUFFER_OPS.contains(&op)
}

/// Whether an op may give a variable a new buffer.
pub(crate) fn assigns_variable(op: &str) -> bool {
    op == "AssignVariableOp"
}

pub(crate) fn runs_function(op: &str) -> bool {
    FUNCTION_CALL_OPS.contains(&op)
}

pub(crate) fn kernel_only_runs_function(op: &str) -> bool {
    FUNCTION_KERNEL_OPS.contains(&op)
}

/// Whether a node sends a tensor to another device, or receives one.
pub(super) fn is_transfer(node: NodeRef) -> bool {
    node.op.ends_with("Recv") || (node.kind == NodeKind::Send && node.op.ends_with("Send"))
}

/// What a GPU's tracer lists under a device name of its own, such as `/device:GPU:0/stream:all`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TracerList {
    /// The kernels of all streams.
    AllStreams,
    /// The kernels and copies of one stream, which the other two lists repeat.
    OneStream,
    Copies,
}

impl TracerList {
    /// Gives the list with the name of its GPU, such as `GPU:0`. Returns `None` for an ordinary device.
    pub(crate) fn of_device(device: &str) -> Option<(Self, &str)> {
        let (path, last) = device.rsplit_once('/')?;
        let list = if last == "stream:all" {
            Self::AllStreams
        } else if last.starts_with("stream:") {
            Self::OneStream
        } else if last.starts_with("memcpy") {
            Self::Copies
        } else {
            return None;
        };
        let gpu = path.rsplit('/').next()?;
        Some((list, gpu.trim_start_matches("device:")))
    }

    /// Whether the work of this name in this list is a copy.
    pub(crate) fn is_copy(self, name: &str) -> bool {
        self == Self::Copies || name.starts_with("MEMCPY") || name.starts_with("Memcpy")
    }

    /// Whether a kernel or copy in this list is counted from another. `has_list` tells which lists its GPU has.
    pub(crate) fn is_repeat(self, is_copy: bool, has_list: impl Fn(Self) -> bool) -> bool {
        match self {
            Self::Copies => false,
            Self::AllStreams => is_copy && has_list(Self::Copies),
            Self::OneStream => has_list(Self::AllStreams) || (is_copy && has_list(Self::Copies)),
        }
    }
}

/// Whether a device's name is that of the host's tracer, which repeats the ops.
pub(crate) fn is_host_tracer(device: &str) -> bool {
    device.starts_with("/host:")
}

/// The op of which this one is a later version or a rewritten form, as `MatMul` is for `_MklNativeFusedMatMul`.
pub(crate) fn plain_op(op: &str) -> &str {
    let name = op.trim_start_matches('_').trim_start_matches("Mkl").trim_start_matches("Native");
    let unnumbered = name.trim_end_matches(|last: char| last.is_ascii_digit());
    unnumbered.strip_suffix('V').unwrap_or(name)
}
