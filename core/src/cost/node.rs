//! The costs of one node, summed over its executions.

use crate::recording::{Buffer, Execution, Produced};
use crate::tensor::{DataType, Shape};
use crate::units::add_known;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

/// The costs of one output.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputCost {
    /// Requested bytes, summed over all executions.
    pub total_bytes: u64,
    /// The most memory that the output ever occupied, if that is known.
    pub max_bytes: Option<u64>,
    /// The output's shape when it first occupied `max_bytes`.
    pub shape: Option<Shape>,
    /// The output's element type at that time.
    pub dtype: Option<DataType>,
    /// The output's memory in the latest execution.
    pub buffer: Buffer,
}

impl OutputCost {
    pub(super) fn of(produced: &Produced) -> Self {
        Self {
            total_bytes: produced.requested_bytes.or(produced.bytes()).unwrap_or(0),
            max_bytes: produced.bytes(),
            shape: produced.shape.clone(),
            dtype: produced.dtype,
            buffer: produced.buffer,
        }
    }

    fn merge(&mut self, later: &Self) {
        self.total_bytes = self.total_bytes.saturating_add(later.total_bytes);
        self.buffer = later.buffer;
        if later.max_bytes > self.max_bytes {
            self.max_bytes = later.max_bytes;
            self.shape = later.shape.clone();
            self.dtype = later.dtype;
        }
    }
}

/// The costs of one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeCost {
    count: u64,
    total_ns: u64,
    max_ns: u64,
    /// The sum of squared distances from the mean time, which merges without losing precision.
    squared_deviations: f64,
    /// The outputs by slot. This is a map because a `Switch` fills only one of its two slots.
    outputs: BTreeMap<u32, OutputCost>,
    temporary_bytes: u64,
    persistent_bytes: u64,
    persistent_ids: BTreeSet<NonZeroU64>,
    flops: Option<u64>,
    bytes_moved: Option<u64>,
}

impl NodeCost {
    pub(super) fn of(execution: &Execution) -> Self {
        Self {
            count: 1,
            total_ns: execution.duration_ns,
            max_ns: execution.duration_ns,
            squared_deviations: 0.0,
            outputs: execution.outputs.iter().map(|output| (output.slot, OutputCost::of(output))).collect(),
            temporary_bytes: execution.temporary_bytes,
            persistent_bytes: execution.persistent_bytes,
            persistent_ids: execution.persistent_ids.iter().copied().collect(),
            flops: execution.flops,
            bytes_moved: execution.bytes_moved,
        }
    }

    /// Costs for a node that has not run, which its first execution replaces.
    pub(super) fn guessed(time_ns: u64, outputs: BTreeMap<u32, OutputCost>) -> Self {
        Self { total_ns: time_ns, outputs, ..Self::default() }
    }

    /// Adds the costs of later executions. Anything replaces a guess, and a guess adds nothing to measurements.
    pub(super) fn merge(&mut self, later: &Self) {
        if self.count == 0 {
            self.clone_from(later);
            return;
        }
        if later.count == 0 {
            return;
        }
        self.add_times(later.count, later.total_ns, later.squared_deviations);
        self.max_ns = self.max_ns.max(later.max_ns);
        for (slot, output) in &later.outputs {
            self.outputs.entry(*slot).and_modify(|earlier| earlier.merge(output)).or_insert_with(|| output.clone());
        }
        self.temporary_bytes = self.temporary_bytes.max(later.temporary_bytes);
        self.persistent_bytes = self.persistent_bytes.max(later.persistent_bytes);
        self.persistent_ids.extend(&later.persistent_ids);
        self.flops = add_known(self.flops, later.flops);
        self.bytes_moved = add_known(self.bytes_moved, later.bytes_moved);
    }

    /// Adds an execution that differs from the node's first only in its time. [`Self::repeat_outputs`] completes it.
    pub(super) fn add_time(&mut self, duration_ns: u64) {
        self.add_times(1, duration_ns, 0.0);
        self.max_ns = self.max_ns.max(duration_ns);
    }

    /// Counts the outputs of the first execution once for every execution.
    pub(super) fn repeat_outputs(&mut self) {
        for output in self.outputs.values_mut() {
            output.total_bytes = output.total_bytes.saturating_mul(self.count);
        }
    }

    /// Both this node and the later executions must have a count above 0.
    fn add_times(&mut self, count: u64, total_ns: u64, squared_deviations: f64) {
        // The spread of the whole is that within each part, plus that between the two means.
        let between_means_ns = total_ns as f64 / count as f64 - self.total_ns as f64 / self.count as f64;
        let weight = self.count as f64 * count as f64 / (self.count as f64 + count as f64);
        self.squared_deviations += squared_deviations + between_means_ns.powi(2) * weight;
        self.count = self.count.saturating_add(count);
        self.total_ns = self.total_ns.saturating_add(total_ns);
    }

    /// How often the node ran. With 0, the other figures are initial guesses.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The time of all its executions.
    pub fn total_ns(&self) -> u64 {
        self.total_ns
    }

    /// The time of its longest execution.
    pub fn max_ns(&self) -> u64 {
        self.max_ns
    }

    /// The mean time of an execution, if there was one.
    pub fn mean_ns(&self) -> Option<f64> {
        if self.count == 0 {
            return None;
        }
        Some(self.total_ns as f64 / self.count as f64)
    }

    /// The sample standard deviation of the times, if there were at least two executions.
    pub fn spread_ns(&self) -> Option<f64> {
        if self.count < 2 {
            return None;
        }
        let variance = self.squared_deviations / (self.count - 1) as f64;
        Some(variance.sqrt())
    }

    /// The FLOPs of all its executions whose shapes are known.
    pub fn flops(&self) -> Option<u64> {
        self.flops
    }

    /// The bytes that those executions had to read and write.
    pub fn bytes_moved(&self) -> Option<u64> {
        self.bytes_moved
    }

    /// The costs of one output, if it was ever produced.
    pub fn output(&self, slot: u32) -> Option<&OutputCost> {
        self.outputs.get(&slot)
    }

    /// The most scratch memory of any execution.
    pub fn temporary_bytes(&self) -> u64 {
        self.temporary_bytes
    }

    /// The most memory that it kept between steps.
    pub fn persistent_bytes(&self) -> u64 {
        self.persistent_bytes
    }

    /// The allocation ids of the memory that it keeps.
    pub fn persistent_ids(&self) -> impl Iterator<Item = NonZeroU64> {
        self.persistent_ids.iter().copied()
    }
}
