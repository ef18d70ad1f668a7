//! The remedies that need another library or a change inside the model, and so are only worked out from a recording.

use super::{Change, Measurement, RoleBytes, Variant};
use crate::Basis;
use crate::analysis::Groups;
use crate::analysis::origins::DeviceAnalysis;
use crate::recording::{AllocationId, EventIndex, MemoryEvent, Role};
use crate::report::Bytes;
use crate::tensor::DataType;

/// bitsandbytes leaves the state of a smaller tensor as it is.
const LEAST_QUANTIZED_ELEMENTS: u64 = 4096;

/// A chunked loss holds one part in this many of the logits at a time.
const LOSS_CHUNKS: u64 = 8;

/// A remedy that lowers the peak by less than one part in this many is not offered.
const LEAST_SAVING_PARTS: u64 = 20;

pub(super) fn variants(device: DeviceAnalysis, measured: &Measurement) -> Vec<Variant> {
    let mut variants =
        Vec::from_iter(estimate(device, measured, Change::EightBitOptimizer, |id| quantized_bytes(device, id)));
    if let Some(classes) = measured.facts.loss_classes {
        variants.extend(estimate(device, measured, Change::ChunkedLoss, |id| chunked_bytes(device, id, classes)));
    }
    variants
}

/// A block's size if each element of the optimizer's state took one byte.
fn quantized_bytes(device: DeviceAnalysis, id: AllocationId) -> u64 {
    let block = &device.memory.allocations[id];
    if device.clue(id).role() != Role::OptimizerState {
        return block.requested;
    }
    let dtype = block.annotation.and_then(|tensor| device.recording.annotations[tensor].dtype);
    let bits = dtype.unwrap_or(DataType::FLOAT32).bits().unwrap_or(u8::BITS);
    let elements = block.requested / u64::from(bits.div_ceil(u8::BITS));
    if elements < LEAST_QUANTIZED_ELEMENTS { block.requested } else { elements }
}

/// A block's size if the logits, and all that has their shape, were made a chunk at a time.
fn chunked_bytes(device: DeviceAnalysis, id: AllocationId, classes: u64) -> u64 {
    let block = &device.memory.allocations[id];
    let shape = block.annotation.and_then(|tensor| device.recording.annotations[tensor].shape.as_ref());
    let has_logits_shape =
        shape.is_some_and(|shape| shape.dims().len() > 1 && shape.dims().last() == Some(Some(classes)));
    let is_of_pass = matches!(device.clue(id).role(), Role::Activations | Role::Temporaries | Role::Unknown);
    if has_logits_shape && is_of_pass { block.requested / LOSS_CHUNKS } else { block.requested }
}

/// Goes through the history with each block at its new size. The fragmentation is taken to stay in proportion.
fn estimate(
    device: DeviceAnalysis,
    measured: &Measurement,
    change: Change,
    new_bytes: impl Fn(AllocationId) -> u64,
) -> Option<Variant> {
    let mut live_bytes: u64 = device.live_after(None).map(&new_bytes).sum();
    let mut peak_bytes = live_bytes;
    let mut peak_moment = None;
    for (index, event) in device.memory.events.rows().iter().enumerate() {
        match *event {
            MemoryEvent::Allocate(id) => live_bytes += new_bytes(id),
            MemoryEvent::Free(id) => live_bytes = live_bytes.saturating_sub(new_bytes(id)),
            _ => {}
        }
        if live_bytes > peak_bytes {
            peak_bytes = live_bytes;
            peak_moment = Some(EventIndex::from_index(index));
        }
    }
    let measured_bytes = measured.peak.requested_bytes?;
    if peak_bytes >= measured_bytes - measured_bytes / LEAST_SAVING_PARTS {
        return None;
    }

    let mut by_role = Groups::<Role, u64>::default();
    for id in device.live_after(peak_moment) {
        *by_role.entry(device.clue(id).role()) += new_bytes(id);
    }
    Some(Variant {
        change,
        basis: Basis::Estimated,
        peak: Bytes { requested_bytes: Some(peak_bytes), allocated_bytes: None, reserved_bytes: None },
        needed_bytes: (measured.needed_bytes as f64 * peak_bytes as f64 / measured_bytes as f64) as u64,
        roles: by_role
            .largest_first(|bytes| *bytes)
            .into_iter()
            .map(|(role, bytes)| RoleBytes { role, bytes })
            .collect(),
    })
}
