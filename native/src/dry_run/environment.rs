//! The virtual GPU on disk, and the environment in which a program finds it and keeps its fake results to itself.

use super::DryRunRequest;
use anyhow::{Context, Result, ensure};
use highwater_core::cards;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libvirtual_gpu.so"));
const LIBRARY_NAME: &str = "libcuda.so.1";
/// The other names under which programs open a real GPU's driver. They all lead to the virtual GPU.
const LIBRARY_ALIASES: [&str; 3] = ["libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so"];

/// Each of these names a private folder. Compilers and tuners would otherwise cache what they "measured".
const PRIVATE_FOLDER_VARIABLES: [&str; 9] = [
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CUDA_CACHE_PATH",
    "MLFLOW_TRACKING_URI",
    "WANDB_DIR",
    "COMET_OFFLINE_DIRECTORY",
    "CLEARML_CACHE_DIR",
    "TRACKIO_DIR",
];

const FIXED_VARIABLES: [(&str, &str); 13] = [
    // Caches that are shared between machines, and tuners that write their results to a file.
    ("TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "0"),
    ("TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE", "0"),
    ("TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE", "0"),
    ("TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE", "0"),
    ("PYTORCH_TUNABLEOP_ENABLED", "0"),
    // Experiment trackers.
    ("WANDB_MODE", "disabled"),
    ("COMET_MODE", "DISABLED"),
    ("COMET_START_ONLINE", "0"),
    ("NEPTUNE_MODE", "debug"),
    ("CLEARML_OFFLINE_MODE", "1"),
    ("SWANLAB_MODE", "disabled"),
    ("DISABLE_MLFLOW_INTEGRATION", "TRUE"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
];

/// These describe the real machine's GPUs, or a shared cache.
const REMOVED_VARIABLES: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE_BACKEND"];

/// What `torchrun` would give the first process of a job. Nothing ever listens at this address.
const FIRST_RANK_VARIABLES: [(&str, &str); 4] =
    [("RANK", "0"), ("LOCAL_RANK", "0"), ("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "29500")];

/// A private folder with the virtual GPU in it. It is deleted when this is dropped.
pub(super) struct VirtualGpu {
    folder: tempfile::TempDir,
}

impl VirtualGpu {
    pub(super) fn unpack() -> Result<Self> {
        let temporary_folder = env::temp_dir();
        let unusable = || {
            format!(
                "{}: the virtual GPU cannot be put there. Set TMPDIR to a writable folder whose path has no space or \
                 colon, and from which programs may be run",
                temporary_folder.display()
            )
        };
        // The loader splits LD_PRELOAD at these characters, and only warns of a library that it cannot load.
        ensure!(!temporary_folder.to_string_lossy().contains([' ', ':']), unusable());
        let gpu = Self::write_library().with_context(unusable)?;
        // SAFETY: The library runs no code when it is loaded.
        unsafe { libloading::Library::new(gpu.library_folder().join(LIBRARY_NAME)) }.with_context(unusable)?;
        Ok(gpu)
    }

    fn write_library() -> io::Result<Self> {
        let gpu = Self { folder: tempfile::Builder::new().prefix("highwater-dry-run-").tempdir()? };
        let folder = gpu.library_folder();
        fs::create_dir(&folder)?;
        fs::write(folder.join(LIBRARY_NAME), LIBRARY)?;
        for alias in LIBRARY_ALIASES {
            std::os::unix::fs::symlink(LIBRARY_NAME, folder.join(alias))?;
        }
        Ok(gpu)
    }

    fn library_folder(&self) -> PathBuf {
        self.folder.path().join("lib")
    }

    fn unsupported_calls_file(&self) -> PathBuf {
        self.folder.path().join("unsupported-calls")
    }

    /// The calls that the virtual GPU has refused, each once.
    pub(super) fn unsupported_calls(&self) -> Vec<String> {
        let mut calls = Vec::new();
        for call in fs::read_to_string(self.unsupported_calls_file()).unwrap_or_default().lines() {
            if !calls.iter().any(|known| known == call) {
                calls.push(call.to_owned());
            }
        }
        calls
    }

    pub(super) fn add_to(&self, command: &mut Command, request: &DryRunRequest) -> Result<()> {
        let library_folder = self.library_folder();
        command
            .env("LD_PRELOAD", prepend(&library_folder.join(LIBRARY_NAME), "LD_PRELOAD"))
            .env("LD_LIBRARY_PATH", prepend(&library_folder, "LD_LIBRARY_PATH"))
            .env("TRITON_LIBCUDA_PATH", &library_folder)
            .env("HIGHWATER_GPU_UNSUPPORTED_CALLS", self.unsupported_calls_file())
            .env("HIGHWATER_DRY_RUN_FOLDER", self.folder.path())
            .env("HIGHWATER_DRY_RUN_STEPS", request.max_steps.unwrap_or(0).to_string())
            .envs(FIXED_VARIABLES);
        describe_card(command, request)?;
        for name in PRIVATE_FOLDER_VARIABLES {
            let folder = self.folder.path().join(name.to_lowercase());
            fs::create_dir(&folder)?;
            command.env(name, folder);
        }
        for name in REMOVED_VARIABLES {
            command.env_remove(name);
        }
        if request.gpus > 1 {
            let gpus = request.gpus.to_string();
            command.envs(FIRST_RANK_VARIABLES).env("WORLD_SIZE", &gpus).env("LOCAL_WORLD_SIZE", &gpus);
        }
        // SAFETY: `prctl` is a plain system call, which is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(disable_huge_pages) };
        Ok(())
    }
}

/// `native/virtual-gpu/src/card.rs` and the hook read these.
fn describe_card(command: &mut Command, request: &DryRunRequest) -> Result<()> {
    let card = request.card;
    let architecture = card.cuda.ok_or(cards::UnknownCard::NotImitated)?.architecture;
    let numbers: [(&str, u64); 11] = [
        ("COUNT", request.gpus.into()),
        ("TOTAL_BYTES", request.capacity_bytes.unwrap_or(card.usable_bytes())),
        ("CONTEXT_BYTES", card.context_bytes()),
        ("NCCL_BYTES", cards::NCCL_BYTES),
        ("MAJOR", architecture.major.into()),
        ("MINOR", architecture.minor.into()),
        ("MULTIPROCESSORS", card.multiprocessors.into()),
        ("THREADS_PER_MULTIPROCESSOR", architecture.threads.into()),
        ("BLOCKS_PER_MULTIPROCESSOR", architecture.blocks.into()),
        ("SHARED_BYTES_PER_MULTIPROCESSOR", architecture.shared_bytes.into()),
        ("L2_CACHE_BYTES", card.cache_bytes()),
    ];
    command.env("HIGHWATER_GPU_NAME", card.device_name);
    for (name, value) in numbers {
        command.env(format!("HIGHWATER_GPU_{name}"), value.to_string());
    }
    Ok(())
}

/// The value of a variable that lists paths, with one more in front.
fn prepend(path: &Path, variable: &str) -> OsString {
    let mut list = OsString::from(path);
    if let Some(inherited) = env::var_os(variable).filter(|inherited| !inherited.is_empty()) {
        list.push(":");
        list.push(inherited);
    }
    list
}

/// With huge pages, one byte written to a weight would cost the host 2 MiB.
fn disable_huge_pages() -> io::Result<()> {
    // SAFETY: This request takes no pointers. A kernel that refuses it has no huge pages.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) };
    Ok(())
}
