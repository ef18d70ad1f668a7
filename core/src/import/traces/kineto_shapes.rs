//! Reads the arguments that Kineto lists for an op or a collective, and makes a workload of them.

use super::raw_event::{RawArgs, RawEvent};
use crate::cost::work::{self, Argument, OpCall, Tensor};
use crate::import::json;
use crate::recording::{Category, Collective, Recording, Workload, WorkloadId};
use crate::strings::Symbol;
use crate::tensor::{DataType, Shape};
use hashbrown::HashMap;

/// A step repeats its calls, so each distinct text is parsed only once.
#[derive(Default)]
pub(super) struct KinetoShapes {
    by_text: HashMap<Box<[u8]>, WorkloadId>,
    text: Vec<u8>,
}

impl KinetoShapes {
    /// Returns `None` if the event lists no arguments.
    pub(super) fn workload(&mut self, event: &RawEvent, name: Symbol, recording: &mut Recording) -> Option<WorkloadId> {
        let args = &event.args;
        if !args.collective.is_empty() {
            let workload = collective(args, name, recording);
            return Some(recording.workloads.intern(workload));
        }
        if args.input_dims.is_empty() {
            return None;
        }
        self.text.clear();
        self.text.extend(name.index().to_le_bytes());
        for part in [args.input_dims, args.input_types, args.input_strides, args.input_values] {
            self.text.extend_from_slice(part);
        }
        Some(*self.by_text.entry_ref(self.text.as_slice()).or_insert_with(|| {
            let call = OpCall { op: &json::text(event.name), arguments: arguments(args) };
            let workload = work::workload(&call, &mut recording.strings);
            recording.workloads.intern(workload)
        }))
    }
}

fn arguments(args: &RawArgs) -> Vec<Argument> {
    let mut types = json::elements(args.input_types);
    let mut strides = json::elements(args.input_strides);
    let mut values = json::elements(args.input_values);
    let mut arguments = Vec::new();
    for dims in json::elements(args.input_dims) {
        let type_name = json::text(types.next().unwrap_or_default());
        let strides = strides.next().unwrap_or_default();
        let value = values.next().unwrap_or_default();
        let dtype = DataType::named(&type_name);
        arguments.push(if type_name == "TensorList" {
            // The profiler does not give the types of a list's tensors.
            Argument::Tensors(json::elements(dims).map(|dims| tensor(None, dims, b"")).collect())
        } else if json::elements(dims).next().is_some() || (dtype.is_some() && !is_old_scalar(&type_name)) {
            Argument::Tensor(tensor(dtype, dims, strides))
        } else {
            integers(&json::text(value)).map_or(Argument::Other, Argument::Integers)
        });
    }
    arguments
}

/// Old releases give a Python number's type in capitals, and a tensor's in lower case or with a namespace.
fn is_old_scalar(type_name: &str) -> bool {
    type_name.starts_with(|first: char| first.is_ascii_uppercase())
}

fn tensor(dtype: Option<DataType>, dims: &[u8], strides: &[u8]) -> Tensor {
    let shape = Shape::new(json::elements(dims).map(|dim| json::integer(dim).unwrap_or(-1)));
    let mut stored_elements = 1u64;
    let mut is_expanded = false;
    for (size, stride) in shape.dims().zip(json::elements(strides)) {
        if json::integer(stride) == Some(0) && size > Some(1) {
            is_expanded = true;
        } else {
            stored_elements = stored_elements.saturating_mul(size.unwrap_or(1));
        }
    }
    Tensor { stored_elements: if is_expanded { Some(stored_elements) } else { None }, ..Tensor::new(dtype, shape) }
}

/// Reads a value as Python prints it, such as `2`, `False` or `[1, 1]`.
fn integers(text: &str) -> Option<Vec<i64>> {
    let read = |word: &str| match word.trim() {
        "True" => Some(1),
        "False" => Some(0),
        number => number.parse().ok(),
    };
    text.trim_matches(['[', ']']).split(',').map(read).collect()
}

fn collective(args: &RawArgs, op: Symbol, recording: &mut Recording) -> Workload {
    let dtype = DataType::of_scalar_type(&json::text(args.message_type));
    let elements = json::integer(args.input_elements).max(json::integer(args.output_elements));
    let mut collective = Collective {
        name: recording.strings.intern(&json::text(args.collective)),
        bytes: None,
        ranks: json::integer(args.group_size).and_then(|ranks| u32::try_from(ranks).ok()),
        group: None,
    };
    if let (Some(elements @ 0..), Some(dtype)) = (elements, dtype) {
        collective.bytes = Some(Shape::new([elements]).least_bytes(dtype));
    }
    if !args.group_name.is_empty() {
        collective.group = Some(recording.strings.intern(&json::text(args.group_name)));
    }
    Workload { category: Some(Category::Communication), dtype, collective: Some(collective), ..Workload::of_op(op) }
}
