//! Times Highwater's allocator beside TensorFlow's and PyTorch's real ones, in one run.
//!
//!     cargo bench --bench allocators -- [--bfc HARNESS] [--pytorch HARNESS] TRACE...
//!
//! A harness is a program that replays a text trace through the real allocator and prints JSON with `ns_per_op`.

use anyhow::{Context, Result};
use clap::Parser;
use highwater::alloc::{Allocator, Policy, PoolAllocator};
use highwater::timing;
use highwater_core::replay::{Setup, Trace};
use highwater_core::{export, import};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

/// The contenders take turns, so that a busy spell on the machine cannot fall on one alone.
const ROUNDS: usize = 5;
const THREADS: usize = 4;
/// After this many passes a workload counts as settled.
const SETTLING_PASSES: usize = 3;

#[derive(Parser)]
struct Args {
    traces: Vec<PathBuf>,
    #[arg(long)]
    bfc: Option<PathBuf>,
    #[arg(long)]
    pytorch: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn harness(program: Option<&Path>, trace: &Path, arguments: &[&str], key: &str) -> Result<f64> {
    let Some(program) = program else { return Ok(f64::NAN) };
    let output = Command::new(program).arg(trace).args(arguments).output()?;
    let json: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    json.pointer(key)
        .and_then(serde_json::Value::as_f64)
        .with_context(|| format!("{} gave no {key}", program.display()))
}

/// Wall time for an event, when every thread replays the whole trace through one allocator.
fn contended_ns(trace: &Trace, setup: &Setup, passes: u32) -> f64 {
    let allocator = PoolAllocator::new("shared", setup.pool());
    let started = Instant::now();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                (0..passes).try_for_each(|_| timing::pass(&allocator, trace, true).map(drop)).expect("1 TiB is enough")
            });
        }
    });
    started.elapsed().as_nanos() as f64 / (THREADS * passes as usize * trace.steps().len()) as f64
}

fn settled_driver_calls(trace: &Trace, setup: &Setup) -> Result<u64> {
    let allocator = PoolAllocator::new("settling", setup.pool());
    (0..SETTLING_PASSES).try_for_each(|_| timing::pass(&allocator, trace, true).map(drop))?;
    allocator.clear_stats();
    (0..100).try_for_each(|_| timing::pass(&allocator, trace, true).map(drop))?;
    let stats = allocator.stats().context("a pool keeps statistics")?;
    Ok(stats.device_allocs + stats.device_frees)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(f64::NAN, |upper| upper.midpoint(values[(values.len() - 1) / 2]))
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (setup, text) = (Setup::new(Policy::Highwater), tempfile::NamedTempFile::new()?);
    let (mut to_bfc, mut to_pytorch) = (Vec::new(), Vec::new());
    println!(
        "| Trace | Highwater, ns | BFC, ns | PyTorch, ns | {THREADS} threads, ns | Driver calls, settled |\n|{}",
        " --- |".repeat(6)
    );
    for path in &args.traces {
        let name = path.file_prefix().unwrap_or_default().to_string_lossy();
        let trace = Trace::of(&import::read(&name, File::open(path)?)?, 0).context("no allocations")?;
        fs::write(&text, export::alloc_trace(std::slice::from_ref(&trace)))?;
        let passes = (1_000_000 / trace.steps().len() as u32).max(3);

        let (mut ours, mut bfc, mut pytorch) = (f64::NAN, f64::NAN, f64::NAN);
        for _ in 0..ROUNDS {
            ours = ours.min(timing::ns_per_event(&trace, &setup, passes).context("1 TiB is not enough")?);
            bfc = bfc.min(harness(args.bfc.as_deref(), text.path(), &[], "/fixed/ns_per_op")?);
            pytorch = pytorch.min(harness(
                args.pytorch.as_deref(),
                text.path(),
                &["--time", &passes.to_string()],
                "/ns_per_op",
            )?);
        }
        let (contended, calls) = (contended_ns(&trace, &setup, passes), settled_driver_calls(&trace, &setup)?);
        println!("| {name} | {ours:.0} | {bfc:.0} | {pytorch:.0} | {contended:.0} | {calls} |");
        to_bfc.push(ours / bfc);
        to_pytorch.push(ours / pytorch);
    }
    println!("\nIn the median, {:.2} of BFC's time and {:.3} of PyTorch's.", median(to_bfc), median(to_pytorch));
    Ok(())
}
