//! Takes the weights out of a model, and leaves all that its shapes follow from.

use crate::frameworks::onnx::is_used_on_shapes;
use crate::onnx_ops::{self, MAX_VALUES, MICROSOFT_DOMAIN, Tensor, is_standard_domain};
use hashbrown::HashSet;
use highwater_proto::onnx::{GraphProto, NodeProto, TensorProto};

pub(crate) fn strip_weights(graph: &mut GraphProto) {
    strip_graph(graph, &mut HashSet::new());
}

/// `sizing_names` gathers the values that some size is computed from. Readers come after writers, so this goes backwards.
fn strip_graph(graph: &mut GraphProto, sizing_names: &mut HashSet<String>) {
    for node in graph.node.iter_mut().rev() {
        let gives_size = node.output.iter().any(|name| sizing_names.contains(name));
        let passes_values = is_used_on_shapes(&node.op_type) && !matches!(node.op_type.as_str(), "Shape" | "Size");
        for (position, name) in node.input.iter().enumerate() {
            if (gives_size && passes_values) || onnx_ops::sizing_inputs(&node.op_type).contains(&position) {
                sizing_names.insert(name.clone());
            }
        }
        strip_node(node, gives_size, sizing_names);
    }
    for tensor in &mut graph.initializer {
        let gives_size = sizing_names.contains(&tensor.name);
        strip_tensor(tensor, gives_size);
    }
}

/// Keeps short lists of integers, and a few floats if a size follows from them.
fn strip_tensor(tensor: &mut TensorProto, gives_size: bool) {
    let (values, floats) = Tensor::of_proto(tensor).map(|known| (known.values, known.floats)).unwrap_or_default();
    *tensor = TensorProto {
        name: std::mem::take(&mut tensor.name),
        dims: std::mem::take(&mut tensor.dims),
        data_type: tensor.data_type,
        int64_data: values.unwrap_or_default(),
        float_data: if gives_size { floats.unwrap_or_default() } else { Vec::new() },
        ..TensorProto::default()
    };
}

/// Attributes can hold weights too. Of a list of those, shapes need only the length.
fn strip_node(node: &mut NodeProto, gives_size: bool, sizing_names: &mut HashSet<String>) {
    if !is_standard_domain(&node.domain) && node.domain != MICROSOFT_DOMAIN {
        node.attribute.retain(|attribute| attribute.g.is_some());
    }
    let may_hold_weights = node.op_type == "Constant" || node.domain == MICROSOFT_DOMAIN;
    for attribute in &mut node.attribute {
        if let Some(tensor) = &mut attribute.t {
            strip_tensor(tensor, gives_size);
        }
        if let Some(graph) = &mut attribute.g {
            strip_graph(graph, sizing_names);
        }
        if gives_size || attribute.name == "scales" {
            continue;
        }
        attribute.floats.fill(0.0);
        if may_hold_weights {
            attribute.f = 0.0;
            if attribute.name != "auto_pad" {
                attribute.s.clear();
            }
            if attribute.ints.len() > MAX_VALUES {
                attribute.ints.fill(0);
            }
        }
    }
}
