//! An op as the shape rules see it.

use super::tensor::Tensor;
use highwater_proto::onnx::{AttributeProto, NodeProto};

/// A node, together with what is known of its inputs.
pub struct Op<'a> {
    pub node: &'a NodeProto,
    pub opset: i64,
    /// `None` where an input is unknown or left out.
    pub inputs: Vec<Option<&'a Tensor>>,
}

impl<'a> Op<'a> {
    pub fn input(&self, position: usize) -> Option<&'a Tensor> {
        *self.inputs.get(position)?
    }

    /// Whether the node is given this input, be it known or not.
    pub fn has_input(&self, position: usize) -> bool {
        self.node.input.get(position).is_some_and(|name| !name.is_empty())
    }

    /// The op with only these of its inputs, for a rule that expects them at other positions.
    pub(super) fn with_inputs(&self, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { inputs: positions.into_iter().map(|position| self.input(position)).collect(), ..*self }
    }

    /// The values of an input, if they are known before the model runs.
    pub fn input_values(&self, position: usize) -> Option<&[i64]> {
        self.input(position)?.values.as_deref()
    }

    pub fn attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.node.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn int_attribute(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i)
    }

    pub fn float_attribute(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.f)
    }

    /// Whether an integer attribute is present and not 0.
    pub fn has_flag(&self, name: &str) -> bool {
        self.int_attribute(name, 0) != 0
    }

    /// The bytes of a string attribute, which are empty if the attribute is absent.
    pub fn string_attribute(&self, name: &str) -> &[u8] {
        match self.attribute(name) {
            Some(attribute) => &attribute.s,
            None => &[],
        }
    }

    /// A list that older opsets give as an attribute and newer ones as an input. It is empty if neither is there, and
    /// `None` if it is an input whose values are not known.
    pub fn attribute_or_input(&self, name: &str, position: usize) -> Option<&[i64]> {
        if let Some(attribute) = self.attribute(name) {
            return Some(&attribute.ints);
        }
        if self.has_input(position) { self.input_values(position) } else { Some(&[]) }
    }
}
