//! What Highwater knows about each framework's names and habits, one file for each.
//!
//! A Chrome trace or an XLA profile does not say which framework wrote it. The functions in this file therefore match
//! a name against every framework's tables.

pub(crate) mod compilers;
pub(crate) mod gpu_libraries;
pub(crate) mod kernel_kinds;
pub(crate) mod kernel_names;
pub(crate) mod onnx;
pub(crate) mod python;
pub(crate) mod pytorch;
pub(crate) mod remedies;
pub(crate) mod tensorflow;
pub(crate) mod waits;
pub(crate) mod xla;

use crate::graph::{NodeKind, NodeRef};
use python::CodeAuthor;

/// The installed packages that are frameworks, as against libraries that are built on one.
const FRAMEWORK_PACKAGES: [&str; 3] = [pytorch::PACKAGE, tensorflow::PACKAGE, xla::JAX_PACKAGE];

/// What every framework calls an optimizer's source file or its scope in a graph.
const OPTIMIZER_NAMES: [&str; 6] = ["optimizer", "optimizers", "optim", "adam", "adamw", "sgd"];

/// The folders in which frameworks and libraries keep their optimizers.
const OPTIMIZER_FOLDERS: [&str; 2] = ["optim", "optimizers"];

/// The functions in which an optimizer updates parameters.
const OPTIMIZER_STEPS: [&str; 5] = [pytorch::OPTIMIZER_STEP, "_step", "update", "update_step", "apply_gradients"];

/// The other functions in which a library's optimizer makes its state. In a script, these names may mean anything.
const OPTIMIZER_SETUP: [&str; 6] = ["__init__", "init", "init_state", "build", "apply", "load_state_dict"];

/// The functions in which a library runs a whole loop for its caller. `run_single` is that of Transformers' pipelines.
const LOOP_FUNCTIONS: [&str; 9] =
    ["train", "fit", "learn", "evaluate", "validate", "test", "predict", "generate", "run_single"];

/// A part of a training step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Other,
    /// Building, moving or loading a model.
    Setup,
    Forward,
    Backward,
    Optimizer,
}

impl Phase {
    /// The phase of code whose own name suggests `self`, when it is called from code in the phase `outer`.
    pub(crate) fn within(self, outer: Self) -> Self {
        match (outer, self) {
            // A forward pass that activation checkpointing recomputes belongs to the backward pass.
            (Self::Backward, _) => outer,
            (_, Self::Other) => outer,
            // An object that is constructed during a step is not part of building the model.
            (Self::Forward | Self::Optimizer, Self::Setup) => outer,
            _ => self,
        }
    }
}

/// Whose code a stack frame is in. Returns `None` for native code.
pub(crate) fn author_of_frame(file: &str, line: u32) -> Option<CodeAuthor> {
    if let Some(author) = python::author_of_pseudo_file(file) {
        return Some(author);
    }
    let path: Vec<&str> = file.split(python::PATH_SEPARATORS).collect();
    if !python::is_source_file(&path, line) {
        return None;
    }
    if let Some(package) = python::installed_package(&path) {
        let is_runtime = FRAMEWORK_PACKAGES.contains(&package)
            || python::SHELL_PACKAGES.contains(&package)
            || is_own_hook(package, &path);
        return Some(if is_runtime { CodeAuthor::Runtime } else { CodeAuthor::Library });
    }
    for pair in path.windows(2) {
        let parent = pair[0];
        let child = pair[1];
        if python::is_standard_library(file, parent, child) || pytorch::is_own_code(parent, child) {
            return Some(CodeAuthor::Runtime);
        }
    }
    Some(CodeAuthor::User)
}

/// Highwater's hook stands between a program and its framework. Its program for `plan --model` is no part of that.
fn is_own_hook(package: &str, path: &[&str]) -> bool {
    package == "highwater_hook" && !path.contains(&"model_script")
}

/// The phase that a Python frame suggests, whoever called it.
pub(crate) fn phase_of_python_frame(file: &str, function: &str, author: CodeAuthor) -> Phase {
    if pytorch::BACKWARD_FUNCTIONS.contains(&function) {
        Phase::Backward
    } else if function == pytorch::FORWARD {
        Phase::Forward
    } else if is_optimizer_function(function, author) && is_optimizer_file(file) {
        Phase::Optimizer
    } else if pytorch::SETUP_FUNCTIONS.contains(&function) {
        Phase::Setup
    } else {
        Phase::Other
    }
}

/// A training script may be named `adam.py`, or lie in a folder named `optim`, so only the framework's paths suffice.
fn is_optimizer_function(function: &str, author: CodeAuthor) -> bool {
    match author {
        CodeAuthor::Runtime => true,
        CodeAuthor::Library => OPTIMIZER_STEPS.contains(&function) || OPTIMIZER_SETUP.contains(&function),
        CodeAuthor::User => OPTIMIZER_STEPS.contains(&function),
    }
}

/// Whether a library's function of this name trains, evaluates or generates in a loop of its own.
pub(crate) fn runs_loop(function: &str) -> bool {
    LOOP_FUNCTIONS.contains(&function)
}

/// Whether a file's own name, whatever its folder, is one that optimizers have.
pub(crate) fn is_named_like_optimizer(file: &str) -> bool {
    OPTIMIZER_NAMES.contains(&python::module_name(python::file_name(file)))
}

fn is_optimizer_file(file: &str) -> bool {
    let mut innermost_first = file.rsplit(python::PATH_SEPARATORS);
    let module = python::module_name(innermost_first.next().unwrap_or(file));
    if module == pytorch::AVERAGED_MODEL_MODULE {
        return false;
    }
    let folder = innermost_first.next();
    OPTIMIZER_NAMES.contains(&module) || folder.is_some_and(|folder| OPTIMIZER_FOLDERS.contains(&folder))
}

/// The phase that a C++ frame suggests, whoever called it.
pub(crate) fn phase_of_native_frame(function: &str) -> Phase {
    if pytorch::is_autograd_engine(function) { Phase::Backward } else { Phase::Other }
}

/// The phase that one scope of a graph node's name suggests, whichever scopes are around it.
pub(crate) fn phase_of_scope(scope: &str) -> Phase {
    let is_named_like_optimizer = OPTIMIZER_NAMES.iter().any(|name| scope.eq_ignore_ascii_case(name));
    if pytorch::is_backward_scope(scope) || tensorflow::is_backward_scope(scope) || xla::is_backward_scope(scope) {
        Phase::Backward
    } else if is_named_like_optimizer || pytorch::is_optimizer_scope(scope) {
        Phase::Optimizer
    } else if scope == pytorch::FORWARD || xla::is_forward_scope(scope) {
        Phase::Forward
    } else {
        Phase::Other
    }
}

/// Whether a node holds or reads a variable.
pub(crate) fn is_variable(node: NodeRef) -> bool {
    node.kind == NodeKind::Variable || tensorflow::VARIABLE_OPS.contains(&node.op)
}

/// Whether a node copies a tensor between devices, or between the host and a device.
pub(crate) fn is_copy_op(node: NodeRef) -> bool {
    tensorflow::is_transfer(node) || onnx::is_copy_op(node.op) || xla::COPY_OPS.contains(&node.op)
}

/// Whether a span on the host says nothing about what the program is doing. A step's span covers everything, and for
/// one of Python's built-in functions, the caller says more.
pub(crate) fn is_uninformative_span(name: &str) -> bool {
    pytorch::is_step(name) || python::is_built_in_function(name)
}
