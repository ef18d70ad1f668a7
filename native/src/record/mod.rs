//! Runs a Python program with the hook in it, and turns what the hook leaves into recordings.

mod hook;
mod launch;
mod parts;

pub(crate) use hook::{Hook, Settings};
pub(crate) use launch::{end_like, run};
pub(crate) use parts::{Parts, Recorded};
