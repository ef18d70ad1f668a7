//! Narrows down the largest number with which a program fits, in as few rounds of trials as it can.

use super::{Measurement, TrialResult};
use std::collections::BTreeMap;

/// After this many rounds of guesses, the range is halved in each round, so that the search always ends soon.
const GUESSING_ROUNDS: u32 = 4;

/// While more makes no difference to the need, the number grows by this factor in each round.
const BLIND_GROWTH: u64 = 4;

/// Guesses from the needs at two numbers go no further than this many times the larger.
const MAX_GROWTH: u64 = 1024;

#[derive(Clone, Copy)]
struct Need {
    number: u64,
    bytes: u64,
}

/// The results so far, for numbers from `least` to `most`. A larger number is taken to need more.
pub(super) struct Boundary {
    least: u64,
    most: u64,
    results: BTreeMap<u64, TrialResult>,
    rounds: u32,
}

impl Boundary {
    pub(super) fn between(least: u64, most: u64) -> Self {
        Self { least, most, results: BTreeMap::new(), rounds: 0 }
    }

    pub(super) fn add(&mut self, number: u64, result: Option<&TrialResult>) {
        if let Some(result) = result {
            self.results.insert(number, result.clone());
        }
    }

    pub(super) fn result(&self, number: u64) -> Option<&TrialResult> {
        self.results.get(&number)
    }

    /// The runs that fit, in order of their number.
    pub(super) fn fitting(&self) -> Vec<(u64, &Measurement)> {
        self.measured().filter(|(_, measurement)| measurement.fits).collect()
    }

    fn measured(&self) -> impl Iterator<Item = (u64, &Measurement)> {
        self.results.iter().filter_map(|(number, result)| Some((*number, result.measurement()?)))
    }

    pub(super) fn largest_fitting(&self) -> Option<u64> {
        self.fitting().last().map(|(number, _)| *number)
    }

    /// The next number after the largest fitting one that was tried. It did not fit, or the program failed with it.
    pub(super) fn first_beyond(&self) -> Option<u64> {
        let largest = self.largest_fitting();
        self.results.keys().copied().find(|number| Some(*number) > largest)
    }

    /// The numbers that may still turn out to be the largest, as their first and their last.
    fn open_range(&self) -> Option<(u64, u64)> {
        let first = self.largest_fitting().map_or(self.least, |number| number + 1);
        let last = self.first_beyond().map_or(Some(self.most), |number| number.checked_sub(1))?;
        if first <= last { Some((first, last)) } else { None }
    }

    /// The numbers to try next: the guess, and the one after it. There are none once the boundary is found.
    pub(super) fn next_round(&mut self, guess: Option<u64>) -> Vec<u64> {
        let Some((first, last)) = self.open_range() else { return Vec::new() };
        self.rounds += 1;
        let is_bounded = self.first_beyond().is_some();
        let fallback = if is_bounded { first.midpoint(last) } else { first.saturating_mul(BLIND_GROWTH) };
        let guess = if self.rounds > GUESSING_ROUNDS { None } else { guess.or_else(|| self.extrapolate()) };
        let number = guess.unwrap_or(fallback).clamp(first, last);
        if number < last {
            vec![number, number + 1]
        } else if number > first {
            vec![number - 1, number]
        } else {
            vec![number]
        }
    }

    /// Where a line through two of the needs meets the room. A need often stays level while another part of the step
    /// holds the peak, so the two are taken from the steep end.
    fn extrapolate(&self) -> Option<u64> {
        let (_, any) = self.measured().next()?;
        let needs: Vec<Need> = self.measured().map(|(number, run)| Need { number, bytes: run.needed_bytes }).collect();
        let beyond = needs.partition_point(|need| Some(need.number) <= self.largest_fitting());
        let upper = (beyond + 1).min(needs.len() - 1);
        let [low, high] = [needs[upper.checked_sub(1)?], needs[upper]];
        let slope = (high.bytes as f64 - low.bytes as f64) / (high.number - low.number) as f64;
        if slope <= 0.0 {
            return if beyond == 0 { Some(self.least) } else { None };
        }
        let number = low.number as f64 + (any.room_bytes as f64 - low.bytes as f64) / slope;
        Some((number as u64).min(high.number.saturating_mul(MAX_GROWTH)))
    }
}
