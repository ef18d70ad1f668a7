//! The Python that runs inside the program, and the environment that tells it what to do.

use anyhow::{Context, Result};
use std::env::{self, consts};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

macro_rules! sources {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../hook/", $name)))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "sitecustomize.py",
    "highwater_hook/__init__.py",
    "highwater_hook/jax.py",
    "highwater_hook/notes.py",
    "highwater_hook/plugin.py",
    "highwater_hook/pytorch.py",
    "highwater_hook/pytorch_history.py",
    "highwater_hook/pytorch_window.py",
    "highwater_hook/session.py",
    "highwater_hook/tensorflow.py",
    "highwater_hook/tensors.py",
    "highwater_hook/timed.py"
];

pub(crate) struct Settings {
    pub(crate) steps: u32,
    pub(crate) seconds: f64,
    pub(crate) events: u32,
    pub(crate) replaces_allocator: bool,
}

/// The sources, on disk for as long as this lives.
pub(crate) struct Hook(tempfile::TempDir);

impl Hook {
    pub(crate) fn unpack() -> Result<Self> {
        let unpack = || {
            let hook = Self(tempfile::Builder::new().prefix("highwater-").tempdir()?);
            fs::create_dir_all(hook.folder().join("highwater_hook"))?;
            SOURCES.iter().try_for_each(|(name, text)| fs::write(hook.folder().join(name), text)).map(|()| hook)
        };
        unpack().with_context(|| format!("{}: the start-up hook cannot be written there", env::temp_dir().display()))
    }

    /// Under this name, its frames are not taken for the user's own.
    fn folder(&self) -> PathBuf {
        self.0.path().join("site-packages")
    }

    pub(crate) fn add_to(&self, command: &mut Command, parts: &Path, settings: &Settings) -> Result<()> {
        let inherited = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let path = env::join_paths([self.folder()].into_iter().chain(inherited.iter().flat_map(env::split_paths)))?;
        command
            .env("PYTHONPATH", path)
            .env("HIGHWATER_RECORD_PARTS", parts)
            .env("HIGHWATER_RECORD_STEPS", settings.steps.to_string())
            .env("HIGHWATER_RECORD_SECONDS", settings.seconds.to_string())
            .env("HIGHWATER_RECORD_EVENTS", settings.events.to_string())
            .env(
                "HIGHWATER_RECORD_ALLOCATOR",
                settings.replaces_allocator.then(allocator_library).transpose()?.unwrap_or_default(),
            );
        Ok(())
    }
}

/// Cargo builds it beside the command, and the wheel installs it in the environment's `lib`.
fn allocator_library() -> Result<PathBuf> {
    const SETTING: &str = "HIGHWATER_ALLOCATOR_LIBRARY";
    if let Some(named) = env::var_os(SETTING) {
        return fs::canonicalize(&named).with_context(|| format!("{}, which {SETTING} names", named.display()));
    }
    let (name, command) =
        (format!("{}highwater_allocator{}", consts::DLL_PREFIX, consts::DLL_SUFFIX), env::current_exe()?);
    let found = ["", "../lib"].iter().find_map(|folder| command.with_file_name(folder).join(&name).canonicalize().ok());
    found.with_context(|| {
        format!("{name} is not beside this command. Install the wheel, or build the library with `cargo build --release -p highwater-allocator` and set {SETTING} to it")
    })
}
