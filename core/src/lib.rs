//! Where a tensor program's memory and time went.
//!
//! [`import::read`] turns a file of any supported format into a [`Recording`], and every answer is a function of one.
//! Nothing here touches a GPU, a file, a clock, a thread or the environment, so it all runs in a browser too.
//!
//! ```
//! use highwater_core::{import, report::Report};
//!
//! let graph = r#"node { name: "x" op: "Placeholder" }  node { name: "y" op: "Relu" input: "x" }"#;
//! let recording = import::read("model.pbtxt", graph.as_bytes())?;
//! assert_eq!(Report::of(&recording).graph.unwrap().nodes, 2);
//! # Ok::<(), import::ImportError>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod alloc;
mod analysis;
#[doc(hidden)]
pub mod capture;
#[doc(hidden)]
pub mod cards;
pub mod cost;
pub mod diff;
pub mod export;
#[doc(hidden)]
pub mod facade;
pub mod fit;
mod frameworks;
mod gate;
pub mod graph;
mod id_vec;
pub mod import;
#[doc(hidden)]
pub mod live;
pub mod memory_types;
#[doc(hidden)]
pub mod onnx_ops;
#[doc(hidden)]
pub mod plan;
pub mod predict;
mod recording;
pub mod references;
pub mod replay;
pub mod report;
mod statistics;
mod storage;
mod strings;
pub mod tensor;
pub mod tune;
pub mod units;
#[doc(hidden)]
pub mod view;

#[doc(hidden)]
pub use recording::WarningKind;
pub use recording::{Basis, Format, Recording, Severity, Warning};
