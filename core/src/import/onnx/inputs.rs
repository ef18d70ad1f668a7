//! A model's inputs, whose open dimensions the user gives sizes.

use super::inferred::ValueOrigin;
use super::shape_inference::GivenValue;
use crate::import::Options;
use crate::onnx_ops;
use crate::recording::{Recording, WarningKind, Warnings};
use hashbrown::HashSet;
use highwater_proto::onnx::GraphProto;
use std::collections::BTreeMap;

/// Sizes the inputs. It adds their named dimensions, and any warning about those, to `recording`.
pub(super) fn sized_inputs<'a>(
    graph: &'a GraphProto,
    options: &Options,
    recording: &mut Recording,
) -> Vec<GivenValue<'a>> {
    // Old models list their initializers among the inputs too.
    let initializers: HashSet<&str> = graph.initializer.iter().map(|tensor| tensor.name.as_str()).collect();
    let mut inputs = Vec::new();
    for input in graph.input.iter().filter(|input| !initializers.contains(input.name.as_str())) {
        let tensor = onnx_ops::declared(input, |name| {
            let size = options.dims.get(&name).copied();
            recording.dims.insert(name, size);
            size
        });
        inputs.push(GivenValue { name: &input.name, tensor, origin: ValueOrigin::Activation });
    }
    warn_about_dims(&recording.dims, options, &mut recording.warnings);
    inputs
}

/// Warns of the model's dimensions that were given no size, and of given sizes that the model has no dimension for.
fn warn_about_dims(model_dims: &BTreeMap<String, Option<u64>>, options: &Options, warnings: &mut Warnings) {
    let unsized_dims = model_dims.iter().filter(|(_, size)| size.is_none());
    let flags: Vec<String> = unsized_dims.map(|(name, _)| format!("--dim {name}=N")).collect();
    if !flags.is_empty() {
        warnings.add(WarningKind::MissingDim, || {
            format!("The model's inputs have dynamic dimensions. Give their sizes with {}.", flags.join(" "))
        });
    }
    for name in options.dims.keys() {
        if !model_dims.contains_key(name) {
            warnings.add(WarningKind::UnusedDim, || format!("No input has a dimension named {name}."));
        }
    }
}
