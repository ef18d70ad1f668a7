//! Resolves a stored file's references to its own rows. They count from 1, and 0 stands for none.

use crate::graph::NodeId;
use crate::import::Cause;
use crate::recording::{Frame, FrameId, StackId, Stacks, WorkloadId};
use crate::strings::{Strings, Symbol};
use highwater_proto::highwater as proto;

/// The rows read so far. Strings and stacks are interned anew, so their ids may differ from their row numbers.
#[derive(Default)]
pub(super) struct KnownRows {
    strings: Vec<Symbol>,
    frames: Vec<FrameId>,
    stacks: Vec<StackId>,
    pub(super) workloads: Vec<WorkloadId>,
    pub(super) annotation_count: usize,
    pub(super) node_count: usize,
}

impl KnownRows {
    pub(super) fn add_strings(&mut self, texts: &[String], strings: &mut Strings) {
        self.strings.extend(texts.iter().map(|text| strings.intern(text)));
    }

    pub(super) fn add_stacks(
        &mut self,
        frames: &[proto::Frame],
        calls: &[proto::Call],
        stacks: &mut Stacks,
    ) -> Result<(), Cause> {
        for frame in frames {
            let file = self.string(frame.file)?;
            let function = self.string(frame.function)?;
            self.frames.push(stacks.intern_frame(Frame { file, line: frame.line, function }));
        }
        for call in calls {
            let caller = self.optional_stack(call.caller)?;
            let frame = self.frames[required_index(call.frame, self.frames.len())?];
            self.stacks.push(stacks.intern_call(caller, frame));
        }
        Ok(())
    }

    pub(super) fn string(&self, number: u32) -> Result<Symbol, Cause> {
        self.optional_string(number)?.ok_or_else(missing_row)
    }

    pub(super) fn optional_string(&self, number: u32) -> Result<Option<Symbol>, Cause> {
        let index = optional_index(number, self.strings.len())?;
        Ok(index.map(|index| self.strings[index]))
    }

    pub(super) fn optional_stack(&self, number: u32) -> Result<Option<StackId>, Cause> {
        let index = optional_index(number, self.stacks.len())?;
        Ok(index.map(|index| self.stacks[index]))
    }

    pub(super) fn optional_workload(&self, number: u32) -> Result<Option<WorkloadId>, Cause> {
        let index = optional_index(number, self.workloads.len())?;
        Ok(index.map(|index| self.workloads[index]))
    }

    pub(super) fn node(&self, number: u32) -> Result<NodeId, Cause> {
        self.optional_node(number)?.ok_or_else(missing_row)
    }

    pub(super) fn optional_node(&self, number: u32) -> Result<Option<NodeId>, Cause> {
        let index = optional_index(number, self.node_count)?;
        Ok(index.map(|index| NodeId(index as u32)))
    }
}

/// The index that a row number stands for in a table of `row_count` rows, or `None` for the number 0.
pub(super) fn optional_index(number: u32, row_count: usize) -> Result<Option<usize>, Cause> {
    let number = number as usize;
    if number > row_count {
        return Err(missing_row());
    }
    Ok(number.checked_sub(1))
}

pub(super) fn required_index(number: u32, row_count: usize) -> Result<usize, Cause> {
    optional_index(number, row_count)?.ok_or_else(missing_row)
}

pub(super) fn missing_row() -> Cause {
    Cause::malformed("one of its records refers to another that is missing")
}
