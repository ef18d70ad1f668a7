//! The timed work, summed for each op and set of input shapes. The analyses of categories and rates start from this.

use super::steps::StepFinder;
use super::work::DeviceWork;
use crate::Recording;
use crate::analysis::span_work::WorkOfSpan;
use crate::analysis::{Analysis, Groups};
use crate::frameworks::{kernel_kinds, kernel_names};
use crate::recording::{Category, Span, SpanId, SpanKind, Symbol, Workload, WorkloadId};
use crate::units::add_known;
use std::cmp::Reverse;

/// The calls of one op with the same inputs, or the runs of one kernel that no op launched.
pub(crate) struct CallGroup<'a> {
    pub(crate) name: &'a str,
    pub(crate) workload: Option<&'a Workload>,
    pub(crate) category: Category,
    /// The number of calls that began in this group. A call whose kernels are of several categories counts in one.
    pub(crate) calls: u64,
    /// The number of kernels and copies, or of ops on the host.
    pub(crate) spans: u64,
    pub(crate) total_ns: u64,
    pub(crate) backward_ns: u64,
    /// The time in copies that the driver makes, as against kernels.
    pub(crate) copy_ns: u64,
    /// The longest kernel of any of the calls.
    pub(crate) kernel: Option<&'a str>,
    /// The call of the longest span.
    pub(crate) longest_call: SpanId,
    /// The share of the group that falls to one step on one device.
    step_share: f64,
}

impl CallGroup<'_> {
    /// How much of an amount of the whole group falls to one step on one device.
    pub(crate) fn in_step(&self, amount: u64) -> u64 {
        (amount as f64 * self.step_share).round() as u64
    }

    pub(crate) fn flops(&self) -> Option<u64> {
        Some(self.workload?.flops?.saturating_mul(self.calls))
    }

    pub(crate) fn bytes(&self) -> Option<u64> {
        Some(self.workload?.bytes?.saturating_mul(self.calls))
    }

    /// Whether the group goes by its kernel's name, for want of an op.
    pub(super) fn is_bare_kernel(&self) -> bool {
        self.kernel == Some(self.name)
    }

    pub(crate) fn label(&self) -> String {
        if self.is_bare_kernel() { kernel_names::short_name(self.name) } else { self.name.to_owned() }
    }

    pub(crate) fn is_compiled(&self) -> bool {
        kernel_kinds::is_compiled_kernel(self.kernel.unwrap_or(self.name))
    }
}

/// The time of one module in one pass.
#[derive(Default)]
pub(super) struct ModuleTotals {
    pub(super) forward_ns: u64,
    pub(super) backward_ns: u64,
    pub(super) flops: Option<u64>,
}

pub(crate) struct TimedCalls<'a> {
    /// Whether the times are those of accelerators. Otherwise they are the ops' own times on the host.
    pub(crate) is_on_device: bool,
    /// The costliest first.
    pub(crate) groups: Vec<CallGroup<'a>>,
    pub(super) modules: Vec<(Symbol, ModuleTotals)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GroupKey {
    name: Symbol,
    workload: Option<WorkloadId>,
    category: Category,
}

#[derive(Default)]
struct GroupTotals {
    calls: u64,
    calls_in_steps: u64,
    spans: u64,
    spans_in_steps: u64,
    total_ns: u64,
    backward_ns: u64,
    copy_ns: u64,
    longest: Option<LongestSpan>,
}

#[derive(Clone, Copy)]
struct LongestSpan {
    self_ns: u64,
    call: SpanId,
    kernel: Option<Symbol>,
}

struct Tally<'a> {
    recording: &'a Recording,
    has_steps: bool,
    steps: StepFinder<'a>,
    is_counted_call: Vec<bool>,
    groups: Groups<GroupKey, GroupTotals>,
    modules: Groups<Symbol, ModuleTotals>,
}

impl<'a> TimedCalls<'a> {
    pub(crate) fn of(analysis: Analysis<'a>) -> Self {
        let recording = analysis.recording;
        let devices = DeviceWork::of_each_device(recording);
        let runs_kernels = |device: &&DeviceWork| device.iter().any(|work| work.span.kind == SpanKind::Kernel);
        let working_devices = devices.iter().filter(runs_kernels).count();
        let step_count = recording.steps.iter().filter(|step| !step.is_warm_up).count();
        let mut tally = Tally {
            recording,
            has_steps: step_count > 0,
            steps: StepFinder::new(&recording.steps),
            is_counted_call: vec![false; recording.spans.len()],
            groups: Groups::default(),
            modules: Groups::default(),
        };
        for id in timed_spans(recording, if working_devices > 0 { &devices } else { &[] }) {
            if let Some(work) = analysis.span_work().of_span(id) {
                tally.add(&recording.spans[id.index()], work);
            }
        }

        let repetitions = (step_count.max(1) * working_devices.max(1)) as f64;
        let mut groups = Vec::new();
        for (key, totals) in tally.groups.rows {
            groups.extend(totals.into_group(key, repetitions, recording));
        }
        groups.sort_by_key(|group| Reverse(group.total_ns));
        Self { is_on_device: working_devices > 0, groups, modules: tally.modules.rows }
    }

    /// The time of all the work in one step on one device.
    pub(crate) fn step_ns(&self) -> u64 {
        self.groups.iter().map(|group| group.in_step(group.total_ns)).fold(0, u64::saturating_add)
    }
}

/// The devices' kernels and copies, or the host's ops if no device is given. Kernels come before copies, so that a call
/// with both counts in the category of its kernels.
fn timed_spans(recording: &Recording, devices: &[DeviceWork]) -> Vec<SpanId> {
    if devices.is_empty() {
        let ops = recording.spans.iter().enumerate().filter(|(_, span)| span.kind == SpanKind::Op && !span.is_warm_up);
        return ops.map(|(index, _)| SpanId::from_index(index)).collect();
    }
    let mut spans = Vec::new();
    for kind in [SpanKind::Kernel, SpanKind::Copy] {
        let launched = devices.iter().flat_map(DeviceWork::iter).filter(|work| !work.is_left_over);
        spans.extend(launched.filter(|work| work.span.kind == kind).map(|work| work.id));
    }
    spans
}

impl Tally<'_> {
    fn add(&mut self, span: &Span, work: &WorkOfSpan) {
        let call = &self.recording.spans[work.call.index()];
        let workload = work.workload.map(|id| &self.recording.workloads[id]);
        let is_in_step = self.is_in_step(span);
        let is_new_call = !std::mem::replace(&mut self.is_counted_call[work.call.index()], true);

        let name = workload.map_or(call.name, |workload| workload.op);
        let totals = self.groups.entry(GroupKey { name, workload: work.workload, category: work.category });
        totals.add(span, work, is_in_step);
        if is_new_call {
            totals.calls += 1;
            totals.calls_in_steps += u64::from(is_in_step);
        }

        let Some(module) = work.module else { return };
        let totals = self.modules.entry(module);
        let pass_ns = if work.is_backward { &mut totals.backward_ns } else { &mut totals.forward_ns };
        *pass_ns = pass_ns.saturating_add(span.self_ns);
        if is_new_call && work.category.is_product() {
            totals.flops = add_known(totals.flops, workload.and_then(|workload| workload.flops));
        }
    }

    /// A kernel belongs to the step that launched it. One without a launch is taken to belong to some step.
    fn is_in_step(&mut self, span: &Span) -> bool {
        let issued_ns = match span.link {
            _ if !span.kind.is_on_gpu() => span.start_ns,
            Some(launch) => self.recording.spans[launch.index()].start_ns,
            None => return true,
        };
        !self.has_steps || self.steps.step_at(issued_ns).is_some()
    }
}

impl GroupTotals {
    fn add(&mut self, span: &Span, work: &WorkOfSpan, is_in_step: bool) {
        self.spans += 1;
        self.spans_in_steps += u64::from(is_in_step);
        self.total_ns = self.total_ns.saturating_add(span.self_ns);
        if work.is_backward {
            self.backward_ns = self.backward_ns.saturating_add(span.self_ns);
        }
        if span.kind == SpanKind::Copy {
            self.copy_ns = self.copy_ns.saturating_add(span.self_ns);
        }
        if self.longest.is_none_or(|longest| span.self_ns > longest.self_ns) {
            let kernel = if span.kind.is_on_gpu() { Some(span.name) } else { None };
            self.longest = Some(LongestSpan { self_ns: span.self_ns, call: work.call, kernel });
        }
    }

    fn into_group(self, key: GroupKey, repetitions: f64, recording: &Recording) -> Option<CallGroup<'_>> {
        let longest = self.longest?;
        let share_in_steps = match self.calls {
            0 => self.spans_in_steps as f64 / self.spans as f64,
            calls => self.calls_in_steps as f64 / calls as f64,
        };
        Some(CallGroup {
            name: &recording.strings[key.name],
            workload: key.workload.map(|id| &recording.workloads[id]),
            category: key.category,
            calls: self.calls,
            spans: self.spans,
            total_ns: self.total_ns,
            backward_ns: self.backward_ns,
            copy_ns: self.copy_ns,
            kernel: longest.kernel.map(|name| &recording.strings[name]),
            longest_call: longest.call,
            step_share: share_in_steps / repetitions,
        })
    }
}
