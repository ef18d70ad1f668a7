//! Names the op behind each allocation from its C++ frames, which is all that the backward pass has.

use crate::Recording;
use crate::recording::{AllocationId, StackId};
use hashbrown::HashMap;

pub(super) fn name_ops(recording: &mut Recording) {
    let mut ops = HashMap::new();
    for device in 0..recording.memory.len() {
        for id in (0..recording.memory[device].allocations.len()).map(AllocationId::from_index) {
            let Some(stack) = recording.memory[device].allocations[id].stack else { continue };
            let op =
                *ops.entry(stack).or_insert_with(|| op_of(recording, stack).map(|op| recording.strings.intern(&op)));
            recording.memory[device].allocations[id].op = op;
        }
    }
}

/// The autograd node, or else the op that Python called, not the helpers that it called in turn.
fn op_of(recording: &Recording, stack: StackId) -> Option<String> {
    let mut op = None;
    for frame in recording.stacks.frames(stack) {
        if recording.strings[frame.file].ends_with(".py") {
            break;
        }
        let function = &recording.strings[frame.function];
        let name_after = |prefix| function.strip_prefix(prefix)?.split([':', '(', '<']).next();
        if let Some(node) = name_after("torch::autograd::generated::").filter(|name| name.contains("Backward")) {
            return Some(node.split("_apply_functional").next().unwrap_or(node).to_owned());
        } else if name_after("torch::autograd::") == Some("AccumulateGrad") {
            return Some("AccumulateGrad".to_owned());
        }
        op = name_after("at::_ops::").or(op);
    }
    op.map(|name| format!("aten::{}", without_overload(name)))
}

/// `add_Tensor` is the op `add`, and `mul__Scalar` is `mul_`.
fn without_overload(name: &str) -> &str {
    let overload = name.match_indices('_').find(|(at, _)| name[at + 1..].starts_with(|c: char| c.is_ascii_uppercase()));
    overload.map_or(name, |(at, _)| &name[..at])
}
