//! The line of the user's own code that is behind a stack.

use crate::Recording;
use crate::recording::{Frame, StackId};
use hashbrown::HashMap;

/// Whose code a frame is in, nearest to the user first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Author {
    User,
    Library,
    /// The framework, Python itself, or a compiler.
    Runtime,
}

pub(crate) struct Sites<'a> {
    recording: &'a Recording,
    known: HashMap<StackId, Option<Frame>>,
}

impl<'a> Sites<'a> {
    pub(crate) fn new(recording: &'a Recording) -> Self {
        Self { recording, known: HashMap::new() }
    }

    /// The innermost Python frame of the nearest author that the stack has.
    pub(crate) fn of(&mut self, stack: Option<StackId>) -> Option<Frame> {
        let (recording, stack) = (self.recording, stack?);
        *self.known.entry(stack).or_insert_with(|| {
            let frames = recording.stacks.frames(stack);
            let python = frames.filter_map(|frame| Some((author(&recording.strings[frame.file])?, frame)));
            python.min_by_key(|(author, _)| *author).map(|(_, frame)| frame)
        })
    }

    pub(crate) fn describe(&self, frame: Frame) -> String {
        format!("{}:{}", &self.recording.strings[frame.file], frame.line)
    }
}

/// `None` for native code.
fn author(file: &str) -> Option<Author> {
    if file.starts_with('<') {
        let is_typed_in = ["<stdin>", "<string>", "<ipython", "<python-input", "<command-"];
        return Some(if is_typed_in.iter().any(|name| file.starts_with(name)) {
            Author::User
        } else {
            Author::Runtime
        });
    }
    if !file.ends_with(".py") && !file.ends_with(".ipynb") {
        return None;
    }
    let parts: Vec<&str> = file.split(['/', '\\']).collect();
    if let Some(at) = parts.iter().rposition(|part| matches!(*part, "site-packages" | "dist-packages")) {
        let is_framework = matches!(parts[at + 1], "torch" | "tensorflow" | "jax" | "IPython" | "ipykernel");
        return Some(if is_framework { Author::Runtime } else { Author::Library });
    }
    // A folder named "torch" may be the user's own, so it takes one of torch's packages below it to count.
    let is_runtime = |pair: &[&str]| match *pair {
        ["torch", package] => package.starts_with('_') || TORCH_PACKAGES.contains(&package),
        ["lib", folder] => folder.starts_with("python3"),
        [python, "Lib"] => python.starts_with("Python3"),
        [folder, _] => folder.starts_with("torchinductor_"),
        _ => false,
    };
    Some(if parts.windows(2).any(is_runtime) { Author::Runtime } else { Author::User })
}

const TORCH_PACKAGES: [&str; 10] =
    ["nn", "autograd", "optim", "cuda", "utils", "amp", "distributed", "fx", "functional.py", "serialization.py"];
