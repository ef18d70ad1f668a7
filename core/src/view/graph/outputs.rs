//! The type, the shape and the size of a node's output, from its runs or else from what the graph declares.

use super::GraphView;
use crate::graph::{Graph, Output, Port};
use crate::units::format_bytes;

impl GraphView {
    fn known_tensor(&self, graph: &Graph, output: Port) -> Output {
        let declared = &graph.node(output.node).outputs[output.slot as usize];
        let recorded = self.costs.node(output.node).and_then(|cost| cost.output(output.slot));
        Output {
            dtype: declared.dtype.or(recorded.and_then(|recorded| recorded.dtype)),
            shape: recorded.and_then(|recorded| recorded.shape.as_ref()).or(declared.shape.as_ref()).cloned(),
        }
    }

    /// Returns `None` unless the type and every dimension are known.
    fn bytes_from_shape(&self, graph: &Graph, output: Port) -> Option<u64> {
        let Output { dtype: Some(dtype), shape: Some(shape) } = self.known_tensor(graph, output) else { return None };
        let is_exact = dtype.bits().is_some() && shape.dims().all(|dim| dim.is_some());
        if is_exact { Some(shape.least_bytes(dtype)) } else { None }
    }

    /// Weights, inputs and nodes that never ran have no costs, so their shapes have to tell their sizes.
    pub(super) fn tensor_bytes(&self, graph: &Graph, output: Port) -> Option<u64> {
        self.max_output_bytes(output).or_else(|| self.bytes_from_shape(graph, output))
    }

    pub(super) fn describe_size(&self, graph: &Graph, output: Port) -> String {
        let counted_bytes = self.max_output_bytes(output);
        let measured_bytes = self.measured_cost(output.node).and(counted_bytes);
        match (measured_bytes.or_else(|| self.bytes_from_shape(graph, output)), counted_bytes) {
            (Some(bytes), _) => format_bytes(bytes),
            (None, Some(least_bytes)) => format!("at least {}", format_bytes(least_bytes)),
            (None, None) => "size unknown".to_owned(),
        }
    }

    /// Gives as much of an output's type and shape as is known, as in "float32 [64, 128]".
    pub(super) fn describe_tensor(&self, graph: &Graph, output: Port) -> String {
        let Output { dtype, shape } = self.known_tensor(graph, output);
        let mut words = Vec::new();
        words.extend(dtype.map(|dtype| dtype.to_string()));
        words.extend(shape.map(|shape| shape.to_string()));
        words.join(" ")
    }
}
