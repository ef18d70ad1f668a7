//! Runs one problem's candidates on random operands, between redzones, and compares them with the reference.

use super::rig::{Block, Rig};
use crate::alloc::{AllocError, Region};
use crate::exec::GpuDevice;
use crate::exec::problem::{Candidate, Operands, Precision, Problem};
use anyhow::{Context, Result};
use half::{bf16, f16};
use highwater_core::tune::{Bench, Failure, FailureKind, GuardedMemory, Redzones, compare};
use std::rc::Rc;

pub(super) struct LiveBench<'a> {
    problem: &'a Problem,
    gpu: Option<&'a Rc<GpuDevice>>,
    candidates: &'a [Candidate],
    zone_bytes: u64,
    memory_limit: u64,
    /// Made for the first run, since a problem that is in the cache needs none.
    stage: Option<Result<Stage, Failure>>,
    lacked_memory: bool,
}

struct Stage {
    /// The result's is `output`'s buffer.
    addresses: Vec<u64>,
    output: Redzones,
    reference: Vec<f32>,
    went_unguarded: bool,
    _blocks: Vec<Block>,
    rig: Rig,
}

fn failure(error: anyhow::Error) -> Failure {
    let is_short = matches!(error.downcast_ref(), Some(AllocError::OutOfMemory(_)));
    Failure::new(if is_short { FailureKind::Skipped } else { FailureKind::Launch }, format!("{error:#}"))
}

/// Of the largest element. Fast algorithms round differently, and in other orders.
fn tolerance(precision: Precision) -> f32 {
    match precision {
        Precision::F32 => 1e-4,
        Precision::F16 => 1e-2,
        Precision::Bf16 => 4e-2,
    }
}

impl<'a> LiveBench<'a> {
    pub(super) fn new(
        problem: &'a Problem,
        gpu: Option<&'a Rc<GpuDevice>>,
        candidates: &'a [Candidate],
        checks_redzones: bool,
        memory_limit: u64,
    ) -> Self {
        let zone_bytes = if checks_redzones { Redzones::ZONE_BYTES } else { 0 };
        Self { problem, gpu, candidates, zone_bytes, memory_limit, stage: None, lacked_memory: false }
    }

    pub(super) fn went_unguarded(&self) -> bool {
        matches!(self.stage, Some(Ok(Stage { went_unguarded: true, .. })))
    }

    pub(super) fn lacked_memory(&self) -> bool {
        self.lacked_memory
    }

    fn on_stage<T>(&mut self, work: impl FnOnce(&mut Stage) -> Result<T>) -> Result<T, Failure> {
        let made = self.stage.take().unwrap_or_else(|| self.make_stage().map_err(failure));
        let result =
            self.stage.insert(made).as_mut().map_err(|why| why.clone()).and_then(|stage| work(stage).map_err(failure));
        result.inspect_err(|why| self.lacked_memory |= why.kind == FailureKind::Skipped)
    }

    fn make_stage(&self) -> Result<Stage> {
        let (Problem { precision, .. }, written) = (*self.problem, self.problem.written());
        let (rig, sizes) = (
            Rig::new(self.gpu, self.memory_limit)?,
            self.problem.counts().into_iter().map(|count| (count * precision.bytes()) as u64),
        );
        let (mut blocks, mut addresses, mut random) = (Vec::new(), Vec::new(), fastrand::Rng::with_seed(0));
        for (_, bytes) in sizes.clone().enumerate().filter(|(operand, _)| *operand != written) {
            let block = rig.allocate(bytes)?;
            rig.visit(Region { address: block.address(), bytes }, true, |bytes| {
                for element in bytes.chunks_exact_mut(precision.bytes()) {
                    match (precision, random.f32() * 2.0 - 1.0) {
                        (Precision::F32, value) => element.copy_from_slice(&value.to_ne_bytes()),
                        (Precision::F16, value) => element.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                        (Precision::Bf16, value) => element.copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
                    }
                }
            })?;
            addresses.push(block.address());
            blocks.push(block);
        }
        let mut went_unguarded = false;
        let (block, output) = guarded(&rig, { sizes }.nth(written).unwrap_or(0), self.zone_bytes, &mut went_unguarded)?;
        addresses.insert(written, output.buffer().address);
        blocks.push(block);

        let mut stage = Stage { addresses, output, reference: Vec::new(), went_unguarded, _blocks: blocks, rig };
        let reference = self.candidates.last().context("there is no candidate")?;
        stage.run(reference, self.zone_bytes, false).context("the reference cannot be computed")?;
        stage.reference = stage.result(precision)?;
        Ok(stage)
    }
}

/// A buffer with redzones, or without them if there is no room for those.
fn guarded(rig: &Rig, bytes: u64, zone_bytes: u64, went_unguarded: &mut bool) -> Result<(Block, Redzones)> {
    let take = |zone_bytes| {
        rig.allocate(bytes.saturating_add(2 * zone_bytes))
            .map(|block| (Redzones::new(block.address(), bytes, zone_bytes), block))
    };
    let (zones, block) = match take(zone_bytes) {
        Err(AllocError::OutOfMemory(_)) if zone_bytes > 0 => take(0).inspect(|_| *went_unguarded = true)?,
        taken => taken?,
    };
    Ok((block, zones))
}

impl Stage {
    /// Gives its time, and if it is `checked`, what it did to the redzones. Scratch has its zones in either case, so
    /// that a kernel which only sometimes overruns harms no operand.
    fn run(&mut self, candidate: &Candidate, zone_bytes: u64, checked: bool) -> Result<(u64, Option<String>)> {
        let zone_bytes = if candidate.scratch_bytes > 0 { zone_bytes } else { 0 };
        let (_block, scratch) = guarded(&self.rig, candidate.scratch_bytes, zone_bytes, &mut self.went_unguarded)?;
        let buffers = [("output", self.output), ("scratch", scratch)];
        for (_, zones) in buffers.iter().filter(|(_, zones)| checked && zones.buffer().bytes > 0) {
            zones.arm(&mut self.rig)?;
            // What it leaves unwritten, or reads before writing, is then NaN.
            self.rig.fill(zones.buffer(), Redzones::PATTERN)?;
        }
        // SAFETY: The blocks are aligned, of the problem's and the candidate's sizes, and outlive the wait.
        let operands = unsafe { Operands::new(&self.addresses, scratch.buffer().address) };
        let (time_ns, mut damage) = (self.rig.time_ns(|| candidate.run(&operands))?, None);
        for (name, zones) in buffers.iter().filter(|_| checked) {
            damage = damage
                .or(zones.check(&mut self.rig)?.map(|violation| format!("it wrote beyond its {name}: {violation}")));
        }
        Ok((time_ns, damage))
    }

    fn result(&self, precision: Precision) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        self.rig.visit(self.output.buffer(), false, |bytes| match precision {
            Precision::F32 => values.extend(bytes.as_chunks().0.iter().map(|bytes| f32::from_ne_bytes(*bytes))),
            Precision::F16 => {
                values.extend(bytes.as_chunks().0.iter().map(|bytes| f16::from_ne_bytes(*bytes).to_f32()))
            }
            Precision::Bf16 => {
                values.extend(bytes.as_chunks().0.iter().map(|bytes| bf16::from_ne_bytes(*bytes).to_f32()))
            }
        })?;
        Ok(values)
    }
}

impl Bench for LiveBench<'_> {
    fn verify(&mut self, candidate: usize) -> Result<(), Failure> {
        let (candidate, zone_bytes, precision) = (&self.candidates[candidate], self.zone_bytes, self.problem.precision);
        self.on_stage(|stage| match stage.run(candidate, zone_bytes, true)? {
            (_, Some(damage)) => Ok(Err(Failure::new(FailureKind::Redzone, damage))),
            (_, None) => Ok(compare(&stage.result(precision)?, &stage.reference, tolerance(precision))),
        })?
    }

    fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure> {
        let (candidate, zone_bytes) = (&self.candidates[candidate], self.zone_bytes);
        self.on_stage(|stage| Ok(stage.run(candidate, zone_bytes, false)?.0))
    }
}
