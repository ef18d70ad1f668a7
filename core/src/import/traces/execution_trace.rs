//! Reads the nodes of a PyTorch Execution Trace, in the older flat schema and in Chakra's.

use super::raw_event::integer_or_zero;
use crate::cost::work::{self, Argument, OpCall, Tensor};
use crate::import::json::{self, ScanError, ScanResult, Scanner};
use crate::recording::{WorkloadId, Workloads};
use crate::strings::{Strings, Symbol};
use crate::tensor::{DataType, Shape};

/// Real lists of tensors go a level or two deep.
const MAX_LIST_DEPTH: u32 = 8;

#[derive(Default)]
pub(super) struct ExecutionTrace {
    pub(super) strings: Strings,
    pub(super) workloads: Workloads,
    pub(super) nodes: Vec<TracedNode>,
}

/// One call of an operator, or one annotated range.
pub(super) struct TracedNode {
    pub(super) id: i64,
    pub(super) parent: i64,
    pub(super) name: Symbol,
    pub(super) record_function_id: u32,
    pub(super) has_op_schema: bool,
    pub(super) workload: WorkloadId,
    pub(super) inputs: Vec<TracedTensor>,
    pub(super) outputs: Vec<TracedTensor>,
}

pub(super) struct TracedTensor {
    pub(super) id: u64,
    pub(super) storage: u64,
    pub(super) bytes: u64,
    /// The offset in its storage at which the tensor ends.
    pub(super) end_offset: u64,
    pub(super) device: Symbol,
    pub(super) dtype: Option<DataType>,
    pub(super) shape: Shape,
    /// Which of the op's arguments the tensor is, or is listed in.
    pub(super) argument: u32,
}

impl ExecutionTrace {
    pub(super) fn read_node(&mut self, json: &mut Scanner) -> ScanResult<()> {
        if json.peek()? != b'{' {
            return Err(ScanError::Unexpected);
        }
        let mut raw = RawTracedNode::default();
        json.fields(|key, json| raw.read_field(key, json))?;

        let inputs = self.parse_arguments(&raw.inputs);
        let outputs = self.parse_arguments(&raw.outputs);
        let call = OpCall { op: &json::text(raw.name), arguments: call_arguments(&raw.inputs, &inputs) };
        let workload = work::workload(&call, &mut self.strings);
        self.nodes.push(TracedNode {
            id: integer_or_zero(raw.id),
            parent: integer_or_zero(raw.parent),
            name: workload.op,
            workload: self.workloads.intern(workload),
            record_function_id: integer_or_zero(raw.record_function_id) as u32,
            has_op_schema: !raw.op_schema.is_empty(),
            inputs,
            outputs,
        });
        Ok(())
    }

    /// The tensors among the arguments, without those that have no storage.
    fn parse_arguments(&mut self, arguments: &RawArguments) -> Vec<TracedTensor> {
        let mut tensors = Vec::new();
        let mut shapes = json::elements(arguments.shapes);
        let mut types = json::elements(arguments.types);
        for (argument, value) in (0..).zip(json::elements(arguments.values)) {
            let first = tensors.len();
            self.collect_tensors(value, shapes.next().unwrap_or_default(), 0, &mut tensors);

            let type_name = json::text(types.next().unwrap_or_default());
            let mut dtypes = tensor_dtypes(&type_name);
            for tensor in &mut tensors[first..] {
                tensor.argument = argument;
                tensor.dtype = dtypes.next().flatten();
            }
        }
        tensors.retain(|tensor| tensor.storage != 0);
        tensors
    }

    /// Adds the tensor that a value is, or the tensors in it if it is a list. `shape` is nested as `value` is.
    fn collect_tensors(&mut self, value: &[u8], shape: &[u8], depth: u32, tensors: &mut Vec<TracedTensor>) {
        if let Some(tensor) = self.parse_tensor(value, shape) {
            tensors.push(tensor);
        } else if depth < MAX_LIST_DEPTH {
            let mut shapes = json::elements(shape);
            for element in json::elements(value) {
                self.collect_tensors(element, shapes.next().unwrap_or_default(), depth + 1, tensors);
            }
        }
    }

    /// Parses `[id, storage, offset, element count, element size, "device"]`, and returns `None` for any other value.
    fn parse_tensor(&mut self, value: &[u8], shape: &[u8]) -> Option<TracedTensor> {
        // Only the quotes around the device tell a tensor from a list of six integers.
        let ends_with_string = value.trim_ascii_end().strip_suffix(b"]")?.trim_ascii_end().ends_with(b"\"");
        if !ends_with_string {
            return None;
        }
        let mut elements = json::elements(value);
        let id = json::integer(elements.next()?)? as u64;
        let storage = json::integer(elements.next()?)? as u64;
        let offset = json::integer(elements.next()?)? as u64;
        let element_count = json::integer(elements.next()?)? as u64;
        let element_bytes = json::integer(elements.next()?)? as u64;
        let device = elements.next()?;
        if elements.next().is_some() {
            return None;
        }
        Some(TracedTensor {
            id,
            storage,
            bytes: element_count.saturating_mul(element_bytes),
            end_offset: offset.saturating_add(element_count).saturating_mul(element_bytes),
            device: self.strings.intern(&json::text(device)),
            dtype: None,
            shape: Shape::new(json::elements(shape).filter_map(json::integer)),
            argument: 0,
        })
    }
}

/// `tensors` are those among the arguments, in order.
fn call_arguments(raw: &RawArguments, mut tensors: &[TracedTensor]) -> Vec<Argument> {
    let mut arguments = Vec::new();
    for (position, value) in (0..).zip(json::elements(raw.values)) {
        let (own, later) = tensors.split_at(tensors.partition_point(|tensor| tensor.argument == position));
        tensors = later;
        let to_tensor = |tensor: &TracedTensor| Tensor::new(tensor.dtype, tensor.shape.clone());
        let is_nested = json::elements(value).next().is_some_and(|first| first.starts_with(b"["));
        arguments.push(match own {
            [] => integers(value).map_or(Argument::Other, Argument::Integers),
            [tensor] if !is_nested => Argument::Tensor(to_tensor(tensor)),
            _ => Argument::Tensors(own.iter().map(to_tensor).collect()),
        });
    }
    arguments
}

/// Reads a whole number, a boolean, or a list of those.
fn integers(value: &[u8]) -> Option<Vec<i64>> {
    let read = |value: &[u8]| match value {
        b"true" => Some(1),
        b"false" => Some(0),
        _ => json::integer(value),
    };
    if value.starts_with(b"[") { json::elements(value).map(read).collect() } else { Some(vec![read(value)?]) }
}

/// The element type of each tensor that a type names, as in "GenericList[Tensor(float),Tensor(long)]".
fn tensor_dtypes(type_name: &str) -> impl Iterator<Item = Option<DataType>> {
    type_name.split("Tensor(").skip(1).map(|rest| DataType::named(rest.split(')').next()?))
}

/// A node as slices of the file. Each field is a value as it is written, or empty if absent.
#[derive(Default)]
struct RawTracedNode<'a> {
    id: &'a [u8],
    parent: &'a [u8],
    name: &'a [u8],
    record_function_id: &'a [u8],
    op_schema: &'a [u8],
    inputs: RawArguments<'a>,
    outputs: RawArguments<'a>,
}

/// Three arrays, each with one element for each argument.
#[derive(Default)]
struct RawArguments<'a> {
    values: &'a [u8],
    shapes: &'a [u8],
    types: &'a [u8],
}

impl<'a> RawTracedNode<'a> {
    fn read_field(&mut self, key: &[u8], json: &mut Scanner<'a>) -> ScanResult<()> {
        match key {
            b"id" => self.id = json.value()?,
            b"parent" | b"ctrl_deps" => self.parent = json.value()?,
            b"name" => self.name = json.value()?,
            b"rf_id" => self.record_function_id = json.value()?,
            b"op_schema" => self.op_schema = json.value()?,
            b"inputs" => self.inputs.read(json)?,
            b"input_shapes" => self.inputs.shapes = json.value()?,
            b"input_types" => self.inputs.types = json.value()?,
            b"outputs" => self.outputs.read(json)?,
            b"output_shapes" => self.outputs.shapes = json.value()?,
            b"output_types" => self.outputs.types = json.value()?,
            b"attrs" => {
                for attribute in json::elements(json.value()?) {
                    self.read_attribute(attribute);
                }
            }
            _ => {
                json.value()?;
            }
        }
        Ok(())
    }

    /// Chakra's schema keeps some fields in a list of objects such as `{"name": "rf_id", "value": 7}`.
    fn read_attribute(&mut self, object: &'a [u8]) {
        let mut name: &[u8] = b"";
        let mut value: &[u8] = b"";
        // An error is ignored, since a malformed attribute only stays without a name or a value.
        let _ = Scanner::new(object).fields(|key, json| {
            let field = json.value()?;
            match key {
                b"name" => name = field,
                b"value" => value = field,
                _ => {}
            }
            Ok(())
        });
        match name {
            b"rf_id" => self.record_function_id = value,
            b"op_schema" => self.op_schema = value,
            _ => {}
        }
    }
}

impl<'a> RawArguments<'a> {
    /// Chakra's schema has an object with all three arrays here, and the flat schema has only the values.
    fn read(&mut self, json: &mut Scanner<'a>) -> ScanResult<()> {
        if json.peek()? != b'{' {
            self.values = json.value()?;
            return Ok(());
        }
        json.fields(|key, json| {
            let array = json.value()?;
            match key {
                b"values" => self.values = array,
                b"shapes" => self.shapes = array,
                b"types" => self.types = array,
                _ => {}
            }
            Ok(())
        })
    }
}
