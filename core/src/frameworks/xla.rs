//! What the names in an XLA program mean. JAX wraps a scope's name in those of its transformations, as in
//! `transpose(jvp(Dense_0))`.

use crate::tensor::DataType;

pub(super) const JAX_PACKAGE: &str = "jax";

/// The two halves of an asynchronous copy.
pub(super) const COPY_OPS: [&str; 2] = ["copy-start", "copy-done"];

/// `jax.grad` runs the forward pass as a Jacobian-vector product, and the backward pass as its transpose.
const FORWARD_SCOPE: &str = "jvp(";
const BACKWARD_SCOPE: &str = "transpose(jvp(";

/// The transformations that JAX writes around a scope's name.
const TRANSFORMATIONS: [&str; 9] = ["jvp", "transpose", "vmap", "pmap", "xla_pmap", "shmap", "remat", "jit", "pjit"];

/// The lines of a device's profile that repeat its work, grouped in some way, or that describe it.
const SUMMARY_LINES: [&str; 16] = [
    "Steps",
    "XLA Modules",
    "XLA Ops",
    "Async XLA Ops",
    "XLA TraceMe",
    "Framework Ops",
    "Framework Name Scope",
    "TensorFlow Ops",
    "TensorFlow Name Scope",
    "Source code",
    "Launch Stats",
    "Sparse Core Steps",
    "Sparse Core Modules",
    "Sparse Core Syncs",
    "Tensor Core Sync Flag",
    "_counters_",
];

pub(super) fn is_forward_scope(scope: &str) -> bool {
    scope.starts_with(FORWARD_SCOPE)
}

pub(super) fn is_backward_scope(scope: &str) -> bool {
    scope.starts_with(BACKWARD_SCOPE)
}

/// Whether a scope names a compiled function, as `jit(train_step)` does, and not a module.
pub(crate) fn is_jit_scope(scope: &str) -> bool {
    let mut rest = scope;
    while let Some((transformation, inner)) = outer_transformation(rest) {
        if transformation.ends_with("jit") {
            return true;
        }
        rest = inner;
    }
    false
}

/// Turns `transpose(jvp(Dense_0))` into `Dense_0`. Any other scope, such as `loss (fp32)`, stays as it is.
pub(crate) fn without_transformations(scope: &str) -> &str {
    let mut rest = scope;
    while let Some((_, inner)) = outer_transformation(rest) {
        rest = inner;
    }
    rest
}

/// Splits `vmap(jvp(f))` into `vmap` and `jvp(f)`.
fn outer_transformation(scope: &str) -> Option<(&str, &str)> {
    let (name, inner) = scope.strip_suffix(')')?.split_once('(')?;
    // JAX transposes only what it has transformed already, so `transpose(x)` is a user's own name.
    let is_transformation = TRANSFORMATIONS.contains(&name) && (name != "transpose" || opens_transformation(inner));
    if is_transformation { Some((name, inner)) } else { None }
}

fn opens_transformation(scope: &str) -> bool {
    scope.split_once('(').is_some_and(|(name, _)| TRANSFORMATIONS.contains(&name))
}

/// Turns the path `jvp(a/b)/c` into `jvp(a)/b/c`, so that each of its scopes can be read alone.
pub(crate) fn with_whole_scopes(path: &str) -> String {
    let mut whole = String::with_capacity(path.len());
    let mut closed_early = 0;
    for scope in path.split('/') {
        let opened = scope.matches('(').count();
        let closed = scope.matches(')').count();
        whole.push_str(scope);
        if opened > closed && opens_transformation(scope) {
            closed_early += opened - closed;
            whole.push_str(&")".repeat(opened - closed));
        }
        for _ in opened..closed {
            if closed_early > 0 && whole.ends_with(')') {
                closed_early -= 1;
                whole.pop();
            }
        }
        whole.push('/');
    }
    whole.pop();
    whole
}

/// What one line of a device's profile holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeviceLine {
    /// The kernels and copies of one of a GPU's streams.
    Stream,
    /// The instructions that a TPU ran. That of a loop or a call contains those of its body.
    Instructions,
    /// Work that another line lists too.
    Summary,
    Unknown,
}

impl DeviceLine {
    /// A device that has streams lists its instructions only as a summary of them.
    pub(crate) fn named(name: &str, device_has_streams: bool) -> Self {
        if is_stream_line(name) {
            Self::Stream
        } else if matches!(name, "XLA Ops" | "Sparse Core Ops") && !device_has_streams {
            Self::Instructions
        } else if SUMMARY_LINES.contains(&name) {
            Self::Summary
        } else {
            Self::Unknown
        }
    }
}

pub(crate) fn is_stream_line(name: &str) -> bool {
    name.starts_with("Stream")
}

/// Gives `loader.py:12 next_batch` for the Python tracer's event `$loader.py:12 next_batch`.
pub(crate) fn python_call_of_event(name: &str) -> Option<&str> {
    name.strip_prefix('$')
}

/// Whether an instruction or a kernel stands for several instructions that XLA launches as one CUDA graph.
pub(crate) fn is_command_buffer(name: &str) -> bool {
    name.starts_with("command_buffer")
}

/// Whether an event on the host is the launch of such a graph.
pub(crate) fn launches_command_buffer(event: &str) -> bool {
    event == "command_buffer::execute"
}

/// Whether the buffers of this colour, which is XLA's word for a memory space, are in pinned or plain host memory.
pub(crate) fn is_host_color(color: i64) -> bool {
    matches!(color, 5 | 6)
}

/// Whether an instruction runs other computations as steps of their own, as a fusion does not.
pub(crate) fn is_control_flow(opcode: &str) -> bool {
    matches!(opcode, "while" | "call" | "conditional" | "async-start")
}

/// An instruction is named by its kind and a number, as in `loop_add_fusion.5`.
pub(crate) fn instruction_kind(name: &str) -> &str {
    name.split_once('.').map_or(name, |(kind, _)| kind)
}

/// Whether an instruction only names memory that exists already.
pub(crate) fn moves_nothing(opcode: &str) -> bool {
    matches!(opcode, "parameter" | "constant" | "tuple" | "get-tuple-element" | "bitcast" | "opt-barrier" | "after-all")
}

/// XLA counts transcendental functions and random numbers apart from its FLOPs, and a sequence not at all.
const UNCOUNTED_ELEMENTWISE_OPS: &str = "acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exponential \
    exponential-minus-one log log-plus-one logistic power rsqrt sine sinh sqrt tan tanh rng rng-bit-generator iota";

pub(crate) fn counts_as_arithmetic(elementwise_opcode: &str) -> bool {
    !UNCOUNTED_ELEMENTWISE_OPS.split(' ').any(|opcode| opcode == elementwise_opcode)
}

/// Whether a framework's op, such as `jit(f)/dot_general`, multiplies matrices. A TPU does that as a convolution.
pub(crate) fn is_matrix_product(source_op: &str) -> bool {
    let op = source_op.rsplit('/').next().unwrap_or_default();
    ["dot_general", "MatMul", "Einsum"].iter().any(|name| op.contains(name))
}

/// The opcode that does most of a fusion's work, as far as a name such as `input_reduce_fusion` tells it.
pub(crate) fn fusion_leader(kind: &str) -> Option<&str> {
    if let Some(opcode) = kind.strip_prefix("wrapped_") {
        return Some(opcode);
    }
    if kind.starts_with("gemm_fusion") || kind.starts_with("triton_gemm") {
        return Some("dot");
    }
    let (words, _) = kind.split_once("_fusion")?;
    let leaders = ["convolution", "dot", "reduce", "scatter", "gather"];
    let leader = leaders.into_iter().find(|opcode| words.split('_').any(|word| word == *opcode));
    leader.or(if words.starts_with("loop") { Some("loop_fusion") } else { words.rsplit('_').next() })
}

/// The element type that a program's text writes as `bf16` or `s32`.
pub(crate) fn element_type(name: &str) -> Option<DataType> {
    let prefixes = [("pred", "bool"), ("bf", "bfloat"), ("f8", "float8_"), ("f", "float"), ("s", "int"), ("u", "uint")];
    let (short, long) = prefixes.into_iter().find(|(short, _)| name.starts_with(short))?;
    DataType::named(&name.replacen(short, long, 1))
}
