//! Chooses an algorithm for each problem. Internal to the command, its tests and benchmarks.
#![allow(missing_docs)]

use crate::exec::problem::{Candidate, Problem};
use crate::exec::{GpuDevice, cpu};
use anyhow::Result;
use std::rc::Rc;

pub(crate) struct Choice(Vec<Candidate>);

impl Choice {
    pub(crate) fn fastest(&self) -> &Candidate {
        &self.0[0]
    }

    pub(crate) fn without_scratch(&self) -> Option<&Candidate> {
        self.0.iter().find(|candidate| candidate.scratch_bytes == 0)
    }
}

/// Takes the first candidate that will run.
#[derive(Default)]
pub struct Chooser {
    known: Vec<(Problem, bool, Rc<Choice>)>,
}

impl Chooser {
    pub(crate) fn choose(&mut self, problem: &Problem, gpu: Option<&Rc<GpuDevice>>) -> Result<Rc<Choice>> {
        if let Some((.., choice)) =
            self.known.iter().find(|(known, is_on_gpu, _)| known == problem && *is_on_gpu == gpu.is_some())
        {
            return Ok(choice.clone());
        }
        let mut candidates = gpu.map_or_else(|| cpu::candidates(problem), |gpu| Ok(gpu.candidates(problem)))?;
        candidates.retain(|candidate| candidate.launch.is_ok());
        let choice = Rc::new(Choice(candidates));
        self.known.push((*problem, gpu.is_some(), choice.clone()));
        Ok(choice)
    }
}
