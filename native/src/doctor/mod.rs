//! Checks a machine's GPU path from end to end. Internal to the command and its tests.
#![allow(missing_docs)]

mod allocator;
mod models;
mod tuning;

use crate::cuda::driver::call;
use crate::exec::{GpuDevice, HostData, Settings, Sketch};
use crate::tune::Chooser;
use anyhow::{Context, Result, ensure};
use highwater_core::report::Report;
use highwater_core::units::{format_bytes, format_ns, format_plural};
use std::rc::Rc;
use std::time::Duration;

/// Of the largest value in the tensor.
const TOLERANCE: f64 = 1e-4;

/// Gives what it found, in words.
pub type Check = fn(&Rc<GpuDevice>) -> Result<String>;

pub const CHECKS: [(&str, Check); 5] = [
    ("allocator", allocator::check),
    ("deferred release", deferred_release),
    ("kernels", kernels),
    ("tuning", tuning::check),
    ("whole model", whole_model),
];

fn on(gpu: &Rc<GpuDevice>) -> Settings {
    Settings { gpu: Some(gpu.clone()), ..Settings::default() }
}

/// The largest difference, as a part of the largest value.
fn compare(got: &[HostData], want: &[HostData]) -> Result<f64> {
    got.iter().zip(want).try_fold(0.0, |worst: f64, (got, want)| {
        ensure!(got.describe() == want.describe(), "the GPU gave {}, and the CPU {}", got.describe(), want.describe());
        let (got, want) = (got.values(), want.values());
        let scale =
            want.iter().filter(|value| value.is_finite()).fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
        let mut differing =
            got.iter().zip(&want).enumerate().filter(|(_, (a, b))| a != b && !(a.is_nan() && b.is_nan()));
        differing.try_fold(worst, |worst, (at, (got, want))| {
            let error = (got - want).abs() / scale;
            ensure!(error <= TOLERANCE, "element {at} is {got} on the GPU, and {want} on the CPU");
            Ok(worst.max(error))
        })
    })
}

/// Loads weights while the stream is held up, so that their copies run long after the host is done with them. Fails if
/// the result is corrupt.
pub fn load_behind_a_slow_stream(gpu: &Rc<GpuDevice>, releases_early: bool) -> Result<()> {
    extern "C" fn sleep(_: *mut std::ffi::c_void) {
        std::thread::sleep(Duration::from_millis(500));
    }
    let model = models::chain_of_weights();
    let (mut session, inputs) = model.session(Settings { releases_early, ..on(gpu) }, Chooser::default())?;
    // SAFETY: The stream is this GPU's, and the function ignores its data.
    let delay = || unsafe { call!(cuLaunchHostFunc(gpu.stream().0 as _, Some(sleep), std::ptr::null_mut())) };
    gpu.gpu().in_context(delay)?;
    session.load()?;
    compare(&session.step(&inputs, false)?, &model.run(Settings::default(), &[])?).map(drop)
}

fn deferred_release(gpu: &Rc<GpuDevice>) -> Result<String> {
    load_behind_a_slow_stream(gpu, false)?;
    // A driver may wait for the stream by itself, and then nothing goes wrong.
    let without = if load_behind_a_slow_stream(gpu, true).is_err() { "are corrupt" } else { "happen to be right too" };
    Ok(format!("behind a slow stream, results are right with buffers held, and {without} without"))
}

fn kernels(gpu: &Rc<GpuDevice>) -> Result<String> {
    let cases = models::single_ops();
    let check = |model: &Sketch| {
        let want = model.run(Settings::default(), &[])?;
        anyhow::Ok(compare(&model.run(on(gpu), &[])?, &want)?.max(compare(&model.run(on(gpu), &["plain"])?, &want)?))
    };
    let errors = cases.iter().map(|(name, model)| check(model).with_context(|| name.clone()));
    let (passed, failed): (Vec<_>, Vec<_>) = errors.partition(Result::is_ok);
    let failed: Vec<_> = failed.into_iter().filter_map(|error| Some(format!("{:#}", error.err()?))).collect();
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    let worst = passed.into_iter().flatten().fold(0.0, f64::max);
    Ok(format!("{} match the CPU, within {worst:.0e} of the largest value", format_plural(cases.len() as u64, "case")))
}

fn whole_model(gpu: &Rc<GpuDevice>) -> Result<String> {
    let model = models::convolutions_then_attention();
    let (mut session, inputs) =
        model.session(Settings { sink: Some(Box::new(|_| Ok(()))), ..on(gpu) }, Chooser::default())?;
    session.load()?;
    let (persistent, want, mut worst) = (session.stats().allocated_bytes, model.run(Settings::default(), &[])?, 0.0);
    for step in 0..4 {
        worst = compare(&session.step(&inputs, step == 0)?, &want)?.max(worst);
    }
    let stats = session.stats();
    ensure!(
        stats.allocated_bytes == persistent,
        "{} bytes are live, and {persistent} persistent",
        stats.allocated_bytes
    );
    let report = Report::of(&session.finish("")?.context("nothing was recorded")?);
    let (peak, own) = (report.memory[0].peak.allocated_bytes.unwrap_or(0), stats.peak_allocated_bytes);
    ensure!(peak == own, "the recorded peak is {peak} bytes, and the allocator's {own}");
    let step = format_ns(report.time.steps.context("no step was recorded")?.median_ns);
    let busy = format_ns(report.time.gpu_busy_ns.context("no kernel was timed")? / 3);
    Ok(format!(
        "it matches the CPU within {worst:.0e}; a step takes {step}, {busy} of it busy; the peak is {}",
        format_bytes(peak)
    ))
}
