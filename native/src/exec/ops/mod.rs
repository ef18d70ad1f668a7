//! The ops that the executor knows, and how each is lowered to kernels once its inputs' shapes are known.

mod elementwise;
mod layout;
mod products;
mod program;
mod statistics;
mod windows;

pub(super) use program::{Buffer, Fact, Program, Role};

use super::data::Element;
use anyhow::{Context, Result, ensure};
use highwater_proto::onnx::NodeProto;
use program::Builder;

/// `None` if the inputs or the attributes do not fit.
type Lower = fn(&mut Builder) -> Option<()>;

/// How an op's outputs come about, which decides where it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nature {
    Computes,
    /// Its output is its first input, in another shape.
    Aliases,
    /// It reads only its input's shape.
    Measures,
    /// It makes a tensor of any size from a few numbers.
    Expands,
}

#[derive(Clone, Copy)]
pub(super) struct Definition {
    lower: Lower,
    pub(super) nature: Nature,
    /// The inputs from this position on are read by the host, before any kernel runs.
    first_host_input: usize,
    takes_only_floats: bool,
}

impl Definition {
    fn new(lower: Lower) -> Self {
        Self { lower, nature: Nature::Computes, first_host_input: usize::MAX, takes_only_floats: false }
    }

    fn on_floats(lower: Lower) -> Self {
        Self { takes_only_floats: true, ..Self::new(lower) }
    }

    fn steered_from(self, first_host_input: usize) -> Self {
        Self { first_host_input, ..self }
    }

    fn that(self, nature: Nature) -> Self {
        Self { nature, ..self }
    }

    pub(super) fn of(node: &NodeProto) -> Option<Self> {
        let name = Some(node.op_type.as_str()).filter(|_| is_standard(node))?;
        let families = [elementwise::define, layout::define, products::define, statistics::define, windows::define];
        families.iter().find_map(|define| define(name))
    }

    pub(super) fn reads_on_host(&self, position: usize) -> bool {
        position >= self.first_host_input
    }

    /// The types of the outputs, or what is not supported. An input that is left out is `None`.
    pub(super) fn output_elements(
        &self,
        node: &NodeProto,
        opset: i64,
        inputs: &[Option<Element>],
    ) -> Result<Vec<Element>> {
        let input = |position: usize| inputs.get(position).copied().flatten().context("an input left out");
        let attribute = |name| node.attribute.iter().find(|attribute| attribute.name == name);
        ensure!(!self.takes_only_floats || input(0)? == Element::F32, "{} tensors", input(0)?);
        let is_old_training = node.op_type == "BatchNormalization" && opset < 14 && node.output.len() > 1;
        ensure!(!is_old_training, "the training outputs of opsets before 14");
        ensure!(attribute("kernel_shape").is_none_or(|sizes| sizes.ints.len() <= 3), "more than three dimensions");
        let (first, rest) = match node.op_type.as_str() {
            "Shape" | "Size" => (Element::I64, None),
            "Cast" => (Element::from_onnx(attribute("to").map_or(0, |to| to.i))?, None),
            "CastLike" | "Where" => (input(1)?, None),
            "ConstantOfShape" => {
                let value = attribute("value").and_then(|value| value.t.as_ref());
                (Element::from_onnx(value.map_or(1, |value| value.data_type.into()))?, None)
            }
            "MaxPool" => (input(0)?, Some(Element::I64)),
            "Dropout" => (input(0)?, (opset >= 10).then_some(Element::Bool)),
            name if elementwise::gives_bool(name) => (Element::Bool, None),
            _ => (input(0)?, None),
        };
        Ok((0..node.output.len()).map(|slot| if slot == 0 { first } else { rest.unwrap_or(first) }).collect())
    }
}

pub(super) fn is_standard(node: &NodeProto) -> bool {
    matches!(node.domain.as_str(), "" | "ai.onnx")
}

/// Whether a GPU has the kernels for a node with outputs of these types.
pub(super) fn has_gpu_kernels(node: &NodeProto, outputs: &[Element]) -> bool {
    match node.op_type.as_str() {
        "CumSum" => false,
        "MaxPool" => outputs.len() == 1,
        "ReduceMean" | "ReduceSum" => outputs == [Element::F32],
        _ => true,
    }
}
