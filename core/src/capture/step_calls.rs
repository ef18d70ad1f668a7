//! Counts the work of one step of a dry run, from the calls that the hook saw on the GPU's tensors.

use crate::cost::work::{self, Argument, OpCall, Tensor};
use crate::recording::{Category, Collective, CountedWorkload, Recording, Strings, Workload, WorkloadId};
use crate::tensor::{DataType, Shape};
use serde::Deserialize;
use std::collections::BTreeMap;

const COLLECTIVE_PREFIX: &str = "c10d::";
/// An op of PyTorch's own that calls others, and that no rule knows, is taken to do nothing more. A library's op may
/// launch a kernel of its own too.
const PYTORCH_PREFIXES: [&str; 4] = ["aten::", "fsdp::", "_c10d_functional", "_dtensor::"];

#[derive(Debug, Deserialize)]
pub(super) struct StepCalls {
    /// Each distinct call.
    calls: Vec<CallNote>,
    /// The position of each call that no other op made, and how often it was made.
    outermost: Vec<(usize, u64)>,
}

#[derive(Debug, Deserialize)]
struct CallNote {
    op: String,
    arguments: Vec<ArgumentNote>,
    /// The positions of the calls that it makes in turn. They come before it.
    inner: Vec<usize>,
    ranks: Option<u32>,
    group: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum ArgumentNote {
    Integer(i64),
    List(Vec<ArgumentNote>),
    Tensor { dtype: String, shape: Vec<i64>, stored_elements: Option<u64> },
    Other(serde::de::IgnoredAny),
}

/// Whether a call's work is its own, or that of the calls inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Worker {
    Itself,
    InnerCalls,
    Both,
}

impl StepCalls {
    pub(super) fn add_to(&self, recording: &mut Recording) {
        let mut call_counts = vec![0u64; self.calls.len()];
        for (position, count) in &self.outermost {
            add_count(&mut call_counts, *position, *count);
        }

        let mut workload_counts: BTreeMap<WorkloadId, u64> = BTreeMap::new();
        // Callers come after their inner calls, so each count is complete when its turn comes.
        for (position, call) in self.calls.iter().enumerate().rev() {
            let count = call_counts[position];
            if count == 0 {
                continue;
            }
            let worker = self.worker_of(call);
            if worker != Worker::Itself {
                for inner in &call.inner {
                    add_count(&mut call_counts, *inner, count);
                }
            }
            if worker != Worker::InnerCalls {
                let workload = recording.workloads.intern(call.workload(&mut recording.strings));
                let total = workload_counts.entry(workload).or_default();
                *total = total.saturating_add(count);
            }
        }
        recording.workloads.of_step =
            workload_counts.into_iter().map(|(workload, count)| CountedWorkload { workload, count }).collect();
    }

    fn worker_of(&self, call: &CallNote) -> Worker {
        if call.inner.is_empty() {
            return Worker::Itself;
        }
        // Autocast converts an op's inputs, and then calls the same op again.
        let mut inner_calls = call.inner.iter().filter_map(|position| self.calls.get(*position));
        if inner_calls.any(|inner| inner.op == call.op) {
            return Worker::InnerCalls;
        }
        if work::owns_inner_work(&call.op) {
            Worker::Itself
        } else if PYTORCH_PREFIXES.iter().any(|prefix| call.op.starts_with(prefix)) {
            Worker::InnerCalls
        } else {
            Worker::Both
        }
    }
}

fn add_count(counts: &mut [u64], position: usize, count: u64) {
    if let Some(total) = counts.get_mut(position) {
        *total = total.saturating_add(count);
    }
}

impl CallNote {
    fn workload(&self, strings: &mut Strings) -> Workload {
        let call = OpCall { op: &self.op, arguments: self.arguments.iter().map(ArgumentNote::to_argument).collect() };
        let mut workload = work::workload(&call, strings);
        if let Some(name) = self.op.strip_prefix(COLLECTIVE_PREFIX) {
            workload.category = Some(Category::Communication);
            workload.dtype = workload.inputs.first().and_then(|input| input.dtype);
            workload.collective = Some(Collective {
                name: strings.intern(name.trim_end_matches('_')),
                bytes: self.arguments.iter().map(ArgumentNote::bytes).max(),
                ranks: self.ranks,
                group: self.group.as_deref().map(|group| strings.intern(group)),
            });
        }
        workload
    }
}

impl ArgumentNote {
    fn to_argument(&self) -> Argument {
        match self {
            Self::Integer(value) => Argument::Integers(vec![*value]),
            Self::Tensor { .. } => self.to_tensor().map_or(Argument::Other, Argument::Tensor),
            Self::List(elements) => match elements.iter().map(Self::to_integer).collect() {
                Some(integers) => Argument::Integers(integers),
                None => Argument::Tensors(elements.iter().filter_map(Self::to_tensor).collect()),
            },
            Self::Other(_) => Argument::Other,
        }
    }

    fn to_integer(&self) -> Option<i64> {
        if let Self::Integer(value) = self { Some(*value) } else { None }
    }

    fn to_tensor(&self) -> Option<Tensor> {
        let Self::Tensor { dtype, shape, stored_elements } = self else { return None };
        let tensor = Tensor::new(DataType::named(dtype), Shape::new(shape.iter().copied()));
        Some(Tensor { stored_elements: *stored_elements, ..tensor })
    }

    /// The size of the tensors in it.
    fn bytes(&self) -> u64 {
        if let Self::List(elements) = self {
            return elements.iter().map(Self::bytes).fold(0, u64::saturating_add);
        }
        let Some(Tensor { operand, .. }) = self.to_tensor() else { return 0 };
        operand.dtype.map_or(0, |dtype| operand.shape.least_bytes(dtype))
    }
}
