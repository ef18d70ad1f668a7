//! Runs a PyTorch program on the virtual GPU, and turns what the hook leaves into a recording and a verdict.

mod environment;
mod run;

pub(crate) use run::{DryRunRequest, PreparedRun, run};
