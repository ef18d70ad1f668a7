//! What each op, kernel and copy works on: its category, the call that it is a part of, its pass and its module.

use super::Analysis;
use super::callers::Callers;
use super::contexts::CodeContext;
use crate::cost::work;
use crate::frameworks::{self, Phase, gpu_libraries, kernel_kinds, pytorch};
use crate::graph::NodeId;
use crate::recording::{Category, Recording, Span, SpanId, SpanKind, Symbol, WorkloadId};

/// What one span works on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WorkOfSpan {
    pub(crate) category: Category,
    /// The call whose work this is. Several kernels may share one, and its FLOPs and bytes count once for them all.
    /// Where no op is known, it is the span itself.
    pub(crate) call: SpanId,
    /// The call's workload.
    pub(crate) workload: Option<WorkloadId>,
    /// The op that launched a kernel or a copy, and launched it without calling another op.
    pub(crate) innermost_op: Option<SpanId>,
    pub(crate) is_backward: bool,
    /// The module's path, in [`Contexts::modules`](super::contexts::Contexts::modules).
    pub(crate) module: Option<Symbol>,
}

pub(crate) struct SpanWork {
    by_span: Vec<Option<WorkOfSpan>>,
}

impl SpanWork {
    pub(crate) fn of(analysis: Analysis) -> Self {
        let spans = &analysis.recording.spans;
        let mut classifier = Classifier::new(analysis);
        let mut by_span = Vec::with_capacity(spans.len());
        for (index, span) in spans.iter().enumerate() {
            let does_work = span.kind == SpanKind::Op || span.kind.is_on_gpu();
            by_span.push(if does_work { Some(classifier.classify(SpanId::from_index(index))) } else { None });
        }
        Self { by_span }
    }

    /// Returns `None` for a span that is no op, kernel or copy.
    pub(crate) fn of_span(&self, span: SpanId) -> Option<&WorkOfSpan> {
        self.by_span[span.index()].as_ref()
    }
}

/// What a name tells. Millions of spans share a few names, so each is looked up once.
#[derive(Clone, Copy)]
struct NameTraits {
    /// The category that the table of ops gives it.
    by_rule: Option<Category>,
    owns_inner_work: bool,
    /// The category that the words in it suggest.
    by_words: Option<Category>,
    is_operator: bool,
    is_optimizer_scope: bool,
}

impl NameTraits {
    fn of(name: &str, span: &Span, recording: &Recording) -> Self {
        let is_operator = !recording.is_from_pytorch() || pytorch::is_operator(name);
        let communicates = span.kind.is_on_gpu() && gpu_libraries::is_communication_kernel(name);
        let by_words = if communicates || gpu_libraries::is_host_collective(name) {
            Some(Category::Communication)
        } else if span.kind == SpanKind::Kernel || (is_operator && !pytorch::is_aten_op(name)) {
            work::category_of_node(name).or_else(|| kernel_kinds::category_of_kernel(name))
        } else {
            None
        };
        Self {
            by_rule: work::category_of(name),
            owns_inner_work: work::owns_inner_work(name),
            by_words,
            is_operator,
            is_optimizer_scope: frameworks::phase_of_scope(name) == Phase::Optimizer,
        }
    }
}

/// The ops around a span that matter to its work. A span that is an op counts among them.
#[derive(Default)]
struct OpsAround {
    /// The outermost op that does the work itself.
    owner: Option<SpanId>,
    innermost: Option<SpanId>,
    /// The innermost that is not one of autograd's wrappers.
    operator: Option<SpanId>,
    /// The category of the innermost op whose name suggests one.
    suggested: Option<Category>,
}

struct Classifier<'a> {
    analysis: Analysis<'a>,
    recording: &'a Recording,
    callers: &'a Callers,
    traits_by_name: Vec<Option<NameTraits>>,
    /// Marks each op that only calls the same op again, as autocast does once it has converted the arguments.
    is_wrapper: Vec<bool>,
    /// When each op of a backward pass began, in order.
    backward_starts_ns: Vec<u64>,
}

impl<'a> Classifier<'a> {
    fn new(analysis: Analysis<'a>) -> Self {
        let recording = analysis.recording;
        let callers = analysis.callers();
        let mut is_wrapper = vec![false; recording.spans.len()];
        for (index, span) in recording.spans.iter().enumerate() {
            if recording.is_from_pytorch()
                && let Some(parent) = callers.parent(SpanId::from_index(index))
                && span.kind == SpanKind::Op
                && recording.spans[parent.index()].name == span.name
            {
                is_wrapper[parent.index()] = true;
            }
        }
        let is_backward = |node: NodeId| analysis.contexts().of_node(Some(node)).phase == Phase::Backward;
        let backward_runs = recording.executions.iter().filter(|(node, _)| is_backward(*node));
        let mut backward_starts_ns: Vec<u64> = backward_runs.filter_map(|(_, run)| run.start_ns).collect();
        backward_starts_ns.sort_unstable();
        let traits_by_name = vec![None; recording.strings.rows().len()];
        Self { analysis, recording, callers, traits_by_name, is_wrapper, backward_starts_ns }
    }

    fn span(&self, id: SpanId) -> &'a Span {
        &self.recording.spans[id.index()]
    }

    #[inline(always)]
    fn traits(&mut self, id: SpanId) -> NameTraits {
        let span = self.span(id);
        let recording = self.recording;
        *self.traits_by_name[span.name.index()]
            .get_or_insert_with(|| NameTraits::of(&recording.strings[span.name], span, recording))
    }

    fn classify(&mut self, id: SpanId) -> WorkOfSpan {
        let is_on_gpu = self.span(id).kind.is_on_gpu();
        let ops = self.ops_around(id);
        let has_own_workload = is_on_gpu && self.workload(id).is_some();
        let owner = if has_own_workload { Some(id) } else { ops.owner };
        let call = owner.or(ops.operator).unwrap_or(id);
        let context = self.context(id);

        let mut category = self.category(id, owner, ops.suggested);
        if category != Category::Communication && context.phase == Phase::Optimizer && !self.is_in_closure(id) {
            category = Category::Optimizer;
        }
        WorkOfSpan {
            category,
            call,
            workload: self.workload(call),
            innermost_op: if is_on_gpu { ops.innermost } else { None },
            is_backward: context.phase == Phase::Backward,
            module: context.module,
        }
    }

    fn ops_around(&mut self, id: SpanId) -> OpsAround {
        let mut ops = OpsAround::default();
        for op in std::iter::once(id).chain(self.callers.enclosing(id)) {
            if self.span(op).kind != SpanKind::Op {
                continue;
            }
            let traits = self.traits(op);
            ops.innermost = ops.innermost.or(Some(op));
            if traits.is_operator {
                ops.operator = ops.operator.or(Some(op));
            }
            ops.suggested = ops.suggested.or(traits.by_rule).or(traits.by_words);
            let owns_work = match traits.by_rule {
                Some(_) => traits.owns_inner_work,
                None => self.stated_category(op).is_some(),
            };
            if owns_work && !self.is_wrapper[op.index()] {
                ops.owner = Some(op);
                // A graph's nodes do not call each other, so one within another only ran at the same time.
                if !self.recording.is_from_pytorch() {
                    break;
                }
            }
        }
        ops
    }

    fn category(&mut self, id: SpanId, owner: Option<SpanId>, suggested: Option<Category>) -> Category {
        let kind = self.span(id).kind;
        let by_words = self.traits(id).by_words;
        let of_owner = owner.and_then(|owner| self.stated_category(owner).or_else(|| self.traits(owner).by_rule));
        match (kind, of_owner, by_words) {
            (_, _, Some(Category::Communication)) => Category::Communication,
            (_, Some(category), _) if category.is_product() || category == Category::Communication => category,
            (SpanKind::Copy, _, _) => Category::Copy,
            // A copy that converts or rearranges its elements is done by an elementwise kernel, and can be fused.
            (SpanKind::Kernel, Some(Category::Copy), Some(Category::Elementwise)) => Category::Elementwise,
            _ => of_owner.or(by_words).or(suggested).unwrap_or(Category::Other),
        }
    }

    /// The category that the source gave the span's workload.
    fn stated_category(&self, id: SpanId) -> Option<Category> {
        self.recording.workloads[self.workload(id)?].category
    }

    fn workload(&self, id: SpanId) -> Option<WorkloadId> {
        let span = self.span(id);
        if span.workload.is_some() {
            return span.workload;
        }
        if let Some(node) = span.node {
            return self.recording.workloads.of_node(NodeId(node.index() as u32));
        }
        // An execution's workload is that of the span with which it begins, and not of those inside it.
        let execution = self.callers.execution(id)?;
        if self.callers.parent(id).is_some_and(|parent| self.callers.execution(parent) == Some(execution)) {
            return None;
        }
        let (node, run) = &self.recording.executions[execution.index()];
        run.workload.or_else(|| self.recording.workloads.of_node(*node))
    }

    fn context(&self, id: SpanId) -> CodeContext {
        let contexts = self.analysis.contexts();
        if let Some(node) = self.span(id).node {
            return contexts.of_node(Some(NodeId(node.index() as u32)));
        }
        let Some(execution) = self.callers.execution(id) else { return CodeContext::default() };
        let (node, _) = &self.recording.executions[execution.index()];
        contexts.of_node(Some(*node))
    }

    /// Lightning and L-BFGS run the model inside the optimizer's step. The update is what follows the backward pass.
    fn is_in_closure(&mut self, id: SpanId) -> bool {
        let start_ns = self.span(self.callers.parent(id).unwrap_or(id)).start_ns;
        let later = self.backward_starts_ns.partition_point(|backward_ns| *backward_ns <= start_ns);
        let Some(&next_backward_ns) = self.backward_starts_ns.get(later) else { return false };
        let callers = self.callers;
        callers
            .enclosing(id)
            .any(|outer| self.traits(outer).is_optimizer_scope && next_backward_ns < self.span(outer).end_ns())
    }
}
