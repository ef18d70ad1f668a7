//! What Python's own file and function names mean, whichever framework the program uses.

/// A recording may come from Windows, wherever it is read.
pub(crate) const PATH_SEPARATORS: [char; 2] = ['/', '\\'];

pub(crate) const CONSTRUCTOR: &str = "__init__";

/// The function's name in a frame that is outside any function, as a script's first frame is.
pub(crate) const TOP_LEVEL: &str = "<module>";

/// The packages that run a notebook's cells.
pub(super) const SHELL_PACKAGES: [&str; 2] = ["IPython", "ipykernel"];

/// The folders that packages are installed in.
const INSTALL_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

/// The files of the standard library in which a thread waits for another.
const WAITING_FILES: [&str; 5] = ["threading.py", "queue.py", "queues.py", "selectors.py", "connection.py"];

const SOURCE_EXTENSIONS: [&str; 2] = [".py", ".ipynb"];

/// How the file names of code that was typed at a prompt or into a notebook begin.
const INTERACTIVE_FILES: [&str; 4] = ["<stdin>", "<ipython", "<python-input", "<command-"];

/// Whose code a frame is in, nearest to the user first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CodeAuthor {
    User,
    Library,
    /// The framework, Python itself, or a compiler.
    Runtime,
}

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(PATH_SEPARATORS).next().unwrap_or(path)
}

/// A file's name without `.py`.
pub(crate) fn module_name(file_name: &str) -> &str {
    file_name.trim_end_matches(".py")
}

/// Whether a profiled call says less about the program than its caller does. That holds for a function written in C,
/// which JAX's profiler gives without a line, as in `time sleep`, and for the functions in which threads wait.
pub(crate) fn is_generic_call(span_name: &str) -> bool {
    let has_no_line = span_name.contains(' ') && !span_name.contains(':');
    has_no_line || WAITING_FILES.iter().any(|file| file_name(span_name).starts_with(file))
}

pub(super) fn is_built_in_function(span_name: &str) -> bool {
    span_name.starts_with("<built-in")
}

/// The author of code that has no file, such as `<stdin>`. Returns `None` for a real path.
pub(super) fn author_of_pseudo_file(file: &str) -> Option<CodeAuthor> {
    if !file.starts_with('<') {
        None
    } else if INTERACTIVE_FILES.iter().any(|prefix| file.starts_with(prefix)) {
        Some(CodeAuthor::User)
    } else if file == "<string>" {
        // This may be `python -c`, but more often it is code that a library generated.
        Some(CodeAuthor::Library)
    } else {
        Some(CodeAuthor::Runtime)
    }
}

/// Whether a frame is in Python code. `path` holds the parts of the frame's file name.
pub(super) fn is_source_file(path: &[&str], line: u32) -> bool {
    let Some(name) = path.last() else { return false };
    if SOURCE_EXTENSIONS.iter().any(|extension| name.ends_with(extension)) {
        return true;
    }
    // A script needs no extension. A C++ standard header has none either, and nor has an unknown native frame, whose
    // line is 0.
    !name.contains('.') && line > 0 && !path.contains(&"include")
}

/// The name of the installed package that a path leads into, if it leads into one.
pub(super) fn installed_package<'a>(path: &[&'a str]) -> Option<&'a str> {
    let install_folder = path.iter().rposition(|part| INSTALL_FOLDERS.contains(part))?;
    Some(path.get(install_folder + 1).copied().unwrap_or_default())
}

/// The name of the installed package that a file belongs to.
pub(crate) fn package_of_file(file: &str) -> Option<&str> {
    let path: Vec<&str> = file.split(PATH_SEPARATORS).collect();
    installed_package(&path)
}

/// Whether two neighbouring parts of the path `file` show that it is in the standard library.
pub(super) fn is_standard_library(file: &str, parent: &str, child: &str) -> bool {
    if parent == "lib" {
        return child.starts_with("python3");
    }
    let is_windows_path = file.contains('\\');
    is_windows_path && child == "Lib"
}

/// The file and the line of a call that PyTorch's profiler names as in `train.py(31): main`.
pub(crate) fn location_of_call(span_name: &str) -> Option<(&str, u32)> {
    let (location, _) = span_name.split_once("): ")?;
    let (file, line) = location.rsplit_once('(')?;
    Some((file, line.parse().ok()?))
}

/// The function of a call that JAX's profiler names as in `api.py:31 block_until_ready`. Other names stay as they are.
pub(crate) fn function_of_call(span_name: &str) -> &str {
    match span_name.split_once(' ') {
        Some((location, function)) if location.contains(".py:") => function,
        _ => span_name,
    }
}
