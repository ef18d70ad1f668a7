//! The peak at another batch size, from runs at smaller ones. Serialized, a [`Prediction`] is what
//! `highwater predict --json` prints.
//!
//! The runs are matched allocation by allocation, and each allocation is scaled on its own, because the peak moves.

mod agreement;
mod diagnostics;
mod fitting;
mod growth;
mod matching;
mod scaling;

use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::results::{Bytes, Moment};
use crate::analysis::survival::CaughtFailures;
use crate::analysis::{Analysis, AnalysisCache};
use crate::recording::{Allocation, AllocationId};
use crate::replay::{ReplayCounter, SearchProgress};
use crate::units::MAX_BYTES;
use crate::{Basis, Recording, Warning, WarningKind};
use growth::BatchGrowth;
use scaling::ScaledSample;
use serde::Serialize;

/// The search for the largest batch stops here.
const MAX_BATCH: u64 = 1 << 32;

/// One run, and the batch size or other quantity that it was made with.
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    batch: u64,
    recording: &'a Recording,
    device: usize,
}

impl<'a> Sample<'a> {
    /// The device is numbered as in the recording's report.
    pub fn new(batch: u64, recording: &'a Recording, device: usize) -> Self {
        Self { batch, recording, device }
    }
}

/// A sample that has been checked, with its device's analysis.
struct AnalysedSample<'a> {
    batch: u64,
    device: DeviceAnalysis<'a>,
    caught: CaughtFailures,
}

impl<'a> AnalysedSample<'a> {
    fn new(sample: &Sample<'a>, cache: &'a AnalysisCache) -> Result<Self, PredictError> {
        let refuse = |reason: &str| Err(PredictError(format!("{}: {reason}", sample.recording.file)));
        if sample.batch == 0 {
            return refuse("a sample's batch size must be at least 1");
        }
        let Some(device) = Analysis::new(sample.recording, cache).device(sample.device) else {
            return refuse("this sample records no allocations");
        };
        if device.memory.allocations.rows().iter().all(|block| block.born.is_none()) {
            return refuse("this sample has no history of allocations. Start recording before the step");
        }
        let caught = CaughtFailures::of(device);
        if device.memory.ooms.len() > caught.count() {
            let advice =
                if sample.batch > 1 { "Record a smaller batch" } else { "Use a larger device, or highwater dry-run" };
            return refuse(&format!("this sample ran out of memory before it finished. {advice}"));
        }
        Ok(Self { batch: sample.batch, device, caught })
    }

    /// The single blocks that the sample allocates, without those of attempts that failed.
    fn recorded_blocks(&self) -> impl Iterator<Item = (AllocationId, &Allocation)> {
        let blocks = self.device.memory.allocations.iter();
        blocks.filter(|(id, block)| block.born.is_some() && !block.is_aggregate && !self.caught.is_abandoned(*id))
    }
}

/// Why nothing can be predicted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PredictError(String);

/// The memory of a run that was not made.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The batch size. From [`Predictor::largest_within`], 0 means that not even 1 fits, and the peak is that of 1.
    pub batch: u64,
    /// The device's name.
    pub device: String,
    /// Always estimated.
    pub basis: Basis,
    /// Reserved bytes come from a replay of the scaled requests, for a device that has a caching allocator.
    pub peak: Bytes,
    /// Where the peak lies in the history of the sample that was scaled.
    pub peak_at: Moment,
    /// The batch size of that sample.
    pub scaled_from: u64,
    /// What the batch had to fit in, if it was searched for.
    pub capacity_bytes: Option<u64>,
    /// How well the samples agree.
    pub matched: Matched,
    /// What was missing or odd in the samples.
    pub warnings: Vec<Warning>,
}

/// How much of the samples was found again in the others, in the sample for which that is least.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Matched {
    /// That sample's allocations.
    pub allocations: u64,
    /// How many of them matched.
    pub matched_allocations: u64,
    /// The share of the allocated bytes that matched, from 0 to 1.
    pub byte_share: f64,
}

/// Samples that have been matched.
pub struct Predictor<'a> {
    /// The samples, in order of batch size.
    samples: Vec<Sample<'a>>,
    /// For each sample, the growth of each of its allocations.
    growths: Vec<Vec<BatchGrowth>>,
    /// For each sample, what is left out of it.
    caught: Vec<CaughtFailures>,
    matched: Matched,
    warnings: Vec<Warning>,
}

impl<'a> Predictor<'a> {
    /// Takes two or more runs of one program. With three, growth with the square is fitted too.
    pub fn new(samples: &[Sample<'a>]) -> Result<Self, PredictError> {
        let caches: Vec<_> = samples.iter().map(|sample| AnalysisCache::new(sample.recording)).collect();
        let mut analysed = Vec::new();
        for (sample, cache) in samples.iter().zip(&caches) {
            analysed.push(AnalysedSample::new(sample, cache)?);
        }
        analysed.sort_by_key(|sample| sample.batch);
        if analysed.len() < 2 || analysed.windows(2).any(|pair| pair[0].batch == pair[1].batch) {
            let message = "a prediction needs two or more samples, each with a different batch size";
            return Err(PredictError(message.to_owned()));
        }

        let matches = matching::match_all(&analysed);
        let growths = fitting::fit_all(&analysed, &matches);
        let matched = agreement::check(&analysed, &matches, &growths)?;
        if !growths.iter().flatten().any(BatchGrowth::grows) {
            let message = "no allocation grows from one sample to the next, so on this device they all ran with the \
                           same batch size. A trainer may have split the batch, or ignored the option that sets it";
            return Err(PredictError(message.to_owned()));
        }

        let largest = analysed.len() - 1;
        let mut warnings: Vec<Warning> = analysed[largest].device.warnings().cloned().collect();
        warnings.extend(diagnostics::diagnostics(&analysed, &growths[largest]));
        warnings.extend(analysed.iter().rev().find_map(|sample| sample.caught.warning(sample.device.memory)));
        let caught = analysed.into_iter().map(|sample| sample.caught).collect();

        let mut samples = samples.to_vec();
        samples.sort_by_key(|sample| sample.batch);
        Ok(Self { samples, growths, caught, matched, warnings })
    }

    /// The peak at one batch size.
    pub fn at(&self, batch: u64) -> Prediction {
        self.predict(batch, MAX_BYTES)
    }

    /// The largest batch whose replay completes within `capacity_bytes`, or whose peak does where there is no replay.
    pub fn largest_within(&self, capacity_bytes: u64) -> Prediction {
        self.search_batch(capacity_bytes, &mut |_| {})
    }

    /// Finds the same, and tells `watch` how far the search has come.
    pub(crate) fn search_batch(&self, capacity_bytes: u64, watch: &mut dyn FnMut(SearchProgress)) -> Prediction {
        let fits = |batch| self.scale_to(batch).peak(capacity_bytes).fits;
        let batch = largest_batch_that(fits, &mut ReplayCounter::new(watch));
        let prediction = if batch > 0 { self.predict(batch, capacity_bytes) } else { self.at(1) };
        Prediction { batch, capacity_bytes: Some(capacity_bytes), ..prediction }
    }

    fn scale_to(&self, batch: u64) -> ScaledSample<'_> {
        // Libraries choose other algorithms as the size grows, so the nearest sample from above is the best pattern.
        let largest = self.samples.len() - 1;
        let nearest = self.samples.iter().position(|sample| sample.batch >= batch).unwrap_or(largest);
        ScaledSample {
            sample: self.samples[nearest],
            growths: &self.growths[nearest],
            caught: &self.caught[nearest],
            batch,
        }
    }

    fn predict(&self, batch: u64, capacity_bytes: u64) -> Prediction {
        let scaled = self.scale_to(batch);
        let peak = scaled.peak(capacity_bytes);
        let mut warnings = self.warnings.clone();
        if peak.is_capped {
            let message = "Each predicted allocation is capped at 1 PiB, so the real peak may be even higher.";
            warnings.push(Warning::new(WarningKind::TooLarge, message.to_owned()));
        }
        Prediction {
            batch,
            device: scaled.memory().device.clone(),
            basis: Basis::Estimated,
            peak: peak.bytes,
            peak_at: peak.moment,
            scaled_from: scaled.sample.batch,
            capacity_bytes: None,
            matched: self.matched,
            warnings,
        }
    }
}

/// Doubles the batch until it no longer fits, and then bisects. Returns 0 if not even a batch of 1 fits.
fn largest_batch_that(fits: impl Fn(u64) -> bool, counter: &mut ReplayCounter) -> u64 {
    let mut try_batch = |batch: u64, untried_batches: u64| {
        counter.start_replay(untried_batches.ilog2().into());
        fits(batch)
    };
    let mut fitting = 0u64;
    let mut too_large = 1;
    while try_batch(too_large, too_large) {
        fitting = too_large;
        if fitting >= MAX_BATCH {
            return fitting;
        }
        too_large *= 2;
    }
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        if try_batch(middle, too_large - fitting) {
            fitting = middle;
        } else {
            too_large = middle;
        }
    }
    fitting
}
