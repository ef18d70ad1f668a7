//! Corrects the roles that blocks were given one at a time, by comparing the blocks with one another.

use super::origins::Origins;
use super::passes::BackwardPass;
use super::results::Clue;
use crate::frameworks::Phase;
use crate::recording::{Allocation, MemoryEvent, MemoryHistory, Role};
use hashbrown::{HashMap, HashSet};

/// A parameter has at most this many blocks of its size: itself, and the three moments of AMSGrad.
const MOST_BLOCKS_PER_PARAMETER: u64 = 4;

/// How many blocks of one size there are.
#[derive(Default)]
struct SizeCounts {
    gradients: u64,
    parameters: u64,
    /// Those that [`may_be_model_state`].
    candidates: u64,
}

impl SizeCounts {
    /// Whether each gradient has the same few candidates, as it has with an optimizer's moments.
    fn has_candidates_per_gradient(&self) -> bool {
        self.candidates.is_multiple_of(self.gradients) && self.candidates <= MOST_BLOCKS_PER_PARAMETER * self.gradients
    }
}

/// Finds parameters and optimizer state among the blocks that have no role. Each parameter has a gradient of its size,
/// and so has each of the optimizer's moments.
pub(super) fn match_gradient_sizes(
    memory: &MemoryHistory,
    origins: &Origins,
    passes: &[BackwardPass],
    has_optimizer: bool,
    clues: &mut [Clue],
) {
    let Some(longest_pass) = passes.iter().rev().max_by_key(|pass| pass.end.index() - pass.start.index()) else {
        return;
    };
    let first_pass = passes[0];
    let blocks = &memory.allocations;

    let mut by_size: HashMap<u64, SizeCounts> = HashMap::new();
    for ((id, block), clue) in blocks.iter().zip(clues.iter()) {
        if clue.role() == Role::Gradients && block.is_live_after(Some(longest_pass.end)) {
            by_size.entry(block.requested).or_default().gradients += 1;
        } else if clue.role() == Role::Parameters {
            by_size.entry(block.requested).or_default().parameters += 1;
        } else if may_be_model_state(block, origins.phase(id), *clue, first_pass) {
            by_size.entry(block.requested).or_default().candidates += 1;
        }
    }

    let has_optimizer_state =
        clues.iter().any(|clue| matches!(clue, Clue::KeptByOptimizer | Clue::ReplacedByOptimizer));
    let is_state_missing = has_optimizer && !has_optimizer_state;
    for ((id, block), clue) in blocks.iter().zip(clues) {
        if !may_be_model_state(block, origins.phase(id), *clue, first_pass) {
            continue;
        }
        // If the block's maker is known, it was not the optimizer.
        let may_be_optimizers = block.born.is_none() && block.stack.is_none();
        let counts = by_size.entry(block.requested).or_default();
        if counts.parameters < counts.gradients {
            counts.parameters += 1;
            *clue = Clue::SizeOfGradient;
        } else if is_state_missing && may_be_optimizers && counts.has_candidates_per_gradient() {
            *clue = Clue::FurtherOfGradientSize;
        }
    }
}

/// Whether a block has no role yet, was there before the first backward pass, is never freed, and is no forward pass's.
fn may_be_model_state(block: &Allocation, phase: Phase, clue: Clue, first_pass: BackwardPass) -> bool {
    // Asking the clue first spares most blocks from being read.
    if !matches!(clue, Clue::Older | Clue::Unexplained) {
        return false;
    }
    block.born < Some(first_pass.start) && block.died.is_none() && phase != Phase::Forward
}

/// With `p.data = p.data - step`, the optimizer allocates a block and then frees a parameter of the same size. The new
/// block is the parameter from then on.
pub(super) fn follow_replaced_parameters(memory: &MemoryHistory, origins: &Origins, clues: &mut [Clue]) {
    // The latest allocation, if the optimizer made it.
    let mut replacement = None;
    for event in memory.events.rows() {
        match *event {
            MemoryEvent::Allocate(id) => {
                replacement = if origins.phase(id) == Phase::Optimizer { Some(id) } else { None };
            }
            MemoryEvent::Free(freed) => {
                if let Some(new) = replacement
                    && clues[freed.index()].role() == Role::Parameters
                    && memory.allocations[new].requested == memory.allocations[freed].requested
                {
                    clues[new.index()] = Clue::ReplacesParameter;
                    replacement = None;
                }
            }
            _ => {}
        }
    }
}

/// What a cache's or a collective's code allocates has that role, unless it ends up as a gradient.
pub(super) fn mark_buffers(memory: &MemoryHistory, origins: &Origins, clues: &mut [Clue]) {
    for ((id, _), clue) in memory.allocations.iter().zip(clues) {
        let Some(role) = origins[id].buffer_role else { continue };
        // In training, a model's keys and values pass through a cache on their way to the backward pass.
        let is_trained_on = role == Role::KvCache && *clue == Clue::KeptUntilBackward;
        if clue.role() != Role::Gradients && !is_trained_on {
            *clue = Clue::MadeAsBuffer(role);
        }
    }
}

/// Gives precedence to the labels that the recorder took from the program itself.
pub(super) fn apply_labels(memory: &MemoryHistory, origins: &Origins, clues: &mut [Clue]) {
    let mut labelled_roles: HashSet<Role> = memory.allocations.rows().iter().filter_map(|block| block.label).collect();
    if labelled_roles.is_empty() {
        return;
    }
    labelled_roles.remove(&Role::Temporaries);
    for ((id, block), clue) in memory.allocations.iter().zip(clues) {
        match block.label {
            None => {}
            // Autograd saves weights too, and those that are gathered from other ranks.
            Some(Role::Activations)
                if matches!(clue.role(), Role::Communication) || is_lasting_weight(block, *clue) => {}
            Some(Role::Unknown) => {
                let may_have_been_missed =
                    origins[id].buffer_role.is_some() || was_replaced_between_labels(block, *clue);
                if clue.role() != Role::Unknown && labelled_roles.contains(&clue.role()) && !may_have_been_missed {
                    // The recorder listed this role's blocks while this block was live, and it was not among them.
                    *clue = clue_from_lifetime(block);
                }
            }
            // The only temporaries that the recorder knows as such.
            Some(Role::Temporaries) => *clue = Clue::Workspace,
            Some(role) => *clue = Clue::Labelled(role),
        }
    }
}

fn is_lasting_weight(block: &Allocation, clue: Clue) -> bool {
    clue.role() == Role::Parameters && block.died.is_none()
}

/// The program's objects are not searched after every step, and a model may be moved before the first search.
fn was_replaced_between_labels(block: &Allocation, clue: Clue) -> bool {
    block.died.is_some() && matches!(clue, Clue::ReplacesParameter | Clue::KeptByOptimizer | Clue::BuiltWithModel)
}

fn clue_from_lifetime(block: &Allocation) -> Clue {
    if block.born.is_none() {
        Clue::Older
    } else if block.died.is_none() {
        Clue::Unexplained
    } else {
        Clue::ShortLived
    }
}
