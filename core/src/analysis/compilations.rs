//! Finds the functions that are compiled again after their warm-up.

use crate::Recording;
use crate::frameworks::compilers::{self, Compiler, Version};
use crate::recording::{Span, SpanKind};
use hashbrown::HashSet;
use std::collections::BTreeMap;

/// A second compilation in the step after the first is still warm-up. Dynamo makes a changing size dynamic then, and
/// the state that the first step returns often differs in type or placement from the initial one.
const WARM_UP_STEPS: usize = 2;

/// Where steps or versions are unknown, a single repeat cannot be told from warm-up.
const LEAST_UNCERTAIN_REPEATS: usize = 2;

/// A function that keeps being compiled.
pub(crate) struct Recompiled<'a> {
    pub(crate) compiler: Compiler,
    /// It is `None` in traces of PyTorch that do not number the frames.
    pub(crate) function: Option<&'a str>,
    /// The compilations after the first.
    pub(crate) count: u64,
    pub(crate) total_ns: u64,
}

struct Compilation<'a> {
    compiler: Compiler,
    version: Option<Version<'a>>,
    span: &'a Span,
}

pub(crate) fn recompiled_functions(recording: &Recording) -> Vec<Recompiled<'_>> {
    let mut by_function = BTreeMap::<_, Vec<Compilation>>::new();
    for compilation in compilations(recording) {
        let function = compilation.version.map(|version| version.function);
        by_function.entry((compilation.compiler, function)).or_default().push(compilation);
    }

    let mut recompiled = Vec::new();
    for ((compiler, function), mut compilations) in by_function {
        compilations.sort_by_key(|compilation| compilation.span.start_ns);
        let repeats = if recording.steps.is_empty() {
            repeats_without_steps(&compilations)
        } else {
            repeats_after_warm_up(recording, &compilations)
        };
        if !repeats.is_empty() {
            let total_ns = repeats.iter().map(|span| span.duration_ns).fold(0, u64::saturating_add);
            recompiled.push(Recompiled { compiler, function, count: repeats.len() as u64, total_ns });
        }
    }
    recompiled
}

impl Compilation<'_> {
    fn may_be_first(&self) -> bool {
        self.version.is_none_or(|version| version.is_first)
    }
}

fn repeats_without_steps<'a>(compilations: &[Compilation<'a>]) -> Vec<&'a Span> {
    let Some(earliest) = compilations.first() else { return Vec::new() };
    let Some(version) = earliest.version else { return Vec::new() };
    if earliest.compiler == Compiler::Jax && compilers::is_jax_op(version.function) {
        return Vec::new();
    }
    let repeats = &compilations[usize::from(version.is_first)..];
    if repeats.len() < LEAST_UNCERTAIN_REPEATS {
        return Vec::new();
    }
    repeats.iter().map(|compilation| compilation.span).collect()
}

fn repeats_after_warm_up<'a>(recording: &Recording, compilations: &[Compilation<'a>]) -> Vec<&'a Span> {
    let steps = &recording.steps;
    let (Some(earliest), Some(last_step)) = (compilations.first(), steps.last()) else { return Vec::new() };
    let end_ns = last_step.start_ns.saturating_add(last_step.duration_ns);
    // Steps count from 1 here, and 0 is the time before them.
    let step_of = |span: &Span| steps.partition_point(|step| step.start_ns <= span.start_ns);
    // A profile that `highwater record` begins after the first step may have missed the first compilation.
    let begins_late = recording.coverage.as_ref().is_some_and(|coverage| coverage.first_timed_step > Some(1));
    let recurs = compilations.iter().any(|later| step_of(later.span) > step_of(earliest.span).max(1));
    let may_be_first = earliest.may_be_first() && !(begins_late && recurs);
    let first_step = if may_be_first { step_of(earliest.span).max(1) } else { 0 };

    let spans = compilations.iter().map(|compilation| compilation.span);
    let repeats: Vec<&Span> =
        spans.filter(|span| !span.is_warm_up && span.start_ns < end_ns && step_of(span) > first_step).collect();
    let repeat_steps: HashSet<usize> = repeats.iter().map(|span| step_of(span)).collect();
    let is_past_warm_up = if earliest.version.is_none() {
        repeat_steps.len() >= LEAST_UNCERTAIN_REPEATS
    } else {
        !may_be_first || repeat_steps.iter().any(|step| *step >= first_step + WARM_UP_STEPS)
    };
    if is_past_warm_up { repeats } else { Vec::new() }
}

fn compilations(recording: &Recording) -> Vec<Compilation<'_>> {
    let is_compilers_name: Vec<bool> = recording.strings.rows().iter().map(|name| is_of_compiler(name)).collect();
    if !is_compilers_name.contains(&true) {
        return Vec::new();
    }
    // A span that has a device repeats one of the host's.
    let is_on_host = |span: &Span| {
        span.device.is_none() && matches!(span.kind, SpanKind::Op | SpanKind::Annotation | SpanKind::Other)
    };
    let mut spans: Vec<&Span> =
        recording.spans.iter().filter(|span| is_compilers_name[span.name.index()] && is_on_host(span)).collect();
    spans.sort_by_key(|span| (span.track, span.start_ns, std::cmp::Reverse(span.duration_ns)));

    let mut compilations = Vec::new();
    for thread in spans.chunk_by(|first, second| first.track == second.track) {
        add_dynamo_compilations(recording, thread, &mut compilations);
        add_jax_compilations(recording, thread, &mut compilations);
        add_tracings(recording, thread, &mut compilations);
    }
    compilations
}

fn is_of_compiler(name: &str) -> bool {
    compilers::is_dynamo_compilation(name)
        || compilers::dynamo_version_to_compile(name).is_some()
        || compilers::dynamo_version_that_runs(name).is_some()
        || compilers::jax_function(name).is_some()
        || compilers::is_jax_compilation(name)
        || compilers::tensorflow_version(name).is_some()
}

/// A compilation is numbered by the note before it, or else by the region that runs right after it.
fn add_dynamo_compilations<'a>(recording: &'a Recording, thread: &[&'a Span], found: &mut Vec<Compilation<'a>>) {
    let name_at = |position: usize| Some(&recording.strings[thread.get(position)?.name]);
    for (position, span) in thread.iter().enumerate() {
        if compilers::is_dynamo_compilation(&recording.strings[span.name]) {
            let noted = position.checked_sub(1).and_then(name_at).and_then(compilers::dynamo_version_to_compile);
            let version = noted.or_else(|| compilers::dynamo_version_that_runs(name_at(position + 1)?));
            found.push(Compilation { compiler: Compiler::Dynamo, version, span });
        }
    }
}

/// The whole of the outermost call counts, since it also traces and lowers the function.
fn add_jax_compilations<'a>(recording: &'a Recording, thread: &[&'a Span], found: &mut Vec<Compilation<'a>>) {
    let mut called = HashSet::new();
    let mut call_end_ns = 0;
    let mut current_call = None;
    let earlier_count = found.len();
    for span in thread {
        let name = &recording.strings[span.name];
        if span.start_ns < call_end_ns {
            if compilers::is_jax_compilation(name) {
                found.extend(current_call.take());
            }
        } else if let Some(function) = compilers::jax_function(name) {
            let version = Some(Version { function, is_first: called.insert(function) });
            current_call = Some(Compilation { compiler: Compiler::Jax, version, span });
            call_end_ns = span.end_ns();
        } else if compilers::is_jax_compilation(name) && is_in_cut_call(recording, span) {
            let function = found[earlier_count..].last().and_then(|previous| previous.version);
            let version = function.map(|version| Version { is_first: false, ..version });
            found.extend(version.map(|_| Compilation { compiler: Compiler::Jax, version, span }));
        }
    }
}

/// `highwater record` stops the profiler before the last step's call has returned, so that call has no span.
fn is_in_cut_call(recording: &Recording, span: &Span) -> bool {
    recording.coverage.is_some() && recording.steps.last().is_some_and(|step| step.start_ns <= span.start_ns)
}

/// The functions that are traced as a part of another are left out.
fn add_tracings<'a>(recording: &'a Recording, thread: &[&'a Span], found: &mut Vec<Compilation<'a>>) {
    let mut call_end_ns = 0;
    for span in thread {
        let version = compilers::tensorflow_version(&recording.strings[span.name]);
        if version.is_some() && span.start_ns >= call_end_ns {
            found.push(Compilation { compiler: Compiler::Tensorflow, version, span });
            call_end_ns = span.end_ns();
        }
    }
}
