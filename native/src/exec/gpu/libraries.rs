//! Finds cuDNN and cuBLASLt: on the loader's path, or else in the `nvidia-*` wheels of the current Python.
//!
//! cudarc panics on a missing library or function, so both are looked for first.

use anyhow::{Context, Result, ensure};
use cudarc::{cublaslt, cudnn};
use libloading::Library;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// The `nvidia/*/lib` folders of `python3`'s packages.
static WHEELS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    // Python has imported `site` before it looks in the current folder, so nothing from there can run.
    let script = r"import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\n')";
    let listed = Command::new("python3").args(["-c", script]).output().map(|output| output.stdout).unwrap_or_default();
    let packages =
        String::from_utf8_lossy(&listed).lines().map(|folder| PathBuf::from(folder).join("nvidia")).collect::<Vec<_>>();
    packages
        .iter()
        .flat_map(|folder| folder.read_dir())
        .flatten()
        .flatten()
        .map(|wheel| wheel.path().join("lib"))
        .collect()
});

/// Gives where it was found. `files` are its names, the preferred one first.
fn load(
    (name, wheel, files): (&str, &str, &[&str]),
    is_present: unsafe fn() -> bool,
    library: unsafe fn() -> &'static Library,
    functions: &[&str],
) -> Result<String> {
    // SAFETY: Loading NVIDIA's libraries runs only their own initialisers, and the symbols are only looked up.
    unsafe {
        let mut place = "on the loader's path".to_owned();
        if !is_present() {
            let paths = files.iter().flat_map(|file| WHEELS.iter().map(move |folder| folder.join(file)));
            let path = { paths }
                .find(|path| path.exists())
                .with_context(|| format!("{name} was not found (pip install {wheel})"))?;
            // While it stays open, cudarc finds it by its bare name.
            std::mem::forget(Library::new(&path)?);
            ensure!(is_present(), "{} cannot be loaded by name", path.display());
            place = format!("in {}", path.with_file_name("").display());
        }
        let missing = functions.iter().find(|function| library().get::<*const ()>(function.as_bytes()).is_err());
        missing.map_or(Ok(place), |function| Err(anyhow::anyhow!("{name} is too old: it has no {function}")))
    }
}

/// The version, and where it was found.
pub fn cublaslt() -> Result<(String, String)> {
    let names = ("cuBLASLt", "nvidia-cublas-cu12", &["libcublasLt.so.13", "libcublasLt.so.12"][..]);
    let place = load(names, cublaslt::sys::is_culib_present, cublaslt::sys::culib, &super::cublaslt::REQUIRED)?;
    // SAFETY: The function is there, and takes nothing.
    Ok((dotted(unsafe { cublaslt::sys::cublasLtGetVersion() }), place))
}

/// The version, and where it was found.
pub fn cudnn() -> Result<(String, String)> {
    let names = ("cuDNN", "nvidia-cudnn-cu12", &["libcudnn.so.9"][..]);
    let place = load(names, cudnn::sys::is_culib_present, cudnn::sys::culib, &super::cudnn::REQUIRED)?;
    // SAFETY: The function is there, and takes nothing.
    let version = unsafe { cudnn::sys::cudnnGetVersion() };
    // Other major versions number their statuses differently.
    ensure!(version / 10_000 == 9, "the cuDNN {place} is version {version}, and version 9 is needed");
    Ok((dotted(version), place))
}

fn dotted(version: usize) -> String {
    format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
}
