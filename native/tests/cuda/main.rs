//! The CUDA path, through cudarc. `tests/run` runs these on the stand-in driver, and on a real GPU if there is one.

mod any_driver;
mod executor;
#[path = "../planted/mod.rs"]
mod planted;
mod stand_in;
mod support;
