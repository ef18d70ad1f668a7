//! Finds the source lines and ops whose memory grows from step to step, and is still growing at the end.

use super::Groups;
use super::holders::holders;
use super::kv_caches::{self, Growth};
use super::leak_trends::{self, BlockLife};
use super::origins::{DeviceAnalysis, Owner, births};
use super::results::{Leak, LeakKind, StepSource};
use super::steps::{self, LEAST_STEPS, StepEnds};
use crate::Basis;
use crate::alloc::bfc;
use crate::recording::levels::events_until;
use crate::recording::{Allocation, AllocationId, EventIndex, Keeper, MemoryHistory, Role, Symbol};
use hashbrown::HashMap;
use std::cmp::Reverse;

/// Real steps keep no more than one part in this many of what they allocate.
const KEPT_BYTES_PARTS: u64 = 5;

/// The leaks, the fastest growing first, with the steps in which they were looked for.
pub(crate) struct LeaksFound {
    pub(crate) leaks: Vec<Leak>,
    pub(crate) steps: StepEnds,
}

/// Every leak, in the steps or in a loop that follows them.
pub(crate) fn leaks(device: DeviceAnalysis, mut steps: StepEnds) -> LeaksFound {
    let mut leaks = leaks_in(device, &steps);
    if let Some(later_steps) = steps::after_training(device) {
        let later_leaks = leaks_in(device, &later_steps);
        if leaks.is_empty() && !later_leaks.is_empty() && later_steps.source != steps.source {
            steps = later_steps;
        }
        for later in later_leaks {
            if !leaks.iter().any(|leak| leak.site == later.site && (leak.site.is_some() || leak.op == later.op)) {
                leaks.push(later);
            }
        }
    }
    leaks.sort_by_key(|leak| Reverse(leak.bytes_per_step));
    LeaksFound { leaks, steps }
}

fn leaks_in(device: DeviceAnalysis, steps: &StepEnds) -> Vec<Leak> {
    if steps.events.len() < LEAST_STEPS {
        return Vec::new();
    }
    let horizon = horizon(device.memory, steps);
    let step_count = steps.events.partition_point(|end| *end as u64 <= events_until(horizon));
    if step_count < LEAST_STEPS {
        return Vec::new();
    }
    let step_ends = &steps.events[..step_count];
    let mut search = LeakSearch {
        device,
        step_ends,
        horizon,
        basis: if steps.source == StepSource::Marks { Basis::Measured } else { Basis::Estimated },
        steps_may_be_layers: steps.source == StepSource::Repetition && steps_keep_much(device.memory, step_ends),
        older_frees_by_size: HashMap::new(),
    };

    let suspects = search.group_blocks();
    let mut growths: Vec<Growth> =
        suspects.rows.iter().filter_map(|(suspect, lives)| search.growth_of(suspect.owner, lives)).collect();
    if device.recording.is_sampled() {
        drop_rounding(device, &mut growths);
    }
    let is_training = device.attribution.passes.last().is_some_and(|pass| pass.start.index() >= step_ends[0]);
    kv_caches::without_caches(device, growths, is_training)
}

/// Samples have one block without a source line, for whatever the allocator has given out beyond the listed arrays.
/// It holds the rounding of the arrays that leak, so it is a leak of its own only if it outgrows that.
fn drop_rounding(device: DeviceAnalysis, growths: &mut Vec<Growth>) {
    let mut most_rounding_bytes = 0;
    for growth in growths.iter().filter(|growth| growth.leak.site.is_some()) {
        for id in &growth.blocks {
            let requested = device.memory.allocations[*id].requested;
            most_rounding_bytes += bfc::largest_chunk_for(requested) - requested;
        }
    }
    growths.retain(|Growth { leak, .. }| {
        let is_remainder = leak.site.is_none() && leak.op.is_none() && leak.kind == LeakKind::Swells;
        !is_remainder || leak.bytes_per_step.saturating_mul(leak.steps) > most_rounding_bytes
    });
}

/// The last event that counts. After a failure that it does not survive, a program unwinds and frees what it leaked.
fn horizon(memory: &MemoryHistory, steps: &StepEnds) -> Option<EventIndex> {
    if let Some((failure, _)) = memory.failures().last() {
        let later_steps = steps.events.iter().filter(|end| **end > failure.index()).count();
        if later_steps < LEAST_STEPS {
            return Some(failure);
        }
    }
    if !is_model_freed(memory) {
        return memory.last_event();
    }
    // The program has returned from its main function, which frees the leaked blocks along with the model.
    let last_allocation = births(memory).last().map(|birth| birth.event);
    let last_step_end = steps.events.last().and_then(|end| end.checked_sub(1)).map(EventIndex::from_index);
    last_allocation.max(last_step_end)
}

/// Whether the program's own objects named parameters, and none of them is left at the end.
fn is_model_freed(memory: &MemoryHistory) -> bool {
    let mut parameters =
        memory.allocations.rows().iter().filter(|block| block.label == Some(Role::Parameters)).peekable();
    parameters.peek().is_some() && parameters.all(|block| block.died.is_some())
}

/// Whether much of what the steps allocate is still live when the last of them ends.
fn steps_keep_much(memory: &MemoryHistory, step_ends: &[usize]) -> bool {
    let events = step_ends[0]..step_ends[step_ends.len() - 1];
    let mut allocated_bytes = 0;
    let mut kept_bytes = 0;
    for block in memory.allocations.rows() {
        if block.born.is_some_and(|born| events.contains(&born.index())) {
            allocated_bytes += block.requested;
            if block.died.is_none_or(|died| died.index() >= events.end) {
                kept_bytes += block.requested;
            }
        }
    }
    kept_bytes > allocated_bytes / KEPT_BYTES_PARTS
}

/// A place in the program that may leak.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LeakSuspect {
    owner: Owner,
    /// Set only where there is no source line, since one op is used all over a program.
    module: Option<Symbol>,
}

struct LeakSearch<'a> {
    device: DeviceAnalysis<'a>,
    /// How many events have happened by the end of each step up to the horizon.
    step_ends: &'a [usize],
    horizon: Option<EventIndex>,
    basis: Basis,
    /// Without stacks, one forward pass through equal layers looks like steps that keep much of what they allocate.
    steps_may_be_layers: bool,
    /// For each size, how many blocks that are older than the recording and have no stack are freed during the steps.
    older_frees_by_size: HashMap<u64, usize>,
}

impl LeakSearch<'_> {
    fn step_count(&self) -> usize {
        self.step_ends.len()
    }

    fn step_of(&self, event: EventIndex) -> usize {
        self.step_ends.partition_point(|end| *end <= event.index())
    }

    /// The same, but without a search if the event is in the step that is guessed.
    fn step_of_guessing(&self, event: EventIndex, guess: usize) -> usize {
        let has_begun = guess == 0 || self.step_ends[guess - 1] <= event.index();
        let has_ended = self.step_ends.get(guess).is_some_and(|end| *end <= event.index());
        if has_begun && !has_ended { guess } else { self.step_of(event) }
    }

    fn block(&self, id: AllocationId) -> &Allocation {
        &self.device.memory.allocations[id]
    }

    /// Groups the blocks that outlive a step by who made them, and fills in `older_frees_by_size`.
    fn group_blocks(&mut self) -> Groups<LeakSuspect, Vec<BlockLife>> {
        let device = self.device;
        let mut suspects = Groups::<LeakSuspect, Vec<BlockLife>>::default();
        let mut born_in_step = 0;
        for (id, block) in device.memory.allocations.iter() {
            if block.is_aggregate {
                continue;
            }
            // Most blocks are made in the same step as the block before them, and are freed in it too.
            born_in_step = block.born.map_or(0, |event| self.step_of_guessing(event, born_in_step));
            let freed_in_step =
                block.died.map_or(self.step_count(), |event| self.step_of_guessing(event, born_in_step));
            if block.born.is_none() && block.stack.is_none() {
                if (1..self.step_count()).contains(&freed_in_step) {
                    *self.older_frees_by_size.entry(block.requested).or_default() += 1;
                }
            } else if born_in_step < freed_in_step {
                let origin = device.origin(id);
                let module = if origin.site.is_none() { origin.module } else { None };
                let life = BlockLife { id, steps: born_in_step..freed_in_step };
                suspects.entry(LeakSuspect { owner: device.owner(id), module }).push(life);
            }
        }
        suspects
    }

    /// How one suspect's blocks keep growing, if they do.
    fn growth_of(&self, owner: Owner, lives: &[BlockLife]) -> Option<Growth> {
        if self.steps_may_be_layers && !matches!(owner, Owner::Site(_)) {
            return None;
        }
        let trend = leak_trends::find(self.device.memory, lives, self.step_count())?;

        let after_last_step = lives.iter().filter(|life| life.steps.end == self.step_count()).map(|life| life.id);
        let kept: Vec<AllocationId> =
            after_last_step.clone().filter(|id| self.block(*id).is_live_after(self.horizon)).collect();
        // A program that frees over a third of the pile after its last step has collected the blocks on purpose.
        let is_released = trend.kind == LeakKind::PilesUp && kept.len() * 3 < after_last_step.count() * 2;
        if is_released || self.replaces_older_blocks(&kept) {
            return None;
        }

        let mut leaked = match trend.kind {
            LeakKind::PilesUp => kept,
            LeakKind::Swells => self.born_in_last_step(lives),
        };
        if leaked.is_empty() {
            leaked.push(lives.last()?.id);
        }
        let holder = holders(self.device, &leaked, 1).pop()?;
        let leak = Leak {
            site: holder.site,
            function: holder.function,
            op: holder.op,
            module: self.device.module(leaked[0]).map(str::to_owned),
            kind: trend.kind,
            bytes_per_step: trend.bytes_per_step,
            held_bytes: holder.bytes,
            basis: self.basis,
            steps: self.step_count() as u64,
            keeper: self.keeper_of(&leaked),
        };
        Some(Growth { leak, blocks: leaked })
    }

    /// The keeper of the most bytes, since one line may have blocks that are kept in different ways.
    fn keeper_of(&self, leaked: &[AllocationId]) -> Option<Keeper> {
        let keepers = &self.device.memory.keepers;
        let mut bytes_by_keeper = Groups::<usize, u64>::default();
        for id in leaked {
            let block = self.block(*id);
            if let Some(position) = keepers.iter().position(|kept| Some(kept.stack) == block.stack) {
                *bytes_by_keeper.entry(position) += block.requested;
            }
        }
        let (position, _) = *bytes_by_keeper.largest_first(|bytes| *bytes).first()?;
        Some(keepers[position].keeper.clone())
    }

    fn born_in_last_step(&self, lives: &[BlockLife]) -> Vec<AllocationId> {
        lives.iter().filter(|life| life.steps.start + 1 == self.step_count()).map(|life| life.id).collect()
    }

    /// Whether most of the blocks that were added after the first step take the place of older ones of their size.
    ///
    /// A full ring buffer seems to grow for as long as the blocks that leave it are older than the recording, because
    /// those have no site.
    fn replaces_older_blocks(&self, kept: &[AllocationId]) -> bool {
        let mut added_by_size: HashMap<u64, usize> = HashMap::new();
        for id in kept {
            let block = self.block(*id);
            if block.born.is_some_and(|event| self.step_of(event) > 0) {
                *added_by_size.entry(block.requested).or_default() += 1;
            }
        }
        let mut added = 0;
        let mut replacing = 0;
        for (size, count) in added_by_size {
            added += count;
            replacing += count.min(self.older_frees_by_size.get(&size).copied().unwrap_or(0));
        }
        replacing * 2 > added
    }
}
