//! Functions of a recording. None of them knows a file format, and a framework's names come from `frameworks`.

pub(crate) mod address_map;
mod cache;
pub(crate) mod callers;
mod closures;
pub(crate) mod compilations;
pub(crate) mod contexts;
mod groups;
pub(crate) mod holders;
mod kv_caches;
mod leak_trends;
pub(crate) mod leaks;
mod loop_bodies;
pub(crate) mod module_paths;
pub(crate) mod ooms;
pub(crate) mod origins;
mod passes;
pub(crate) mod phases;
mod repetition;
pub(crate) mod results;
mod role_corrections;
mod roles;
pub(crate) mod sites;
pub(crate) mod span_work;
pub(crate) mod steps;
pub(crate) mod survival;
pub(crate) mod time;

pub(crate) use cache::{Analysis, AnalysisCache};
pub(crate) use groups::Groups;
