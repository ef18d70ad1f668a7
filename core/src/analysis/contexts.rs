//! Reads the phase of the training step, and the module, from each stack and from each graph node's name.

use super::closures::{self, ModelRunners, PythonFunction};
use crate::Recording;
use crate::frameworks::{self, Phase, python, pytorch, tensorflow, xla};
use crate::graph::{Graph, NodeId, NodeRef};
use crate::recording::{Frame, Role, StackId, Strings, Symbol};
use hashbrown::{HashMap, HashSet};

/// Deeper modules count as the one around them, so that a recursion does not make paths without end.
const MAX_MODULE_DEPTH: u8 = 16;

/// Where in the program a stack or a node is.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CodeContext {
    pub(crate) phase: Phase,
    /// The module's path, in [`Contexts::modules`].
    pub(crate) module: Option<Symbol>,
    /// Whether a math library is allocating for its own use.
    pub(crate) is_workspace: bool,
    /// The role of all that this code allocates, if it is a cache's or a collective's.
    pub(crate) buffer_role: Option<Role>,
    /// Whether this is code that an optimizer has called to run the model.
    pub(crate) is_in_closure: bool,
    /// How many modules the path has.
    module_depth: u8,
    /// The frame of the innermost module's `forward`.
    module_frame: Option<Frame>,
}

/// The context of every stack and every node of a recording.
pub(crate) struct Contexts {
    pub(crate) modules: Strings,
    /// Whether the paths are PyTorch's own, as in `layers.3.mlp`. Otherwise their parts are joined by slashes.
    pub(crate) has_own_names: bool,
    /// The program's own names for its modules, from the recording's strings to `modules`.
    named_modules: HashMap<Symbol, Symbol>,
    by_stack: Vec<CodeContext>,
    by_node: Vec<CodeContext>,
}

impl Contexts {
    pub(crate) fn of(recording: &Recording) -> Self {
        let mut modules = Strings::default();
        let mut named_modules = HashMap::new();
        for name in
            recording.memory.iter().flat_map(|memory| memory.allocations.rows()).filter_map(|block| block.module)
        {
            named_modules.entry(name).or_insert_with(|| modules.intern(&recording.strings[name]));
        }
        // PyTorch's own names replace the paths that are guessed from files and scopes.
        let has_own_names = !named_modules.is_empty() && recording.is_from_pytorch();

        let mut by_node = Vec::new();
        for (_, node) in recording.graph().into_iter().flat_map(Graph::iter) {
            by_node.push(node_context(node, &mut modules, has_own_names));
        }
        let by_stack = stack_contexts(recording, &mut modules, has_own_names);
        Self { modules, has_own_names, named_modules, by_stack, by_node }
    }

    /// The path of a module that the recording names.
    pub(crate) fn named_module(&self, name: Symbol) -> Option<Symbol> {
        self.named_modules.get(&name).copied()
    }

    /// Whether any stack or node is an optimizer's.
    pub(crate) fn has_optimizer(&self) -> bool {
        self.by_stack.iter().chain(&self.by_node).any(|context| context.phase == Phase::Optimizer)
    }

    pub(crate) fn of_stack(&self, stack: Option<StackId>) -> CodeContext {
        match stack {
            Some(stack) => self.by_stack[stack.index()],
            None => CodeContext::default(),
        }
    }

    pub(crate) fn of_node(&self, node: Option<NodeId>) -> CodeContext {
        node.and_then(|node| self.by_node.get(node.index()).copied()).unwrap_or_default()
    }
}

/// Works out each stack's context from its caller's, which is always stored before it.
fn stack_contexts(recording: &Recording, modules: &mut Strings, has_own_names: bool) -> Vec<CodeContext> {
    let strings = &recording.strings;
    let frames = recording.stacks.frame_rows();
    let mut frame_contexts: Vec<CodeContext> = frames.iter().map(|frame| frame_context(strings, *frame)).collect();
    let phases: Vec<Phase> = frame_contexts.iter().map(|context| context.phase).collect();
    let ModelRunners { closures, training_steps } = closures::find(recording, &phases);
    for (frame, context) in frames.iter().zip(&mut frame_contexts) {
        if training_steps.contains(&PythonFunction::of(*frame)) {
            context.phase = Phase::Other;
        }
    }

    mark_optimizer_constructors(strings, frames, &mut frame_contexts);

    let mut contexts: Vec<CodeContext> = Vec::new();
    let mut paths: HashMap<ModuleCall, Symbol> = HashMap::new();
    for stack in recording.stacks.node_rows() {
        let mut context = match stack.caller {
            Some(caller) => contexts[caller.index()],
            None => CodeContext::default(),
        };
        let innermost = &frame_contexts[stack.frame.index()];
        let frame = frames[stack.frame.index()];
        if context.phase == Phase::Optimizer && closures.contains(&PythonFunction::of(frame)) {
            context.phase = Phase::Other;
            context.is_in_closure = true;
        }
        context.phase = innermost.phase.within(context.phase);
        context.is_workspace |= innermost.is_workspace;
        context.buffer_role = innermost.buffer_role.or(context.buffer_role);

        if innermost.phase == Phase::Forward && context.module_depth < MAX_MODULE_DEPTH && !has_own_names {
            let call = ModuleCall::new(&context, frame);
            context.module = Some(*paths.entry(call).or_insert_with(|| call.intern_path(strings, modules)));
            context.module_depth += 1;
            context.module_frame = Some(frame);
        }
        contexts.push(context);
    }
    contexts
}

/// An optimizer that the user has written may make its state when it is constructed. Its file has its step or its name,
/// and is neither a script nor a model's.
fn mark_optimizer_constructors(strings: &Strings, frames: &[Frame], contexts: &mut [CodeContext]) {
    let mut files_with_steps = HashSet::new();
    let mut scripts_and_models = HashSet::new();
    for (frame, context) in frames.iter().zip(contexts.iter()) {
        if context.phase == Phase::Optimizer {
            files_with_steps.insert(frame.file);
        } else if context.phase == Phase::Forward || &strings[frame.function] == python::TOP_LEVEL {
            scripts_and_models.insert(frame.file);
        }
    }
    for (frame, context) in frames.iter().zip(contexts) {
        if &strings[frame.function] == python::CONSTRUCTOR
            && !scripts_and_models.contains(&frame.file)
            && (files_with_steps.contains(&frame.file) || frameworks::is_named_like_optimizer(&strings[frame.file]))
        {
            context.phase = Phase::Optimizer;
        }
    }
}

/// What one frame tells without its callers.
fn frame_context(strings: &Strings, frame: Frame) -> CodeContext {
    let file = &strings[frame.file];
    let function = &strings[frame.function];
    if let Some(author) = frameworks::author_of_frame(file, frame.line) {
        return CodeContext {
            phase: frameworks::phase_of_python_frame(file, function, author),
            buffer_role: pytorch::role_of_buffers(file, function),
            ..CodeContext::default()
        };
    }
    CodeContext {
        phase: frameworks::phase_of_native_frame(function),
        is_workspace: pytorch::allocates_blas_workspace(function),
        ..CodeContext::default()
    }
}

/// What identifies a module in a stack. A stack names no class, so a module goes by the file of its `forward`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ModuleCall {
    outer_module: Option<Symbol>,
    file: Symbol,
    /// The line that called the module, if the outer module is in the same file and the file cannot tell them apart.
    calling_line: Option<u32>,
}

impl ModuleCall {
    fn new(outer: &CodeContext, frame: Frame) -> Self {
        let calling_line = match outer.module_frame {
            Some(caller) if caller.file == frame.file => Some(caller.line),
            _ => None,
        };
        Self { outer_module: outer.module, file: frame.file, calling_line }
    }

    fn intern_path(self, strings: &Strings, modules: &mut Strings) -> Symbol {
        let file = python::file_name(&strings[self.file]);
        let name = match self.calling_line {
            Some(line) => format!("call at {file}:{line}"),
            None => python::module_name(file).to_owned(),
        };
        let path = match self.outer_module {
            Some(outer) => format!("{}/{name}", &modules[outer]),
            None => name,
        };
        modules.intern(&path)
    }
}

/// What the scopes of a node's name tell.
pub(crate) struct NodeScopes<'a> {
    pub(crate) phase: Phase,
    /// The scopes, outermost first, without those that only say which pass the node is in. So a module has the same
    /// path in the forward and the backward pass.
    pub(crate) path: Vec<&'a str>,
}

pub(crate) fn node_scopes(node: NodeRef<'_>) -> NodeScopes<'_> {
    let scopes = node.name.rsplit_once('/').map_or("", |(scopes, _)| scopes);
    let mut phase = Phase::Other;
    let mut path = Vec::new();
    for scope in scopes.split('/') {
        let scope_phase = frameworks::phase_of_scope(scope);
        phase = scope_phase.within(phase);

        let name = xla::without_transformations(scope);
        let names_a_pass = name == scope && matches!(scope_phase, Phase::Forward | Phase::Backward);
        let names_an_op = phase == Phase::Backward && tensorflow::is_op_gradient_scope(scope);
        let names_a_module = !(names_a_pass || names_an_op || name.is_empty() || xla::is_jit_scope(scope));
        if names_a_module {
            path.push(name);
        }
    }

    if tensorflow::is_optimizer_op(node.op) {
        phase = Phase::Optimizer;
    }
    NodeScopes { phase, path }
}

fn node_context(node: NodeRef, modules: &mut Strings, has_own_names: bool) -> CodeContext {
    let NodeScopes { phase, mut path } = node_scopes(node);
    let module = if has_own_names {
        path.iter().rev().find_map(|name| modules.find(name))
    } else {
        path.truncate(MAX_MODULE_DEPTH.into());
        if path.is_empty() { None } else { Some(modules.intern(&path.join("/"))) }
    };
    CodeContext { phase, module, ..CodeContext::default() }
}
