//! Times Highwater's allocator beside TensorFlow's and PyTorch's real ones, in one run.
//!
//!     cargo bench --bench allocators -- [--bfc HARNESS] [--pytorch HARNESS] TRACE...
//!
//! A harness is a program that replays a text trace through the real allocator and prints JSON with `ns_per_op`.

use anyhow::{Context, Result};
use clap::Parser;
use highwater::alloc::{AllocError, Allocator, Policy, PoolAllocator, Stream};
use highwater::timing;
use highwater_core::replay::{Setup, Trace};
use highwater_core::{export, import};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

/// The allocators take turns, so that a busy spell on the machine cannot fall on one alone.
const ROUNDS: usize = 5;
/// A trace is replayed until about this many events have been timed, and at least `MIN_PASSES` times.
const EVENTS_PER_ROUND: u32 = 1_000_000;
const MIN_PASSES: u32 = 3;
const THREADS: usize = 4;
/// A trace numbers its streams with 32 bits, so threads whose first streams are this far apart share none.
const STREAMS_PER_THREAD: u64 = 1 << 32;
/// After this many passes a workload counts as settled.
const SETTLING_PASSES: u32 = 3;
/// Driver calls are counted over this many further passes.
const SETTLED_PASSES: u32 = 100;

#[derive(Parser)]
struct Args {
    traces: Vec<PathBuf>,
    #[arg(long)]
    bfc: Option<PathBuf>,
    #[arg(long)]
    pytorch: Option<PathBuf>,
    /// Cargo passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each allocator's best time for an event, in nanoseconds. It is NaN for an allocator that has no harness.
struct EventTimes {
    highwater: f64,
    bfc: f64,
    pytorch: f64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let setup = Setup::new(Policy::Highwater);
    let mut ratios_to_bfc = Vec::new();
    let mut ratios_to_pytorch = Vec::new();

    println!("| Trace | Highwater, ns | BFC, ns | PyTorch, ns | {THREADS} threads, ns | Driver calls, settled |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for path in &args.traces {
        let name = path.file_prefix().unwrap_or_default().to_string_lossy();
        let recording = import::read(&name, File::open(path)?)?;
        let trace = Trace::of(&recording, 0).with_context(|| format!("{name} has no allocations"))?;
        let passes = (EVENTS_PER_ROUND / trace.steps().len() as u32).max(MIN_PASSES);

        let EventTimes { highwater, bfc, pytorch } = time_allocators(&args, &trace, &setup, passes)?;
        let contended = contended_ns(&trace, &setup, passes);
        let driver_calls = settled_driver_calls(&trace, &setup)?;
        println!("| {name} | {highwater:.0} | {bfc:.0} | {pytorch:.0} | {contended:.0} | {driver_calls} |");
        ratios_to_bfc.push(highwater / bfc);
        ratios_to_pytorch.push(highwater / pytorch);
    }

    let to_bfc = median(ratios_to_bfc);
    let to_pytorch = median(ratios_to_pytorch);
    println!("\nIn the median, Highwater takes {to_bfc:.2} of BFC's time and {to_pytorch:.3} of PyTorch's.");
    Ok(())
}

fn time_allocators(args: &Args, trace: &Trace, setup: &Setup, passes: u32) -> Result<EventTimes> {
    let trace_file = tempfile::NamedTempFile::new()?;
    fs::write(&trace_file, export::alloc_trace(std::slice::from_ref(trace)))?;

    // `f64::min` ignores a NaN, so the first time replaces it.
    let mut best = EventTimes { highwater: f64::NAN, bfc: f64::NAN, pytorch: f64::NAN };
    for _ in 0..ROUNDS {
        let time = timing::ns_per_event(trace, setup, passes).context("the trace does not fit in 1 TiB")?;
        best.highwater = best.highwater.min(time);
        if let Some(harness) = &args.bfc {
            let time = run_harness(harness, trace_file.path(), &[], "/fixed/ns_per_op")?;
            best.bfc = best.bfc.min(time);
        }
        if let Some(harness) = &args.pytorch {
            let time = run_harness(harness, trace_file.path(), &["--time", &passes.to_string()], "/ns_per_op")?;
            best.pytorch = best.pytorch.min(time);
        }
    }
    Ok(best)
}

/// Runs a harness, and returns the number at `json_pointer` in its output.
fn run_harness(harness: &Path, trace: &Path, arguments: &[&str], json_pointer: &str) -> Result<f64> {
    let output = Command::new(harness).arg(trace).args(arguments).output()?;
    let json: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let number = json.pointer(json_pointer).and_then(serde_json::Value::as_f64);
    number.with_context(|| format!("{} printed no {json_pointer}", harness.display()))
}

fn replay_repeatedly(allocator: &impl Allocator, trace: &Trace, passes: u32, thread: u64) -> Result<(), AllocError> {
    let empties_cache = true;
    for _ in 0..passes {
        timing::replay_from_stream(allocator, trace, empties_cache, Stream(thread * STREAMS_PER_THREAD))?;
    }
    Ok(())
}

/// The wall time for an event, when every thread replays the whole trace through one allocator, on its own streams.
fn contended_ns(trace: &Trace, setup: &Setup, passes: u32) -> f64 {
    let allocator = PoolAllocator::new("shared", setup.pool());
    let started = Instant::now();
    thread::scope(|scope| {
        for thread in 0..THREADS as u64 {
            let allocator = &allocator;
            scope.spawn(move || replay_repeatedly(allocator, trace, passes, thread).expect("1 TiB is enough"));
        }
    });
    let event_count = THREADS * passes as usize * trace.steps().len();
    started.elapsed().as_nanos() as f64 / event_count as f64
}

fn settled_driver_calls(trace: &Trace, setup: &Setup) -> Result<u64> {
    let allocator = PoolAllocator::new("settling", setup.pool());
    replay_repeatedly(&allocator, trace, SETTLING_PASSES, 0)?;
    allocator.clear_stats();
    replay_repeatedly(&allocator, trace, SETTLED_PASSES, 0)?;
    let stats = allocator.stats().context("a pool keeps statistics")?;
    Ok(stats.device_allocs + stats.device_frees)
}

fn median(mut values: Vec<f64>) -> f64 {
    if values.is_empty() {
        return f64::NAN;
    }
    values.sort_by(f64::total_cmp);
    let lower = values[(values.len() - 1) / 2];
    let upper = values[values.len() / 2];
    lower.midpoint(upper)
}
