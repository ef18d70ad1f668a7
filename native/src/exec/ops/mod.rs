//! The ops that the executor knows, and how each is lowered to kernels once its inputs' shapes are known.

mod activations;
mod elementwise;
mod layout;
mod lowering;
mod padding;
mod products;
mod reductions;
mod resizing;
mod transposed;
mod windows;

pub(super) use lowering::{BufferRole, BufferSpec, LoweredOp, LoweringInput};

use super::data::Element;
use super::problem::MAX_SPATIAL_AXES;
use anyhow::{Context, Result, ensure};
use highwater_core::onnx_ops::{self, BOOLEAN_DROPOUT_MASK_OPSET};
use highwater_proto::onnx::{AttributeProto, NodeProto};
use lowering::Lowering;

/// Before this opset, `BatchNormalization` had other training outputs, which are not supported.
const BATCH_NORM_TRAINING_OPSET: i64 = 14;

/// Adds an op's buffers and kernels. Returns `None` if the inputs or the attributes do not fit together.
type LowerFn = fn(&mut Lowering) -> Option<()>;

/// How an op's outputs come about, which decides where it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OpCategory {
    Computes,
    /// The output is the first input, in another shape.
    Aliases,
    /// The op reads only its input's shape.
    ReadsShape,
    /// The op makes a tensor of any size from a few numbers.
    Expands,
}

#[derive(Clone, Copy)]
pub(super) struct OpDefinition {
    lower_fn: LowerFn,
    pub(super) category: OpCategory,
    /// The inputs from this position on, such as a target shape, are read by the host before any kernel runs.
    first_host_input: Option<usize>,
    takes_only_floats: bool,
}

impl OpDefinition {
    fn for_any_type(lower_fn: LowerFn) -> Self {
        Self { lower_fn, category: OpCategory::Computes, first_host_input: None, takes_only_floats: false }
    }

    fn for_floats(lower_fn: LowerFn) -> Self {
        Self { takes_only_floats: true, ..Self::for_any_type(lower_fn) }
    }

    fn with_host_inputs_from(self, position: usize) -> Self {
        Self { first_host_input: Some(position), ..self }
    }

    fn with_category(self, category: OpCategory) -> Self {
        Self { category, ..self }
    }

    /// The definition of a node's op, or `None` if the executor does not know that op.
    pub(super) fn of(node: &NodeProto) -> Option<Self> {
        if !onnx_ops::is_standard_domain(&node.domain) {
            return None;
        }
        let families = [
            elementwise::define,
            layout::define,
            products::define,
            reductions::define,
            windows::define,
            activations::define,
            padding::define,
            resizing::define,
        ];
        families.iter().find_map(|define| define(&node.op_type))
    }

    pub(super) fn reads_on_host(&self, position: usize) -> bool {
        self.first_host_input.is_some_and(|first| position >= first)
    }

    /// The types of a node's outputs, given those of its inputs. An input that is left out is `None`.
    ///
    /// The error is a noun phrase, such as "int64 tensors", for a list of what is not supported.
    pub(super) fn output_elements(
        &self,
        node: &NodeProto,
        opset: i64,
        inputs: &[Option<Element>],
    ) -> Result<Vec<Element>> {
        self.check_supported(node, opset, inputs)?;
        let first = first_output_element(node, inputs)?;
        let others = match node.op_type.as_str() {
            "MaxPool" => Element::I64,
            "Dropout" if opset >= BOOLEAN_DROPOUT_MASK_OPSET => Element::Bool,
            _ => first,
        };
        Ok((0..node.output.len()).map(|slot| if slot == 0 { first } else { others }).collect())
    }

    fn check_supported(&self, node: &NodeProto, opset: i64, inputs: &[Option<Element>]) -> Result<()> {
        if self.takes_only_floats {
            let element = required_input(inputs, 0)?;
            ensure!(element == Element::F32, "{element} tensors");
        }
        if node.op_type == "BatchNormalization" && opset < BATCH_NORM_TRAINING_OPSET {
            ensure!(node.output.len() <= 1, "the training outputs of opsets before {BATCH_NORM_TRAINING_OPSET}");
        }
        if node.op_type == "Resize" {
            resizing::check_supported(node)?;
        }
        if node.op_type == "Mod" {
            ensure!(required_input(inputs, 0)? != Element::F32, "float32 tensors");
        }
        if let Some(kernel_shape) = attribute(node, "kernel_shape") {
            ensure!(kernel_shape.ints.len() <= MAX_SPATIAL_AXES, "more than three spatial dimensions");
        }
        Ok(())
    }
}

fn first_output_element(node: &NodeProto, inputs: &[Option<Element>]) -> Result<Element> {
    match node.op_type.as_str() {
        "Shape" | "Size" => Ok(Element::I64),
        "IsNaN" | "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" => Ok(Element::Bool),
        "Cast" => Element::from_onnx(attribute(node, "to").map_or(0, |to| to.i)),
        "CastLike" | "Where" => required_input(inputs, 1),
        "ConstantOfShape" => match attribute(node, "value").and_then(|value| value.t.as_ref()) {
            Some(value) => Element::from_onnx(value.data_type.into()),
            None => Ok(Element::F32),
        },
        _ => required_input(inputs, 0),
    }
}

fn required_input(inputs: &[Option<Element>], position: usize) -> Result<Element> {
    inputs.get(position).copied().flatten().context("a required input left out")
}

fn attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}

/// Whether a GPU has the kernels for a node with outputs of these types.
pub(super) fn has_gpu_kernels(node: &NodeProto, outputs: &[Element]) -> bool {
    match node.op_type.as_str() {
        "CumSum" => false,
        // The GPU cannot give the indices of the maxima.
        "MaxPool" => outputs.len() == 1,
        "ReduceMean" | "ReduceSum" => outputs == [Element::F32],
        _ => true,
    }
}
