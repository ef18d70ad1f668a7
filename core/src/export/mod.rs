//! Writes recordings in our own format and in other tools'.

mod alloc_trace;
mod chrome;
mod cost_graph;
mod proto_values;
mod run_metadata;
mod table_columns;
#[doc(hidden)]
pub mod tables;
mod transfers;

pub use crate::storage::highwater;
pub use alloc_trace::alloc_trace;
pub use chrome::chrome;
pub use cost_graph::{Compat, cost_graph};
pub use run_metadata::run_metadata;
pub use transfers::graph_with_transfers;

use crate::Format;

/// Why recordings cannot be written in a format.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// No recording was given.
    #[error("there is nothing to export")]
    Nothing,
    /// This file, of this format, has no graph.
    #[error("{0}: this {1} has no graph, so it gives no cost graph")]
    NoGraph(String, Format),
    /// This file cannot be used, for this reason.
    #[error("{0}: {1}")]
    Unusable(String, String),
    /// These two files are not steps of one program.
    #[error("{0} and {1} are not steps of one program: {2}")]
    Unrelated(String, String, &'static str),
}
