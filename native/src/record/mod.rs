//! Runs a Python program with the hook in it, and turns what the hook leaves into recordings.

mod disk;
mod file_names;
mod hook;
mod launch;
mod output_folder;
mod outputs;
mod parts;
mod witness;

pub(crate) use disk::{DiskWatch, Reserve, prepare_disk_full_mark, were_deleted};
pub(crate) use hook::{HOOK_NEVER_RAN, Hook, Settings};
pub(crate) use launch::{SaveRequest, end_like, run};
pub(crate) use outputs::{Outputs, most_urgent};
pub(crate) use parts::{Parts, region_recording};
