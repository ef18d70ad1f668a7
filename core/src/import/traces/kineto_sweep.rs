//! One sweep over a Kineto trace, in order of time, finds what each op, launch and allocation lies within.

use super::MAX_SCOPE_DEPTH;
use super::kineto_event::{KinetoIds, KinetoMemoryEvent, parse_frame};
use super::kineto_launches::{LaunchSite, Launcher, Launches};
use super::module_tree::OutermostCall;
use crate::frameworks::pytorch;
use crate::graph::NodeId;
use crate::import::nesting::OpenSpans;
use crate::recording::{FrameId, ProfilerIds, RecordedStep, Recording, Span, SpanId, SpanKind, StackId, parents_first};
use crate::strings::Symbol;
use crate::units::add_known;
use hashbrown::HashMap;

/// Returns the calls of operators that no other operator made, in order of time, and then the launches outside them.
///
/// This also gives the recording its steps and the spans their self times and links. Each memory event gets its op and
/// its stack, and in place of its node the index of its call. `memory_events` must be in order of time.
pub(super) fn find_calls(
    recording: &mut Recording,
    span_ids: &[KinetoIds],
    listed_stacks: &HashMap<u32, StackId>,
    memory_events: &mut [KinetoMemoryEvent],
) -> Vec<OutermostCall> {
    // Old traces have whole microseconds, so a caller and what it calls may have the same times.
    let depth = |id: SpanId| (recording.spans[id.index()].kind == SpanKind::Launch, span_ids[id.index()].external);
    let is_host_work = |span: &Span| !span.kind.is_on_gpu() && span.kind != SpanKind::Other;
    let order = parents_first(&recording.spans, is_host_work, depth);

    let mut sweep = KinetoSweep::new(recording);
    let mut memory_events = memory_events.iter_mut().peekable();
    for id in order {
        let index = id.index() as u32;
        let start_ns = sweep.recording.spans[index as usize].start_ns;
        while let Some(event) = memory_events.next_if(|event| event.change.time_ns < start_ns) {
            sweep.attribute_memory_event(event);
        }
        sweep.enter_span(index, span_ids[index as usize], listed_stacks.get(&index).copied());
    }
    for event in memory_events {
        sweep.attribute_memory_event(event);
    }
    sweep.launches.link(sweep.recording, span_ids, &mut sweep.calls);
    sweep.calls
}

/// What a span's name says that it is.
#[derive(Clone, Copy)]
enum SpanMeaning {
    Operator,
    Step,
    PythonFrame(FrameId),
    Module(Symbol),
    /// Any other span. Unless it is a Python call, it opens a scope of this name.
    Scope(Symbol),
}

/// What the spans and allocations inside a span inherit from it.
#[derive(Clone, Copy, Default)]
struct OpContext {
    /// An index into [`KinetoSweep::calls`].
    call: Option<u32>,
    /// The outermost operator, or else the innermost of autograd's wrappers.
    op: Option<Symbol>,
    /// The stack that the innermost op listed in its arguments.
    listed_stack: Option<StackId>,
    /// The op whose FLOPs and bytes stand for all that happens inside it.
    counted_op: Option<SpanId>,
}

#[derive(Clone, Copy)]
struct OpenScope {
    end_ns: u64,
    name: Symbol,
    path: Symbol,
    /// The path through the modules alone, which the backward pass repeats.
    module_path: Option<Symbol>,
}

struct OpenFrame {
    end_ns: u64,
    stack: StackId,
}

/// What is open on one thread at the sweep's current time, outermost first.
#[derive(Default)]
struct OpenOnThread {
    ops: OpenSpans<OpContext>,
    /// Python's calls are timed apart from the ops, and do not nest exactly with them.
    frames: Vec<OpenFrame>,
    scopes: Vec<OpenScope>,
}

impl OpenOnThread {
    fn python_stack(&self) -> Option<StackId> {
        self.frames.last().map(|frame| frame.stack)
    }

    fn scope_path(&self) -> Option<Symbol> {
        self.scopes.last().map(|scope| scope.path)
    }

    fn module_path(&self) -> Option<Symbol> {
        self.scopes.last()?.module_path
    }
}

#[derive(Clone, Copy)]
struct ForwardOp {
    span: SpanId,
    module_path: Option<Symbol>,
}

struct KinetoSweep<'a> {
    recording: &'a mut Recording,
    /// The meaning of each span name that has been met, by symbol.
    meanings: Vec<Option<SpanMeaning>>,
    /// The text "outer/inner", by its two parts.
    joined_paths: HashMap<(Symbol, Symbol), Symbol>,
    threads: Vec<OpenOnThread>,
    calls: Vec<OutermostCall>,
    forward_ops_by_sequence: HashMap<u32, ForwardOp>,
    launches: Launches,
}

impl<'a> KinetoSweep<'a> {
    fn new(recording: &'a mut Recording) -> Self {
        Self {
            meanings: vec![None; recording.strings.rows().len()],
            threads: recording.tracks.iter().map(|_| OpenOnThread::default()).collect(),
            recording,
            joined_paths: HashMap::new(),
            calls: Vec::new(),
            forward_ops_by_sequence: HashMap::new(),
            launches: Launches::default(),
        }
    }

    fn thread(&mut self, span: &Span) -> &mut OpenOnThread {
        &mut self.threads[usize::from(span.track)]
    }

    fn enter_span(&mut self, index: u32, ids: KinetoIds, listed_stack: Option<StackId>) {
        let span = self.recording.spans[index as usize];
        let thread = self.thread(&span);
        while thread.frames.pop_if(|frame| frame.end_ns <= span.start_ns).is_some() {}
        while thread.scopes.pop_if(|scope| scope.end_ns <= span.start_ns).is_some() {}

        let meaning = *self.meanings[span.name.index()].get_or_insert_with(|| meaning_of(&span, self.recording));
        if span.kind == SpanKind::Python {
            self.enter_python_call(&span, meaning);
        } else {
            self.enter_host_span(index, meaning, ids, listed_stack);
        }
    }

    fn enter_python_call(&mut self, span: &Span, meaning: SpanMeaning) {
        match meaning {
            SpanMeaning::PythonFrame(frame) => {
                let caller = self.thread(span).python_stack();
                let stack = self.recording.stacks.intern_call(caller, frame);
                self.thread(span).frames.push(OpenFrame { end_ns: span.end_ns(), stack });
            }
            SpanMeaning::Module(name) => {
                let outer_path = self.thread(span).scope_path();
                let outer_module_path = self.thread(span).module_path();
                let module_path = self.join_path(outer_module_path, name);
                self.open_scope(span, outer_path, name, Some(module_path));
            }
            _ => {}
        }
    }

    /// Enters an op, an annotation or a launch.
    fn enter_host_span(&mut self, index: u32, meaning: SpanMeaning, ids: KinetoIds, listed_stack: Option<StackId>) {
        let id = SpanId::from_index(index as usize);
        let span = self.recording.spans[id.index()];
        let thread = &mut self.threads[usize::from(span.track)];
        let module_path = thread.module_path();
        let mut context = thread.ops.attach_to_parent(&mut self.recording.spans, index).copied().unwrap_or_default();
        context.listed_stack = listed_stack.or(context.listed_stack);
        self.recording.spans[id.index()].link = self.forward_op_of(ids).map(|op| op.span);

        match meaning {
            _ if span.kind == SpanKind::Launch => self.add_launch(id, ids, context),
            SpanMeaning::Step => {
                let step = RecordedStep { start_ns: span.start_ns, duration_ns: span.duration_ns, is_warm_up: false };
                self.recording.steps.push(step);
            }
            // Whatever happens inside an operator belongs to that operator's call.
            _ if context.call.is_some() => {}
            SpanMeaning::Operator if span.kind == SpanKind::Op => {
                context.call = Some(self.add_call(id, ids, context.listed_stack));
                context.op = Some(span.name);
            }
            _ => {
                let name = if let SpanMeaning::Scope(name) = meaning { name } else { span.name };
                self.enter_wrapper(&span, name, ids);
                if span.kind == SpanKind::Op {
                    context.op = Some(name);
                }
            }
        }

        if span.kind == SpanKind::Op {
            self.count_work(id, &mut context);
            self.launches.ops.push((ids.external, Launcher { span: id, call: context.call }));
            // An op that makes no autograd node repeats the next op's number, so the last op with a number owns it.
            if ids.sequence != 0 && !ids.is_backward {
                self.forward_ops_by_sequence.insert(ids.sequence, ForwardOp { span: id, module_path });
            }
        }
        self.thread(&span).ops.open(index, context);
    }

    /// Adds an op's FLOPs and bytes to its call, unless an op around it has counted them.
    fn count_work(&mut self, id: SpanId, context: &mut OpContext) {
        let Recording { spans, workloads, .. } = &*self.recording;
        let span = &spans[id.index()];
        let (Some(call), Some(workload)) = (context.call, span.workload) else { return };
        let workload = &workloads[workload];
        if workload.flops.is_none() {
            return;
        }
        let call = &mut self.calls[call as usize];
        if let Some(outer) = context.counted_op {
            let outer = &spans[outer.index()];
            let Some(wrapper) = outer.workload.filter(|_| outer.name == span.name) else { return };
            // Autocast calls an op again with converted arguments, and only that inner call does the work.
            call.flops = call.flops.map(|flops| flops.saturating_sub(workloads[wrapper].flops.unwrap_or(0)));
            call.bytes_moved =
                call.bytes_moved.map(|bytes| bytes.saturating_sub(workloads[wrapper].bytes.unwrap_or(0)));
        }
        context.counted_op = Some(id);
        call.flops = add_known(call.flops, workload.flops);
        call.bytes_moved = add_known(call.bytes_moved, workload.bytes);
    }

    fn add_launch(&mut self, span: SpanId, ids: KinetoIds, context: OpContext) {
        self.launches.by_correlation.insert(ids.own, Launcher { span, call: context.call });
        let thread = &self.threads[usize::from(self.recording.spans[span.index()].track)];
        let site = LaunchSite { scope: thread.scope_path(), stack: thread.python_stack().or(context.listed_stack) };
        if context.call.is_none() && (site.scope.is_some() || site.stack.is_some()) {
            self.launches.sites.insert(span, site);
        }
    }

    /// The op that a backward op computes the gradient of.
    fn forward_op_of(&self, ids: KinetoIds) -> Option<ForwardOp> {
        if !ids.is_backward {
            return None;
        }
        self.forward_ops_by_sequence.get(&ids.sequence).copied()
    }

    /// Returns the call's index.
    fn add_call(&mut self, span: SpanId, ids: KinetoIds, listed_stack: Option<StackId>) -> u32 {
        let thread = &self.threads[usize::from(self.recording.spans[span.index()].track)];
        self.calls.push(OutermostCall {
            span,
            op: self.recording.spans[span.index()].name,
            scope: thread.scope_path(),
            stack: thread.python_stack().or(listed_stack),
            ids: ProfilerIds { record_function: ids.own, external: ids.external },
            gpu_ns: 0,
            flops: None,
            bytes_moved: None,
        });
        self.calls.len() as u32 - 1
    }

    /// Opens the scope of an annotation, or of one of autograd's wrappers. In the backward pass its path goes through
    /// the modules of the forward op, as in "backward/Linear_0/AddmmBackward0".
    fn enter_wrapper(&mut self, span: &Span, name: Symbol, ids: KinetoIds) {
        let thread = self.thread(span);
        // Autograd wraps each of its nodes twice.
        if thread.scopes.last().is_some_and(|outer| outer.name == name) {
            return;
        }
        let mut outer_path = thread.scope_path();
        let module_path = thread.module_path();

        let has_autograd_prefix = name != span.name;
        if outer_path.is_none() && (ids.is_backward || has_autograd_prefix) {
            outer_path = Some(self.recording.strings.intern(pytorch::BACKWARD_SCOPE));
        }
        if let Some(forward_op) = self.forward_op_of(ids)
            && let Some(forward_modules) = forward_op.module_path
        {
            outer_path = Some(self.join_path(outer_path, forward_modules));
        }
        self.open_scope(span, outer_path, name, module_path);
    }

    fn open_scope(&mut self, span: &Span, outer_path: Option<Symbol>, name: Symbol, module_path: Option<Symbol>) {
        if self.thread(span).scopes.len() >= MAX_SCOPE_DEPTH {
            return;
        }
        let path = self.join_path(outer_path, name);
        self.thread(span).scopes.push(OpenScope { end_ns: span.end_ns(), name, path, module_path });
    }

    fn join_path(&mut self, outer: Option<Symbol>, inner: Symbol) -> Symbol {
        let Some(outer) = outer else { return inner };
        let strings = &mut self.recording.strings;
        *self.joined_paths.entry((outer, inner)).or_insert_with(|| {
            let path = format!("{}/{}", &strings[outer], &strings[inner]);
            strings.intern(&path)
        })
    }

    fn attribute_memory_event(&mut self, event: &mut KinetoMemoryEvent) {
        let thread = &mut self.threads[usize::from(event.track)];
        let change = &mut event.change;
        while thread.frames.pop_if(|frame| frame.end_ns < change.time_ns).is_some() {}

        let context = thread.ops.context_at(&self.recording.spans, change.time_ns).copied().unwrap_or_default();
        change.op = context.op;
        change.stack = thread.python_stack().or(context.listed_stack);
        // The graph does not exist yet, so the call's index stands in for its node until `module_tree` replaces it.
        change.node = context.call.map(NodeId);
    }
}

fn meaning_of(span: &Span, recording: &mut Recording) -> SpanMeaning {
    let name = recording.strings[span.name].to_owned();
    if let Some(module) = pytorch::module_of_span(&name) {
        SpanMeaning::Module(recording.strings.intern(module))
    } else if span.kind == SpanKind::Python
        && let Some(frame) = parse_frame(&name, recording)
    {
        SpanMeaning::PythonFrame(frame)
    } else if pytorch::is_step(&name) {
        SpanMeaning::Step
    } else if pytorch::is_operator(&name) {
        SpanMeaning::Operator
    } else {
        SpanMeaning::Scope(recording.strings.intern(pytorch::scope_name(&name)))
    }
}
