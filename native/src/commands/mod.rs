//! One module for each subcommand.

mod completions;
mod diff;
mod doctor;
mod export;
mod fit;
mod memtypes;
mod predict;
#[cfg(unix)]
mod record;
mod replay;
mod report;
mod run;
mod tune;
mod view;

pub(crate) use replay::Replayed;

use anyhow::{Context, Result};
use highwater::exec::GpuDevice;
use highwater_core::replay::Trace;
use highwater_core::report::Report;
use highwater_core::units::parse_capacity;
use highwater_core::{Recording, import};
use std::rc::Rc;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a PyTorch, TensorFlow or JAX program as it is, and record its memory and time
    #[cfg(unix)]
    Record(record::Args),
    /// Show what is wrong, the memory peak, what holds it, and where the time goes
    Report(report::Args),
    /// Explore recordings in a browser
    View(view::Args),
    /// Find the allocator settings, or else the modules, that would make a recording fit
    Fit(fit::Args),
    /// Predict the peak at another batch size, or the largest batch that fits, from small runs
    Predict(predict::Args),
    /// Show what changed between two recordings, by source line, module and op
    Diff(diff::Args),
    /// Write recordings in another format
    Export(export::Args),
    /// Send a recording's requests through another allocator
    Replay(replay::Args),
    /// Show which tensors of a TensorFlow graph a GPU would keep on the host, and the copies that takes
    Memtypes(memtypes::Args),
    /// Run an ONNX model on the CPU or a GPU, and record its memory and time
    Run(run::Args),
    /// Find the fastest algorithm for a convolution or a matrix product; show or merge tuning caches
    Tune(tune::Args),
    /// Check this machine's GPU, driver and libraries from end to end
    Doctor(doctor::Args),
    /// Print a script with which a shell completes these commands
    Completions(completions::Args),
}

#[derive(clap::Args)]
struct Dims {
    /// The size of an ONNX model's input dimension; may be repeated
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, u64)>,
}

fn parse_dim(text: &str) -> Result<(String, u64), &'static str> {
    let parsed =
        text.rsplit_once('=').and_then(|(name, size)| Some((name.to_owned(), size.parse::<u32>().ok()?.into())));
    parsed.ok_or("write a name and a whole number, as in batch_size=8")
}

impl Dims {
    fn options(&self) -> import::Options {
        let mut options = import::Options::default();
        options.dims.extend(self.dims.iter().cloned());
        options
    }
}

#[derive(clap::Args)]
struct Device {
    /// What to run on; cuda is the first visible GPU
    #[arg(long = "device", value_name = "DEVICE", default_value = "cpu")]
    processor: Processor,
    /// How many threads the CPU's kernels use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Processor {
    Cpu,
    #[value(alias = "cuda:0")]
    Cuda,
}

impl Device {
    fn is_gpu(&self) -> bool {
        self.processor == Processor::Cuda
    }

    fn open(&self) -> Result<Option<Rc<GpuDevice>>> {
        self.is_gpu().then(GpuDevice::open).transpose()
    }

    fn with_threads<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        // The driver compiles kernels on the calling thread, and expects a main thread's stack.
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, usize::from)).stack_size(16 << 20);
        pool.build()?.install(work)
    }
}

pub(crate) enum Outcome {
    Done,
    LimitBroken,
    /// The exit status of a program that was run.
    Like(u8),
}

impl Command {
    pub(crate) fn run(self) -> Result<Outcome> {
        // `record` passes signals on to its program instead.
        #[cfg(unix)]
        if !matches!(self, Self::Record(_)) {
            highwater::whole_file::finish_before_signals()?;
        }
        match self {
            #[cfg(unix)]
            Self::Record(args) => record::run(&args),
            Self::Report(args) => report::run(&args),
            Self::View(args) => view::run(&args),
            Self::Fit(args) => fit::run(&args),
            Self::Predict(args) => predict::run(&args),
            Self::Diff(args) => diff::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Replay(args) => replay::run(&args),
            Self::Memtypes(args) => memtypes::run(&args),
            Self::Run(args) => run::run(&args),
            Self::Tune(args) => tune::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Completions(args) => completions::run(&args),
        }
    }
}

fn choose_device(report: &Report, name: Option<&str>) -> Result<Option<usize>> {
    report.choose_device(name).map_err(anyhow::Error::msg)
}

/// The chosen device's position and name, in a recording that must have one.
fn require_device(recording: &Recording, name: Option<&str>) -> Result<(usize, String)> {
    let report = Report::of(recording);
    let found = choose_device(&report, name)?.map(|at| (at, report.memory[at].device.clone()));
    found.with_context(|| format!("{}: this {} records no allocations{}", report.file, report.format, reasons(&report)))
}

/// The chosen device's name and requests.
fn device_trace(recording: &Recording, name: Option<&str>) -> Result<(String, Trace)> {
    let (device, name) = require_device(recording, name)?;
    Ok((name, Trace::of(recording, device).with_context(|| format!("{}: it frees a block twice", recording.file()))?))
}

/// The warnings, to end a message that they may explain.
fn reasons(report: &Report) -> String {
    let advice = report.missing.iter().filter(|missing| missing.code == "memory").map(|missing| &missing.message);
    let messages = report.warnings.iter().map(|warning| &warning.message).chain(advice);
    messages.map(|message| format!(". {}", message.trim_end_matches('.'))).collect()
}
