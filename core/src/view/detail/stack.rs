//! The stack of the selection. The user's own frames are listed first, and the whole stack is kept for those who ask.

use super::Detail;
use crate::Recording;
use crate::analysis::sites;
use crate::frameworks::author_of_frame;
use crate::frameworks::python::CodeAuthor;
use crate::frameworks::pytorch::is_allocating_function;
use crate::recording::{Frame, StackId};
use serde::{Deserialize, Serialize};

/// A deeper stack loses its outermost frames.
const MAX_STACK_FRAMES: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackLine {
    pub function: String,
    /// The file and the line, or nothing for a native frame without them.
    pub location: String,
}

impl Detail {
    /// A stack without the user's code shows a library's frames, or else the framework's, or else the native ones.
    pub(super) fn add_stack(&mut self, recording: &Recording, stack: Option<StackId>) {
        let Some(stack) = stack else { return };
        let author = |frame: &Frame| author_of_frame(&recording.strings[frame.file], frame.line);
        let frames: Vec<Frame> = recording.stacks.frames(stack).collect();
        let nearest_to_user = frames.iter().filter_map(author).min();
        let mut leading: Vec<Frame> = frames.iter().copied().filter(|frame| author(frame) == nearest_to_user).collect();
        if nearest_to_user.is_none() {
            let is_allocating = |frame: &Frame| is_allocating_function(&recording.strings[frame.function]);
            let first_caller = leading.iter().rposition(is_allocating).map_or(0, |position| position + 1);
            if first_caller < leading.len() {
                leading.drain(..first_caller);
            }
        }

        let title = match nearest_to_user {
            Some(CodeAuthor::User) => "Your code, innermost first",
            Some(CodeAuthor::Library) => "Library code, innermost first",
            Some(CodeAuthor::Runtime) => "Python frames, innermost first",
            None => "Native frames, innermost first",
        };
        self.stack_title = title.to_owned();
        self.stack = stack_lines(recording, &leading);
        if leading.len() < frames.len() {
            self.whole_stack = stack_lines(recording, &frames);
        }
    }
}

fn stack_lines(recording: &Recording, frames: &[Frame]) -> Vec<StackLine> {
    let has_location = |frame: &Frame| !matches!(&recording.strings[frame.file], "" | "??");
    let line = |frame: &Frame| StackLine {
        function: recording.strings[frame.function].to_owned(),
        location: if has_location(frame) { sites::describe(recording, *frame) } else { String::new() },
    };
    frames.iter().take(MAX_STACK_FRAMES).map(line).collect()
}
