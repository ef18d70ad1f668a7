//! The spans by which Dynamo, JAX and TensorFlow show that they compile or trace a function.

/// What turns a Python function into a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Compiler {
    Dynamo,
    Jax,
    Tensorflow,
}

/// One of the programs that were made of a function.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    /// The function's name. Dynamo gives only the number of its frame.
    pub(crate) function: &'a str,
    pub(crate) is_first: bool,
}

/// Older releases name the span `_compile.<locals>.compile_inner (dynamo_timed)`.
pub(crate) fn is_dynamo_compilation(span: &str) -> bool {
    span.starts_with("_compile.") && span.ends_with("compile_inner (dynamo_timed)")
}

/// Reads an id such as `3/1`, the second version of frame 3, from the note that precedes a compilation.
pub(crate) fn dynamo_version_to_compile(span: &str) -> Option<Version<'_>> {
    let (_, id) = span.strip_prefix("entire_frame_compile_data:")?.split_once("compile_id=")?;
    dynamo_version(id.split(',').next()?)
}

/// Reads the same id from the span in which the compiled code runs.
pub(crate) fn dynamo_version_that_runs(span: &str) -> Option<Version<'_>> {
    dynamo_version(span.strip_prefix("Torch-Compiled Region: ")?)
}

fn dynamo_version(id: &str) -> Option<Version<'_>> {
    let (function, version) = id.rsplit_once('/')?;
    // An analysis that was restarted adds its attempt, as in `0/0_1`.
    let number: u32 = version.split('_').next()?.parse().ok()?;
    Some(Version { function, is_first: number == 0 })
}

/// The function that a span such as `PjitFunction(train_step)` calls.
pub(crate) fn jax_function(span: &str) -> Option<&str> {
    span.strip_prefix("PjitFunction(")?.strip_suffix(')')
}

pub(crate) fn is_jax_compilation(span: &str) -> bool {
    matches!(span, "backend_compile" | "backend_compile_and_load")
}

/// The ops that commonly set up a model. Outside `jit`, JAX compiles each once for every shape.
const JAX_SETUP_OPS: &str = "add broadcast_in_dim concatenate convert_element_type copy dot_general dynamic_slice iota \
    matmul multiply reshape slice sqrt squeeze subtract transpose true_divide";

/// Whether a jitted function is likely to be one of JAX's own. Most of those are private.
pub(crate) fn is_jax_op(function: &str) -> bool {
    function.starts_with('_') || JAX_SETUP_OPS.split(' ').any(|op| op == function)
}

const TRACING_NOTE: &str = " (tracing ";

/// A `tf.function` that makes variables is traced twice in its first call.
const TRACINGS_OF_FIRST_CALL: i64 = 2;

/// Whether the stat `tf_function_call` says that the call traced its function.
pub(crate) fn is_traced_call(mode: &[u8]) -> bool {
    mode.starts_with(b"traced")
}

/// Spans keep no stats, so a call that traced its function says so in its name.
pub(crate) fn span_of_tracing(function: &str, count: i64) -> String {
    format!("{function}{TRACING_NOTE}{count})")
}

/// Reads a name that [`span_of_tracing`] gave.
pub(crate) fn tensorflow_version(span: &str) -> Option<Version<'_>> {
    let (function, count) = span.strip_suffix(')')?.rsplit_once(TRACING_NOTE)?;
    Some(Version { function, is_first: count.parse::<i64>().ok()? <= TRACINGS_OF_FIRST_CALL })
}
