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
            let python = frames.filter_map(|frame| Some((author(&recording.strings[frame.file], frame.line)?, frame)));
            python.min_by_key(|(author, _)| *author).map(|(_, frame)| frame)
        })
    }
}

/// Innermost first, without the framework's and Python's own frames unless there are no others.
pub(crate) fn telling_frames(recording: &Recording, stack: StackId) -> Vec<Frame> {
    let author = |frame: &Frame| author(&recording.strings[frame.file], frame.line);
    let up_to = |last: Author| {
        recording.stacks.frames(stack).filter(|it| author(it).is_some_and(|author| author <= last)).collect()
    };
    [Author::Library, Author::Runtime]
        .into_iter()
        .map(up_to)
        .find(|frames: &Vec<_>| !frames.is_empty())
        .unwrap_or_default()
}

pub(crate) fn describe(recording: &Recording, frame: Frame) -> String {
    format!("{}:{}", &recording.strings[frame.file], frame.line)
}

pub(crate) fn is_python(file: &str, line: u32) -> bool {
    author(file, line).is_some()
}

/// `None` for native code.
fn author(file: &str, line: u32) -> Option<Author> {
    if file.starts_with('<') {
        let is_typed_in =
            ["<stdin>", "<ipython", "<python-input", "<command-"].iter().any(|name| file.starts_with(name));
        // "<string>" is `python -c`, but more often code that some library generated.
        return Some(if is_typed_in {
            Author::User
        } else if file == "<string>" {
            Author::Library
        } else {
            Author::Runtime
        });
    }
    let parts: Vec<&str> = file.split(['/', '\\']).collect();
    let name = parts[parts.len() - 1];
    // A script needs no ending. Nor does a C++ standard header, and an unknown native frame has line 0.
    let is_script = !name.contains('.') && line > 0 && !parts.contains(&"include");
    if !(name.ends_with(".py") || name.ends_with(".ipynb") || is_script) {
        return None;
    }
    if let Some(at) = parts.iter().rposition(|part| matches!(*part, "site-packages" | "dist-packages")) {
        let is_framework =
            matches!(parts.get(at + 1), Some(&("torch" | "tensorflow" | "jax" | "IPython" | "ipykernel")));
        return Some(if is_framework { Author::Runtime } else { Author::Library });
    }
    // A folder named "torch" may be the user's own, so it takes one of torch's packages below it to count.
    let is_runtime = |pair: &[&str]| match *pair {
        ["torch", package] if package.starts_with('_') || TORCH_PACKAGES.split(' ').any(|known| known == package) => {
            true
        }
        ["pytorch", "torch"] => true,
        ["lib", folder] => folder.starts_with("python3"),
        [_, "Lib"] => file.contains('\\'),
        [folder, module] => folder.starts_with("torchinductor_") || is_inductor_module(folder, module),
        _ => false,
    };
    Some(if parts.windows(2).any(is_runtime) { Author::Runtime } else { Author::User })
}

/// Wherever its cache is, Inductor names a module by a long hash, in a folder named by two of its characters.
fn is_inductor_module(folder: &str, module: &str) -> bool {
    module.len() > 40 && module.starts_with('c') && module.get(1..3) == Some(folder)
}

const TORCH_PACKAGES: &str = "nn autograd optim cuda utils amp distributed distributions fx jit func export ao \
                              functional.py serialization.py overrides.py";
