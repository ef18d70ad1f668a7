//! What a file keeps so that it can be joined with the one that complements it.

use super::{AllocationId, SpanId, StackId, Strings, Symbol};
use crate::graph::NodeId;

/// One run of an operator that no other operator called.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Call {
    pub(crate) span: SpanId,
    /// The path of the annotations and modules around it.
    pub(crate) scope: Option<Symbol>,
    pub(crate) stack: Option<StackId>,
    /// Kineto's record function id and its external id; 0 for none.
    pub(crate) record: u32,
    pub(crate) external: u32,
}

impl Call {
    pub(crate) fn path(&self, strings: &Strings, name: Symbol) -> String {
        self.scope.map_or_else(|| strings[name].to_owned(), |scope| format!("{}/{}", &strings[scope], &strings[name]))
    }
}

#[derive(Debug, Default)]
pub(crate) enum Joinable {
    #[default]
    Nothing,
    /// Of a Kineto trace, whose executions are these calls. `owners` has the device, an allocation, and its call.
    Calls { process: Option<i64>, calls: Vec<Call>, owners: Vec<(u32, AllocationId, u32)> },
    /// Of an Execution Trace, which has an execution for each node: each operator, with its record function id.
    Operators { process: Option<i64>, operators: Vec<(NodeId, u32)> },
}
