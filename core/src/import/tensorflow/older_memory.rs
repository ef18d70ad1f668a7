//! Memory from before the traced step, which is often most of the peak and which no record covers.
//!
//! The allocator's own total, read after each node, tells how much there is and when some of it is freed. The outputs
//! of nodes that allocate nothing, such as reads of variables, tell whose it is.

use super::memory::{Users, block};
use super::step_stats::{Run, Step};
use crate::recording::{Allocation, Strings};
use hashbrown::{HashMap, HashSet};
use std::collections::BTreeSet;

/// A reading with more changes around it than this is too vague to use.
const MAX_CHANGES_PER_READING: usize = 256;

/// A buffer that a node handed out without having allocated it.
pub(super) struct OlderBuffer<'a> {
    bytes: u64,
    owner: &'a Run,
    /// When the step assigned a new buffer to its variable.
    replaced_us: Option<u64>,
}

/// By allocator.
pub(super) fn buffers<'a>(step: &'a Step, strings: &Strings) -> HashMap<u32, Vec<OlderBuffer<'a>>> {
    let is = |run: &Run, ops: &[&str]| run.op.is_some_and(|op| ops.contains(&&strings[op]));
    let variable = |run: &Run| step.inputs(run).first().copied();
    let mut runs: Vec<&Run> = step.runs.iter().collect();
    runs.sort_by_key(|run| run.start_ns);
    let assignments = runs.iter().rev().filter(|run| is(run, &["AssignVariableOp"]));
    let assigned_us: HashMap<_, _> =
        assignments.filter_map(|run| Some((variable(run)?, run.start_ns / 1_000))).collect();

    let mut seen = HashSet::new();
    let mut buffers = HashMap::<u32, Vec<_>>::new();
    for run in runs {
        let is_holder = is(run, &["Const", "HostConst", "Variable", "VariableV2", "ReadVariableOp"]);
        for output in &run.execution.outputs {
            let buffer = output.buffer;
            let is_first = buffer.address.is_some() && seen.insert((buffer.allocator, buffer.address));
            if is_first && is_holder && run.usages.iter().all(|usage| usage.records.is_empty()) {
                let replaced_us = variable(run).and_then(|variable| assigned_us.get(&variable).copied());
                let older = OlderBuffer { bytes: output.bytes().unwrap_or(0), owner: run, replaced_us };
                buffers.entry(buffer.allocator).or_default().push(older);
            }
        }
    }
    buffers
}

pub(super) struct Older {
    /// Each with the microsecond at which it was freed, if it was.
    pub(super) blocks: Vec<(Allocation, Option<u64>)>,
    /// False if the allocator keeps no total, so that only the buffers seen are here.
    pub(super) is_complete: bool,
}

impl Older {
    /// `recorded` is the running total of the allocator's records, by time.
    pub(super) fn find(users: &Users, recorded: &[(u64, i64)], mut buffers: Vec<OlderBuffer>) -> Self {
        let total_before = |index: usize| index.checked_sub(1).map_or(0, |last| i128::from(recorded[last].1));
        let mut readings: Vec<_> = users.iter().filter(|(_, usage)| usage.bytes_in_use > 0).collect();
        readings.sort_by_key(|(run, _)| (run.finished_us, run.computed_us));
        let baseline = readings.first().map(|(run, usage)| {
            let recorded = total_before(recorded.partition_point(|(time_us, _)| *time_us <= run.computed_us));
            u64::try_from(i128::from(usage.bytes_in_use) - recorded).unwrap_or(0)
        });

        let mut unnamed = baseline.unwrap_or(u64::MAX);
        buffers.retain(|buffer| {
            buffer.bytes > 0 && unnamed.checked_sub(buffer.bytes).map(|rest| unnamed = rest).is_some()
        });
        let mut blocks: Vec<_> = buffers.iter().map(|buffer| (block(buffer.bytes, Some(buffer.owner)), None)).collect();
        let Some(mut remaining) = baseline else { return Self { blocks, is_complete: false } };

        let mut waiting: Vec<_> = (0..buffers.len()).filter_map(|i| Some((buffers[i].replaced_us?, i))).collect();
        waiting.sort_unstable_by(|a, b| b.cmp(a));
        let mut replaced = BTreeSet::new();
        for (run, usage) in readings {
            let first = recorded.partition_point(|(time_us, _)| *time_us < run.computed_us);
            let last = recorded.partition_point(|(time_us, _)| *time_us <= run.finished_us).max(first);
            if last - first > MAX_CHANGES_PER_READING {
                continue;
            }
            // The reading fell somewhere in this window, so the least total gives the most that can remain.
            let least_recorded = (first..=last).map(total_before).min().unwrap_or(0);
            let at_most = u64::try_from(i128::from(usage.bytes_in_use) - least_recorded).unwrap_or(0);
            let mut freed = remaining.saturating_sub(at_most);

            while let Some((_, index)) = waiting.pop_if(|(replaced_us, _)| *replaced_us <= run.finished_us) {
                replaced.insert((buffers[index].bytes, index));
            }
            while let Some(&(bytes, index)) = replaced.range(..=(freed, usize::MAX)).next_back() {
                replaced.remove(&(bytes, index));
                blocks[index].1 = Some(run.computed_us);
                (freed, remaining) = (freed - bytes, remaining - bytes);
            }
            // What no replaced variable explains must have been among the unnamed memory.
            let freed = if replaced.is_empty() { freed.min(unnamed) } else { 0 };
            blocks.extend((freed > 0).then(|| (block(freed, None), Some(run.computed_us))));
            (unnamed, remaining) = (unnamed - freed, remaining - freed);
        }
        blocks.extend((unnamed > 0).then(|| (block(unnamed, None), None)));
        Self { blocks, is_complete: true }
    }
}
