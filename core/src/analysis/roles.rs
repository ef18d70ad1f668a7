//! Works out what each block is for, from the phase of the step that made it and from how long it lived.

use super::contexts::Contexts;
use super::origins::{Origins, births};
use super::passes::BackwardPass;
use super::results::Clue;
use super::role_corrections;
use crate::Recording;
use crate::frameworks::{self, Phase, onnx};
use crate::graph::{NodeId, NodeRef};
use crate::recording::{Allocation, AllocationId, EventIndex, MemoryEvent, MemoryHistory};
use hashbrown::HashSet;

/// With no backward pass to go by, a block counts as long-lived if it outlives this many later allocations.
const LONG_LIFE_ALLOCATIONS: usize = 64;

/// For each allocation, what gives it its role.
pub(super) fn clues(
    recording: &Recording,
    contexts: &Contexts,
    memory: &MemoryHistory,
    origins: &Origins,
    passes: &[BackwardPass],
) -> Vec<Clue> {
    let mut allocations = Vec::new();
    let mut allocations_outside_optimizer = Vec::new();
    for birth in births(memory) {
        allocations.push(birth.event);
        if origins.phase(birth.id) != Phase::Optimizer {
            allocations_outside_optimizer.push(birth.event);
        }
    }
    let classifier = RoleClassifier {
        recording,
        memory,
        origins,
        passes,
        allocations,
        allocations_outside_optimizer,
        failures: memory.failures().map(|(event, _)| event).collect(),
        read_by_optimizer: nodes_read_in(Phase::Optimizer, recording, contexts),
        read_by_backward: nodes_read_in(Phase::Backward, recording, contexts),
    };
    let mut clues: Vec<Clue> = memory.allocations.iter().map(|(id, block)| classifier.clue(id, block)).collect();
    role_corrections::match_gradient_sizes(memory, origins, passes, contexts.has_optimizer(), &mut clues);
    role_corrections::follow_replaced_parameters(memory, origins, &mut clues);
    role_corrections::mark_buffers(memory, origins, &mut clues);
    role_corrections::apply_labels(memory, origins, &mut clues);
    clues
}

/// The nodes whose outputs are read by a node of this phase.
fn nodes_read_in(phase: Phase, recording: &Recording, contexts: &Contexts) -> HashSet<NodeId> {
    let mut sources = HashSet::new();
    let Some(graph) = recording.graph() else { return sources };
    for (id, node) in graph.iter() {
        if contexts.of_node(Some(id)).phase == phase {
            sources.extend(node.inputs.iter().map(|port| port.node));
        }
    }
    sources
}

/// Gives one block at a time its role, without regard to the roles of the others.
struct RoleClassifier<'a> {
    recording: &'a Recording,
    memory: &'a MemoryHistory,
    origins: &'a Origins,
    passes: &'a [BackwardPass],
    /// Each of these three lists of events is in order.
    allocations: Vec<EventIndex>,
    allocations_outside_optimizer: Vec<EventIndex>,
    failures: Vec<EventIndex>,
    read_by_optimizer: HashSet<NodeId>,
    read_by_backward: HashSet<NodeId>,
}

impl RoleClassifier<'_> {
    fn clue(&self, id: AllocationId, block: &Allocation) -> Clue {
        let origin = &self.origins[id];
        if block.is_aggregate {
            return Clue::OnlyTotal;
        }
        if self.is_declared_weight(block) {
            return Clue::Declared;
        }
        if origin.is_workspace {
            return Clue::Workspace;
        }
        match self.origins.phase(id) {
            Phase::Other if block.born.is_none() => self.older_clue(block),
            Phase::Other if !origin.is_known => Clue::NoStack,
            Phase::Setup => self.setup_clue(block),
            Phase::Optimizer => self.optimizer_clue(block),
            Phase::Backward => self.backward_clue(block, origin.is_known),
            phase @ (Phase::Forward | Phase::Other) => match self.current_or_next_pass(block) {
                Some(pass) => self.training_clue(block, phase, pass),
                None => self.inference_clue(block, phase),
            },
        }
    }

    /// An older block that is freed between two of the optimizer's allocations is state that the optimizer replaced.
    fn older_clue(&self, block: &Allocation) -> Clue {
        let next = self.allocations.partition_point(|event| Some(*event) <= block.died);
        if next == 0 || next == self.allocations.len() {
            return Clue::Older;
        }
        let is_optimizers = |event: EventIndex| self.allocations_outside_optimizer.binary_search(&event).is_err();
        if is_optimizers(self.allocations[next - 1]) && is_optimizers(self.allocations[next]) {
            Clue::ReplacedByOptimizer
        } else {
            Clue::Older
        }
    }

    fn setup_clue(&self, block: &Allocation) -> Clue {
        let is_kept = match self.current_or_next_pass(block) {
            Some(pass) => outlives(block, Some(pass.start)),
            None => self.is_long_lived(block),
        };
        if is_kept { Clue::BuiltWithModel } else { Clue::ShortLived }
    }

    /// The optimizer's state is what is still live once other code has begun to allocate again.
    fn optimizer_clue(&self, block: &Allocation) -> Clue {
        let second_outside_optimizer = nth_after(&self.allocations_outside_optimizer, block.born, 1);
        if outlives(block, second_outside_optimizer) { Clue::KeptByOptimizer } else { Clue::ShortLived }
    }

    fn backward_clue(&self, block: &Allocation, is_origin_known: bool) -> Clue {
        if self.is_read_by_optimizer(block) {
            return Clue::FeedsOptimizer;
        }
        let pass = self.current_or_next_pass(block);
        if !outlives(block, pass.map(|pass| pass.end)) {
            return Clue::ShortLived;
        }
        // A pass that ran out of memory has not yet freed its temporaries, so they look like gradients.
        if block.born.is_some() && pass.is_some_and(|pass| self.ran_out_during(pass)) {
            return Clue::UnfinishedBackward;
        }
        if is_origin_known { Clue::OutlivesBackward } else { Clue::OutlivesBackwardWithoutStack }
    }

    /// For a block of the forward pass, or of no known phase, that comes before the end of the backward pass `pass`.
    fn training_clue(&self, block: &Allocation, phase: Phase, pass: BackwardPass) -> Clue {
        if !outlives(block, Some(pass.start)) {
            return Clue::ShortLived;
        }
        // A graph's executor mixes the passes, so an activation may be made after the backward pass has begun.
        let is_made_during_pass = block.born > Some(pass.start);
        if is_made_during_pass && !self.is_long_lived(block) && !self.is_read_by_backward(block) {
            return Clue::ShortLived;
        }
        let is_freed_by_pass = !outlives(block, Some(pass.end));
        if is_freed_by_pass || (phase == Phase::Forward && block.died.is_some()) {
            return Clue::KeptUntilBackward;
        }
        Clue::Unexplained
    }

    /// For a block of the forward pass, or of no known phase, that no backward pass follows.
    fn inference_clue(&self, block: &Allocation, phase: Phase) -> Clue {
        if !self.is_long_lived(block) {
            Clue::ShortLived
        } else if phase == Phase::Forward {
            Clue::KeptByForward
        } else if block.died.is_some() && block.node.is_some() {
            Clue::ShortLived
        } else {
            Clue::Unexplained
        }
    }

    /// The backward pass during which a block was made, or else the first one after that.
    fn current_or_next_pass(&self, block: &Allocation) -> Option<BackwardPass> {
        let position = self.passes.partition_point(|pass| Some(pass.end) < block.born);
        self.passes.get(position).copied()
    }

    fn node(&self, id: NodeId) -> Option<NodeRef<'_>> {
        Some(self.recording.graph()?.node(id))
    }

    /// Whether the graph itself says that the block is a variable or a weight.
    fn is_declared_weight(&self, block: &Allocation) -> bool {
        let Some(node) = block.node.and_then(|id| self.node(id)) else { return false };
        (frameworks::is_variable(node) && block.born.is_none()) || onnx::is_weight(node)
    }

    /// Whether the block is the only output of a node that the optimizer reads.
    fn is_read_by_optimizer(&self, block: &Allocation) -> bool {
        let Some(id) = block.node else { return false };
        self.read_by_optimizer.contains(&id)
            && self.node(id).is_some_and(|node| node.outputs.len() == 1)
            && self.outlives_its_op(block)
    }

    /// Whether the block is an output of a node that the backward pass reads.
    fn is_read_by_backward(&self, block: &Allocation) -> bool {
        block.node.is_some_and(|id| self.read_by_backward.contains(&id)) && self.outlives_its_op(block)
    }

    /// Tells an op's output from its scratch memory, which is freed before another node allocates.
    fn outlives_its_op(&self, block: &Allocation) -> bool {
        let Some(died) = block.died else { return true };
        for event in events_after(&self.allocations, block.born).iter().take(LONG_LIFE_ALLOCATIONS) {
            if let MemoryEvent::Allocate(later) = self.memory.events[*event]
                && self.memory.allocations[later].node != block.node
            {
                return died > *event;
            }
        }
        false
    }

    /// Whether a request failed after the pass began, and before anything was allocated after it.
    fn ran_out_during(&self, pass: BackwardPass) -> bool {
        let Some(failure) = nth_after(&self.failures, Some(pass.start), 0) else { return false };
        let next_allocation = nth_after(&self.allocations, Some(pass.end), 0);
        next_allocation.is_none_or(|allocation| failure < allocation)
    }

    /// Whether the block outlives many later allocations, or is still live when a request fails.
    fn is_long_lived(&self, block: &Allocation) -> bool {
        outlives(block, nth_after(&self.allocations, block.born, LONG_LIFE_ALLOCATIONS))
            || outlives(block, nth_after(&self.failures, block.born, 0))
    }
}

/// Whether a block is freed only after `event`. If there is no such event, whether it is never freed.
fn outlives(block: &Allocation, event: Option<EventIndex>) -> bool {
    match block.died {
        Some(died) => event.is_some_and(|event| died > event),
        None => true,
    }
}

/// Those of the ordered `events` that come after `moment`.
fn events_after(events: &[EventIndex], moment: Option<EventIndex>) -> &[EventIndex] {
    &events[events.partition_point(|event| Some(*event) <= moment)..]
}

/// One of the ordered `events` that come after `moment`. The first of them has `n` = 0.
fn nth_after(events: &[EventIndex], moment: Option<EventIndex>, n: usize) -> Option<EventIndex> {
    events_after(events, moment).get(n).copied()
}
