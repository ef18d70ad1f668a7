//! One of Chrome's trace events, as slices of the file. Each field is a value as it is written, or empty if absent.

use crate::import::json::{self, ScanError, ScanResult, Scanner};

/// The phases of events, which are Chrome's name for their types.
pub(super) const COMPLETE: &[u8] = b"X";
pub(super) const BEGIN: &[u8] = b"B";
pub(super) const END: &[u8] = b"E";
pub(super) const ASYNC_BEGIN: &[u8] = b"b";
pub(super) const DEPRECATED_ASYNC_BEGIN: &[u8] = b"S";
pub(super) const METADATA: &[u8] = b"M";
pub(super) const INSTANT: &[u8] = b"i";
pub(super) const DEPRECATED_INSTANT: &[u8] = b"I";

#[derive(Default)]
pub(super) struct RawEvent<'a> {
    pub(super) phase: &'a [u8],
    pub(super) category: &'a [u8],
    pub(super) name: &'a [u8],
    pub(super) process: &'a [u8],
    pub(super) thread: &'a [u8],
    pub(super) time_us: &'a [u8],
    pub(super) duration_us: &'a [u8],
    pub(super) args: RawArgs<'a>,
}

#[derive(Default)]
pub(super) struct RawArgs<'a> {
    /// A thread's or a process's name, in a metadata event.
    pub(super) name: &'a [u8],

    // Kineto's spans.
    pub(super) external_id: &'a [u8],
    /// An op's record function id, or the correlation id of a launch or a kernel.
    pub(super) own_id: &'a [u8],
    pub(super) sequence_number: &'a [u8],
    pub(super) forward_thread: &'a [u8],
    pub(super) call_stack: &'a [u8],
    /// The ordinal of the GPU that ran a kernel or a copy.
    pub(super) gpu: &'a [u8],

    // The arguments of Kineto's ops, each a list with one entry for an argument.
    pub(super) input_dims: &'a [u8],
    pub(super) input_types: &'a [u8],
    pub(super) input_strides: &'a [u8],
    pub(super) input_values: &'a [u8],

    // Kineto's collectives.
    pub(super) collective: &'a [u8],
    pub(super) message_type: &'a [u8],
    pub(super) input_elements: &'a [u8],
    pub(super) output_elements: &'a [u8],
    pub(super) group_size: &'a [u8],
    pub(super) group_name: &'a [u8],

    // Kineto's memory events.
    pub(super) bytes: &'a [u8],
    pub(super) address: &'a [u8],
    pub(super) device_type: &'a [u8],
    pub(super) device_index: &'a [u8],
    pub(super) event_index: &'a [u8],

    // An allocator's totals, from Kineto or ONNX Runtime.
    pub(super) total_bytes: &'a [u8],
    pub(super) peak_bytes: &'a [u8],
    pub(super) reserved_bytes: &'a [u8],

    // ONNX Runtime's nodes.
    pub(super) op: &'a [u8],
    pub(super) provider: &'a [u8],
    pub(super) node_inputs: &'a [u8],
    pub(super) outputs: &'a [u8],
}

impl<'a> RawEvent<'a> {
    /// Fills in the fields from the next object.
    #[inline(always)]
    pub(super) fn read(&mut self, json: &mut Scanner<'a>) -> ScanResult<()> {
        if json.peek()? != b'{' {
            return Err(ScanError::Unexpected);
        }
        // A copy of the scanner can stay in registers.
        let mut copy = json.clone();
        let result = copy.fields(|key, json| self.read_field(key, json));
        *json = copy;
        result
    }

    #[inline(always)]
    fn read_field(&mut self, key: &[u8], json: &mut Scanner<'a>) -> ScanResult<()> {
        if key == b"args" {
            return json.fields(|key, json| self.args.read_field(key, json));
        }
        let value = json.value()?;
        match key {
            b"ph" => self.phase = value,
            b"cat" => self.category = value,
            b"name" => self.name = value,
            b"pid" => self.process = value,
            b"tid" => self.thread = value,
            b"ts" => self.time_us = value,
            b"dur" => self.duration_us = value,
            _ => {}
        }
        Ok(())
    }
}

impl<'a> RawArgs<'a> {
    #[inline(always)]
    fn read_field(&mut self, key: &[u8], json: &mut Scanner<'a>) -> ScanResult<()> {
        let value = json.value()?;
        match key {
            b"name" => self.name = value,
            b"External id" | b"external id" => self.external_id = value,
            b"Record function id" | b"correlation" => self.own_id = value,
            b"Sequence number" => self.sequence_number = value,
            b"Fwd thread id" => self.forward_thread = value,
            b"Call stack" => self.call_stack = value,
            b"device" => self.gpu = value,
            b"Input Dims" | b"Input dims" => self.input_dims = value,
            b"Input type" => self.input_types = value,
            b"Input Strides" => self.input_strides = value,
            b"Concrete Inputs" => self.input_values = value,
            b"Collective name" => self.collective = value,
            b"dtype" => self.message_type = value,
            b"In msg nelems" => self.input_elements = value,
            b"Out msg nelems" => self.output_elements = value,
            b"Group size" => self.group_size = value,
            b"Process Group Name" => self.group_name = value,
            b"Bytes" => self.bytes = value,
            b"Addr" => self.address = value,
            b"Device Type" => self.device_type = value,
            b"Device Id" => self.device_index = value,
            b"Ev Idx" => self.event_index = value,
            b"Total Allocated" | b"mem_bytes_in_use" => self.total_bytes = value,
            b"mem_in_use_peak" => self.peak_bytes = value,
            b"Total Reserved" | b"mem_arena_held" => self.reserved_bytes = value,
            b"op_name" => self.op = value,
            b"provider" => self.provider = value,
            b"input_type_shape" => self.node_inputs = value,
            b"output_type_shape" => self.outputs = value,
            _ => {}
        }
        Ok(())
    }
}

/// An integer, with 0 for a value that is absent or no integer.
#[inline]
pub(super) fn integer_or_zero(value: &[u8]) -> i64 {
    json::integer(value).unwrap_or(0)
}
