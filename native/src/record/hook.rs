//! The Python that runs inside the program, and the environment that tells it what to do.

use anyhow::{Context, Result, bail};
use std::env::{self, consts};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

struct EmbeddedSource {
    /// Relative to `native/hook`.
    path: &'static str,
    text: &'static str,
}

/// Every Python file in `native/hook`, as `native/build.rs` lists them.
const SOURCES: &[EmbeddedSource] = &include!(concat!(env!("OUT_DIR"), "/hook_sources.rs"));

/// The environment variable with which a user can name the allocator library.
const LIBRARY_VARIABLE: &str = "HIGHWATER_ALLOCATOR_LIBRARY";
/// Where the allocator library may be, relative to the command's folder. Cargo builds it beside the command, and the
/// wheel installs it in the environment's `lib`.
const LIBRARY_FOLDERS: [&str; 2] = ["", "../lib"];

pub(crate) const HOOK_NEVER_RAN: &str = "\
    nothing was recorded, because the start-up hook never ran. The hook reaches Python through PYTHONPATH, so do not pass \
    -I, -E or -S to Python. If the program runs in a container, run this command inside it";

/// The options of `highwater record`.
pub(crate) struct Settings {
    /// How many steps pass before the profiler starts.
    pub(crate) skipped_steps: u32,
    /// How many steps to profile.
    pub(crate) steps: u32,
    /// How long to profile a program that has no such steps.
    pub(crate) seconds: f64,
    /// About how many of a device's latest allocations and frees to keep.
    pub(crate) events: u32,
    /// Whether Highwater's allocator serves PyTorch's GPU tensors.
    pub(crate) replaces_allocator: bool,
    /// Whether no profiler may be started.
    pub(crate) is_memory_only: bool,
    /// Whether PyTorch's Execution Trace is recorded too.
    pub(crate) wants_dataflow: bool,
}

impl Settings {
    pub(crate) fn add_to(&self, command: &mut Command) -> Result<()> {
        // The hook takes an empty path to mean that PyTorch keeps its own allocator.
        let allocator_library = if self.replaces_allocator { find_allocator_library()? } else { PathBuf::new() };
        let flag = |is_set| if is_set { "1" } else { "" };
        command
            .env("HIGHWATER_RECORD_MEMORY_ONLY", flag(self.is_memory_only))
            .env("HIGHWATER_RECORD_DATAFLOW", flag(self.wants_dataflow))
            .env("HIGHWATER_RECORD_SKIP", self.skipped_steps.to_string())
            .env("HIGHWATER_RECORD_STEPS", self.steps.to_string())
            .env("HIGHWATER_RECORD_SECONDS", self.seconds.to_string())
            .env("HIGHWATER_RECORD_EVENTS", self.events.to_string())
            .env("HIGHWATER_RECORD_ALLOCATOR", allocator_library);
        Ok(())
    }
}

/// The hook's sources, which stay on disk until this is dropped.
pub(crate) struct Hook {
    root: tempfile::TempDir,
}

impl Hook {
    pub(crate) fn unpack() -> Result<Self> {
        Self::write_sources().with_context(|| {
            format!(
                "{}: the start-up hook cannot be written there. Set TMPDIR to a writable folder",
                env::temp_dir().display()
            )
        })
    }

    fn write_sources() -> io::Result<Self> {
        let hook = Self { root: tempfile::Builder::new().prefix("highwater-").tempdir()? };
        Self::write_into(&hook.source_folder())?;
        Ok(hook)
    }

    /// Writes the hook's sources and the tracker into a folder that the caller deletes.
    pub(crate) fn write_into(folder: &Path) -> io::Result<()> {
        for source in SOURCES {
            let path = folder.join(source.path);
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, source.text)?;
        }
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        fs::write(
            folder.join("highwater_hook/pytorch/libtracker.so"),
            include_bytes!(concat!(env!("OUT_DIR"), "/libtracker.so")),
        )?;
        Ok(())
    }

    /// The folder is named `site-packages` so that the hook's stack frames are not taken for the user's own.
    fn source_folder(&self) -> PathBuf {
        self.root.path().join("site-packages")
    }

    /// Sets the command's environment so that each Python it starts runs the hook, and writes into the folder `parts`.
    pub(crate) fn add_to(&self, command: &mut Command, parts: &Path) -> Result<()> {
        command.env("PYTHONPATH", self.python_path()?).env("HIGHWATER_RECORD_PARTS", parts);
        Ok(())
    }

    /// The user's `PYTHONPATH`, with the hook's folder in front.
    fn python_path(&self) -> Result<OsString> {
        let mut folders = vec![self.source_folder()];
        if let Some(inherited) = env::var_os("PYTHONPATH")
            && !inherited.is_empty()
        {
            folders.extend(env::split_paths(&inherited));
        }
        Ok(env::join_paths(folders)?)
    }
}

fn find_allocator_library() -> Result<PathBuf> {
    if let Some(path) = env::var_os(LIBRARY_VARIABLE) {
        return fs::canonicalize(&path)
            .with_context(|| format!("{LIBRARY_VARIABLE} is set to {}, which cannot be opened", path.display()));
    }

    let name = format!("{}highwater_allocator{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let executable = env::current_exe()?;
    for folder in LIBRARY_FOLDERS {
        if let Ok(path) = executable.with_file_name(folder).join(&name).canonicalize() {
            return Ok(path);
        }
    }
    bail!(
        "{name} is not beside this command. Install the wheel, or build the library with \
         `cargo build --release -p highwater-allocator` and set {LIBRARY_VARIABLE} to its path"
    )
}
