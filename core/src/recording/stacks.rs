//! Call stacks as a prefix tree, so that a whole stack is one integer.

use super::Symbol;
use crate::table::{Table, id};
use hashbrown::HashMap;

id!(FrameId);
id!(StackId);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub(crate) file: Symbol,
    pub(crate) line: u32,
    pub(crate) function: Symbol,
}

#[derive(Debug, Default)]
pub(crate) struct Stacks {
    frames: Table<FrameId, Frame>,
    frame_ids: HashMap<Frame, FrameId>,
    /// The caller's stack and the innermost frame.
    calls: Table<StackId, (Option<StackId>, FrameId)>,
    call_ids: HashMap<(Option<StackId>, FrameId), StackId>,
}

impl Stacks {
    pub(crate) fn intern_frame(&mut self, frame: Frame) -> FrameId {
        *self.frame_ids.entry(frame).or_insert_with(|| self.frames.push(frame))
    }

    /// Takes the frames outermost first.
    pub(crate) fn intern(&mut self, frames: impl Iterator<Item = FrameId>) -> Option<StackId> {
        frames.fold(None, |caller, frame| Some(self.intern_call(caller, frame)))
    }

    pub(crate) fn intern_call(&mut self, caller: Option<StackId>, frame: FrameId) -> StackId {
        *self.call_ids.entry((caller, frame)).or_insert_with(|| self.calls.push((caller, frame)))
    }

    pub(crate) fn frame_rows(&self) -> &[Frame] {
        self.frames.rows()
    }

    pub(crate) fn call_rows(&self) -> &[(Option<StackId>, FrameId)] {
        self.calls.rows()
    }

    /// Gives the frames innermost first.
    pub(crate) fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame> {
        std::iter::successors(Some(stack), |stack| self.calls[*stack].0).map(|stack| self.frames[self.calls[stack].1])
    }
}
