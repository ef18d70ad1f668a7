//! What one node does for inputs of given shapes: the buffers that it makes, and the kernels that fill them.

use super::OpDefinition;
use crate::exec::data::{Element, decode_floats};
use crate::exec::kernel::{ElementwiseKernel, Kernel, ScalarOp};
use crate::exec::tensor::LiveTensor;
use crate::exec::view::{BufferSlot, StridedView};
use anyhow::{Result, bail};
use highwater_core::onnx_ops;
use highwater_proto::onnx::NodeProto;

/// All that lowering may know of an input. An op is lowered again whenever this changes.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::exec) struct LoweringInput {
    element: Element,
    /// The input's shape, and its values if the host reads them.
    tensor: onnx_ops::Tensor,
}

impl LoweringInput {
    pub(in crate::exec) fn of(input: &LiveTensor, is_read_on_host: bool) -> Self {
        let element = input.element;
        let mut tensor =
            onnx_ops::Tensor { dtype: element.dtype(), dims: input.dims.to_vec(), values: None, floats: None };
        let is_short = input.bytes() <= (onnx_ops::MAX_VALUES * element.bytes()) as u64;
        if is_read_on_host && is_short {
            tensor = tensor.with_values(Some(element.decode_integers(input.host_bytes())));
            if element == Element::F32 {
                tensor = tensor.with_floats(Some(decode_floats(input.host_bytes()).collect()));
            }
        }
        Self { element, tensor }
    }

    fn describe(&self) -> String {
        match &self.tensor.values {
            Some(values) => format!("the values {values:?}"),
            None => format!("{} {}", self.element, self.tensor.shape()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::exec) enum BufferRole {
    Output,
    /// An output that may take over the buffer of one of the first `input_count` inputs.
    OutputInPlace {
        input_count: usize,
    },
    /// An output that shares the first input's buffer.
    Alias,
    Temporary,
}

/// A buffer that an op needs besides its inputs.
#[derive(Debug)]
pub(in crate::exec) struct BufferSpec {
    pub(in crate::exec) role: BufferRole,
    pub(in crate::exec) element: Element,
    pub(in crate::exec) dims: Vec<i64>,
}

impl BufferSpec {
    pub(in crate::exec) fn bytes(&self) -> u64 {
        self.dims.iter().product::<i64>() as u64 * self.element.bytes() as u64
    }
}

/// An op that is ready to run. Its kernels' slots count the node's inputs by position, and then `buffers`.
#[derive(Debug, Default)]
pub(in crate::exec) struct LoweredOp {
    /// The temporaries and the outputs. The outputs are in the node's order.
    pub(in crate::exec) buffers: Vec<BufferSpec>,
    pub(in crate::exec) kernels: Vec<Kernel>,
}

impl OpDefinition {
    pub(in crate::exec) fn lower(
        &self,
        node: &NodeProto,
        opset: i64,
        inputs: &[Option<LoweringInput>],
        output_elements: &[Element],
        is_on_gpu: bool,
    ) -> Result<LoweredOp> {
        let input_tensors = inputs.iter().map(|input| input.as_ref().map(|input| &input.tensor)).collect();
        let op = onnx_ops::Op { node, opset, inputs: input_tensors };
        let inferred_outputs = onnx_ops::infer(&op).unwrap_or_default();
        let mut lowering = Lowering {
            op,
            is_on_gpu,
            inputs,
            output_elements,
            inferred_outputs,
            outputs_made: 0,
            lowered: LoweredOp::default(),
        };
        if (self.lower_fn)(&mut lowering).is_none() || lowering.wants_output() {
            let inputs: Vec<String> = inputs.iter().flatten().map(LoweringInput::describe).collect();
            bail!("its inputs and attributes do not fit together. It was given {}", inputs.join(", "));
        }
        Ok(lowering.lowered)
    }
}

/// An op that is being lowered. Its methods return `None` when what is asked for is missing or does not fit.
pub(super) struct Lowering<'a> {
    pub(super) op: onnx_ops::Op<'a>,
    pub(super) is_on_gpu: bool,
    inputs: &'a [Option<LoweringInput>],
    output_elements: &'a [Element],
    /// The outputs' shapes, by the same rules that analyse a model without running it.
    inferred_outputs: Vec<onnx_ops::Tensor>,
    outputs_made: usize,
    lowered: LoweredOp,
}

impl Lowering<'_> {
    pub(super) fn input(&self, position: usize) -> Option<StridedView> {
        let input = self.inputs.get(position)?.as_ref()?;
        Some(StridedView::whole(BufferSlot(position), input.element, &input.tensor.dims))
    }

    pub(super) fn float_input(&self, position: usize) -> Option<StridedView> {
        self.input(position).filter(|input| input.element() == Some(Element::F32))
    }

    /// All the inputs, if none is left out.
    pub(super) fn all_inputs(&self) -> Option<Vec<StridedView>> {
        (0..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// The one float of an input that the host reads.
    pub(super) fn host_float(&self, position: usize) -> Option<f32> {
        self.op.input(position)?.floats.as_ref()?.first().copied()
    }

    /// The one integer of an input that the host reads, or `default` if that input is left out.
    pub(super) fn host_integer(&self, position: usize, default: i64) -> Option<i64> {
        if self.op.input(position).is_none() {
            return Some(default);
        }
        self.op.input_values(position)?.first().copied()
    }

    /// The axis of the first input that the `axis` attribute names.
    pub(super) fn axis_attribute(&self, default: i64) -> Option<usize> {
        let rank = self.op.input(0)?.dims.len();
        onnx_ops::resolve_axis(self.op.int_attribute("axis", default), rank)
    }

    /// Whether the node has an output that has not been made yet.
    pub(super) fn wants_output(&self) -> bool {
        self.outputs_made < self.output_elements.len()
    }

    /// The next output's values, if they follow from shapes alone.
    pub(super) fn inferred_values(&self) -> Option<Vec<i64>> {
        self.inferred_outputs.get(self.outputs_made)?.values.clone()
    }

    pub(super) fn inferred_dims(&self) -> Option<Vec<i64>> {
        Some(self.inferred_outputs.get(self.outputs_made)?.dims.clone())
    }

    /// Makes the next output, in a new buffer.
    pub(super) fn output(&mut self) -> Option<StridedView> {
        self.add_output(BufferRole::Output, &self.inferred_dims()?)
    }

    /// Makes the next output, which may overwrite one of the first `input_count` inputs.
    pub(super) fn output_in_place(&mut self, input_count: usize) -> Option<StridedView> {
        self.add_output(BufferRole::OutputInPlace { input_count }, &self.inferred_dims()?)
    }

    /// Makes the next output share the first input's buffer. The two must have the same type and size.
    pub(super) fn alias_output(&mut self) -> Option<()> {
        let dims = self.inferred_dims()?;
        let element = *self.output_elements.get(self.outputs_made)?;
        let input = self.input(0)?;
        if input.element() != Some(element) || input.reshaped(&dims).is_none() {
            return None;
        }
        self.add_output(BufferRole::Alias, &dims)?;
        Some(())
    }

    fn add_output(&mut self, role: BufferRole, dims: &[i64]) -> Option<StridedView> {
        let element = *self.output_elements.get(self.outputs_made)?;
        self.outputs_made += 1;
        self.add_buffer(role, element, dims)
    }

    pub(super) fn temporary(&mut self, element: Element, dims: &[i64]) -> Option<StridedView> {
        self.add_buffer(BufferRole::Temporary, element, dims)
    }

    fn add_buffer(&mut self, role: BufferRole, element: Element, dims: &[i64]) -> Option<StridedView> {
        if element.tensor_bytes(dims).is_err() {
            return None;
        }
        let slot = BufferSlot(self.inputs.len() + self.lowered.buffers.len());
        self.lowered.buffers.push(BufferSpec { role, element, dims: dims.to_vec() });
        Some(StridedView::whole(slot, element, dims))
    }

    /// Adds a kernel, whose output must not be empty.
    pub(super) fn add_kernel(&mut self, kernel: Kernel) {
        self.lowered.kernels.push(kernel);
    }

    /// Sets `output` to an elementwise function of `inputs`, which are broadcast to its shape.
    pub(super) fn apply(&mut self, op: ScalarOp, output: &StridedView, inputs: &[&StridedView]) -> Option<()> {
        let mut views = vec![output.clone()];
        for input in inputs {
            views.push(input.broadcast(output.dims())?);
        }
        if !output.is_empty() {
            StridedView::merge_axes(&mut views);
            let output = views.remove(0);
            self.add_kernel(Kernel::Elementwise(ElementwiseKernel { op, output, inputs: views }));
        }
        Some(())
    }

    /// Like [`Lowering::apply`], but the result goes into a new temporary of floats.
    pub(super) fn compute(&mut self, op: ScalarOp, dims: &[i64], inputs: &[&StridedView]) -> Option<StridedView> {
        let result = self.temporary(Element::F32, dims)?;
        self.apply(op, &result, inputs)?;
        Some(result)
    }

    /// Copies `input` to `output`, broadcasting it and converting its type as needed.
    pub(super) fn copy(&mut self, output: &StridedView, input: &StridedView) -> Option<()> {
        self.apply(ScalarOp::Copy, output, &[input])
    }
}
