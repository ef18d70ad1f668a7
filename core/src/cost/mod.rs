//! The cost model: what each node of a graph costs in time and memory, over any number of executions.
//!
//! A [`LocalCostModel`] describes one graph, by [`NodeId`](crate::graph::NodeId). A [`GlobalCostModel`] gathers
//! several graphs or steps, by [`CostId`].
//!
//! ```
//! use highwater_core::cost::{CostId, Execution, GlobalCostModel, LocalCostModel};
//! use highwater_core::graph::NodeId;
//!
//! let mut total = GlobalCostModel::default();
//! for duration_ns in [3_000, 5_000] {
//!     let mut step = LocalCostModel::default();
//!     step.record(NodeId(0), &Execution::lasting(duration_ns));
//!     total.merge_local(&step, |node| Some(CostId(node.0)));
//! }
//! assert_eq!(total.time_estimate_ns(CostId(0)), 4_000);
//! ```

mod estimates;
mod model;
mod node;
pub(crate) mod work;

pub use crate::recording::{Buffer, Execution, Produced, Reference};
pub use estimates::{computation_time_ns, copy_time_ns};
pub use model::{CostId, CostModel, GlobalCostModel, Incomplete, LocalCostModel};
pub use node::{NodeCost, OutputCost};
