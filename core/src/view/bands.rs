//! Sorts a device's blocks into the coloured bands of the memory chart, and tells what each band holds at any moment.

use super::holders::{Grouping, HolderId, HolderMatcher, NO_MODULE, NO_OP, owner_name};
use super::window::last_event;
use crate::analysis::origins::{DeviceAnalysis, Owner};
use crate::analysis::{Groups, sites};
use crate::recording::{AllocationId, MemoryEvent, MemoryHistory};
use crate::report::Role;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The number of bands, which is the number of colours that a colour-blind reader can tell apart.
pub const BANDS: usize = 9;
/// The last band is grey, and takes every group that has no band of its own.
const OTHERS_BAND: u8 = BANDS as u8 - 1;
/// The band of a holder that is shown alone.
const SINGLE_HOLDER_BAND: u8 = 0;
/// The levels are stored this often, so finding them at any moment replays fewer events than this.
const EVENTS_PER_CHECKPOINT: usize = 64;

/// The requested bytes that each band holds at one moment.
pub(crate) type BandLevels = [u64; BANDS];

/// One entry of the chart's legend.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Band {
    pub name: String,
    /// The band's colour, and its position in a column's levels. It is less than [`BANDS`].
    pub index: u8,
}

/// The bands of one device under one grouping.
pub(crate) struct Bands {
    /// The bands from the bottom up. The steadiest come first, so that they lie flat.
    pub(super) legend: Vec<Band>,
    band_of_block: Vec<u8>,
    /// The levels at the start, and then after every [`EVENTS_PER_CHECKPOINT`] events.
    checkpoints: Vec<BandLevels>,
    /// It is set if only one holder is shown. All other blocks are then in the grey band, which the chart leaves out.
    pub(super) single_holder: Option<SingleHolder>,
}

pub(super) struct SingleHolder {
    pub(super) name: String,
    /// The holder's requested bytes at each moment.
    pub(super) in_use: Vec<u64>,
}

impl Bands {
    /// `peak_events` is the count of events at the device's peak.
    pub(crate) fn of(device: DeviceAnalysis, grouping: Grouping, peak_events: u64) -> Self {
        if let Grouping::Only(holder) = grouping {
            return Self::of_single_holder(device, holder);
        }
        let memory = device.memory;
        let mut keys = Groups::<GroupKey, ()>::default();
        let mut group_of_block = Vec::with_capacity(memory.allocations.len());
        for (id, _) in memory.allocations.iter() {
            group_of_block.push(keys.position(GroupKey::of(device, id, grouping)) as u32);
        }
        let mut groups: Vec<BlockGroup> = keys.rows.into_iter().map(|(key, ())| BlockGroup::new(key)).collect();
        measure_groups(&mut groups, &group_of_block, memory, peak_events);

        let banded = assign_bands(&mut groups);
        let mut bands = Self {
            legend: legend(device, grouping, &groups, banded),
            band_of_block: group_of_block.iter().map(|group| groups[*group as usize].band).collect(),
            checkpoints: Vec::new(),
            single_holder: None,
        };
        bands.add_checkpoints(memory);
        bands
    }

    fn of_single_holder(device: DeviceAnalysis, holder: HolderId) -> Self {
        let memory = device.memory;
        let mut matcher = HolderMatcher::new(device, holder);
        let mut band_of_block = Vec::with_capacity(memory.allocations.len());
        let mut bytes = 0;
        for (id, block) in memory.allocations.iter() {
            let is_held = matcher.holds(id);
            band_of_block.push(if is_held { SINGLE_HOLDER_BAND } else { OTHERS_BAND });
            if is_held && block.born.is_none() {
                bytes += block.requested;
            }
        }

        let mut in_use = Vec::with_capacity(memory.events.len() + 1);
        in_use.push(bytes);
        for event in memory.events.rows() {
            if let Some(change) = BandChange::of(memory, *event)
                && band_of_block[change.block.index()] == SINGLE_HOLDER_BAND
            {
                bytes = bytes.wrapping_add_signed(change.bytes);
            }
            in_use.push(bytes);
        }

        let name = matcher.name.unwrap_or_else(|| "a holder that has no blocks on this device".to_owned());
        Self {
            legend: vec![Band { name: name.clone(), index: SINGLE_HOLDER_BAND }],
            band_of_block,
            checkpoints: Vec::new(),
            single_holder: Some(SingleHolder { name, in_use }),
        }
    }

    fn add_checkpoints(&mut self, memory: &MemoryHistory) {
        let mut levels = BandLevels::default();
        for (id, block) in memory.allocations.iter() {
            if block.born.is_none() {
                levels[usize::from(self.band_of(id))] += block.requested;
            }
        }
        self.checkpoints.push(levels);
        for events in memory.events.rows().chunks_exact(EVENTS_PER_CHECKPOINT) {
            self.apply_events(memory, events, &mut levels);
            self.checkpoints.push(levels);
        }
    }

    pub(super) fn band_of(&self, block: AllocationId) -> u8 {
        self.band_of_block[block.index()]
    }

    /// Whether a block is in the chart. Every block is, unless a single holder is shown.
    pub(super) fn shows(&self, block: AllocationId) -> bool {
        self.single_holder.is_none() || self.band_of(block) == SINGLE_HOLDER_BAND
    }

    /// What each band holds after this many events.
    pub(super) fn levels_after(&self, memory: &MemoryHistory, events: usize) -> BandLevels {
        if let Some(holder) = &self.single_holder {
            let mut levels = BandLevels::default();
            levels[usize::from(SINGLE_HOLDER_BAND)] = holder.in_use[events];
            return levels;
        }
        let checkpoint = events / EVENTS_PER_CHECKPOINT;
        let events_since = &memory.events.rows()[checkpoint * EVENTS_PER_CHECKPOINT..events];
        let mut levels = self.checkpoints[checkpoint];
        self.apply_events(memory, events_since, &mut levels);
        levels
    }

    fn apply_events(&self, memory: &MemoryHistory, events: &[MemoryEvent], levels: &mut BandLevels) {
        for event in events {
            if let Some(change) = BandChange::of(memory, *event) {
                let level = &mut levels[usize::from(self.band_of(change.block))];
                *level = level.wrapping_add_signed(change.bytes);
            }
        }
    }
}

/// What the blocks of one group have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum GroupKey<'a> {
    Role(Role),
    Owner(Owner),
    /// The name of a module or of an op.
    Named(&'a str),
    /// The label for blocks that have no module, or no op.
    Unnamed(&'static str),
}

impl<'a> GroupKey<'a> {
    fn of(device: DeviceAnalysis<'a>, block: AllocationId, grouping: Grouping) -> Self {
        match grouping {
            Grouping::Role => Self::Role(device.clue(block).role()),
            Grouping::Line | Grouping::Only(_) => Self::Owner(device.owner(block)),
            Grouping::Module => match device.module(block) {
                Some(module) => Self::Named(module),
                None => Self::Unnamed(NO_MODULE),
            },
            Grouping::Op => match device.origin(block).op {
                Some(op) => Self::Named(&device.recording.strings[op]),
                None => Self::Unnamed(NO_OP),
            },
        }
    }

    fn label(self, device: DeviceAnalysis) -> String {
        match self {
            Self::Role(role) => role.to_string(),
            Self::Owner(Owner::Site(frame)) => {
                let site = sites::describe(device.recording, frame);
                owner_name(Some(&site), None, false).short
            }
            Self::Owner(Owner::Op(op)) => device.text(op),
            Self::Owner(Owner::Unknown { is_older }) => owner_name(None, None, is_older).short,
            Self::Named(name) | Self::Unnamed(name) => name.to_owned(),
        }
    }

    fn is_unknown(self) -> bool {
        matches!(self, Self::Role(Role::Unknown) | Self::Unnamed(_))
    }
}

/// The blocks that share a key, and the figures that decide whether and where they get a band.
struct BlockGroup<'a> {
    key: GroupKey<'a>,
    /// The most that the group holds at any moment.
    max_bytes: u64,
    /// What the group holds at the device's peak.
    bytes_at_peak: u64,
    /// The group's area in the chart: each block's bytes times the events for which it lives.
    byte_events: f64,
    band: u8,
}

impl<'a> BlockGroup<'a> {
    fn new(key: GroupKey<'a>) -> Self {
        Self { key, max_bytes: 0, bytes_at_peak: 0, byte_events: 0.0, band: OTHERS_BAND }
    }

    /// This is largest for a group that stays at its maximum all the time.
    fn steadiness(&self) -> f64 {
        self.byte_events / self.max_bytes.max(1) as f64
    }
}

fn measure_groups(groups: &mut [BlockGroup], group_of_block: &[u32], memory: &MemoryHistory, peak_events: u64) {
    let peak = last_event(memory, peak_events);
    let mut live_bytes = vec![0u64; groups.len()];
    for (id, block) in memory.allocations.iter() {
        let index = group_of_block[id.index()] as usize;
        let group = &mut groups[index];
        let born = block.born.map_or(0, |event| event.index());
        let died = block.died.map_or(memory.events.len(), |event| event.index());
        group.byte_events += block.requested as f64 * died.saturating_sub(born) as f64;
        if block.is_live_after(peak) {
            group.bytes_at_peak += block.requested;
        }
        if block.born.is_none() {
            live_bytes[index] += block.requested;
            group.max_bytes = live_bytes[index];
        }
    }
    for event in memory.events.rows() {
        if let Some(change) = BandChange::of(memory, *event) {
            let index = group_of_block[change.block.index()] as usize;
            live_bytes[index] = live_bytes[index].wrapping_add_signed(change.bytes);
            groups[index].max_bytes = groups[index].max_bytes.max(live_bytes[index]);
        }
    }
}

/// Gives the largest groups bands of their own, and returns their positions, largest first.
fn assign_bands(groups: &mut [BlockGroup]) -> Vec<usize> {
    let mut banded: Vec<usize> = (0..groups.len()).filter(|index| !groups[*index].key.is_unknown()).collect();
    banded.sort_by_key(|index| Reverse(groups[*index].max_bytes + groups[*index].bytes_at_peak));
    banded.truncate(usize::from(OTHERS_BAND));
    for (rank, index) in banded.iter().enumerate() {
        let group = &mut groups[*index];
        group.band = match group.key {
            GroupKey::Role(role) => role_band(role),
            _ => rank as u8,
        };
    }
    banded
}

/// A role has the same colour in every recording.
pub(super) fn role_band(role: Role) -> u8 {
    match role {
        // Unknown blocks are in the band of all others, which leaves their number to the last role.
        Role::Unknown => OTHERS_BAND,
        Role::Communication => Role::Unknown as u8,
        _ => role as u8,
    }
}

/// Lists the bands from the bottom up. `banded` holds the positions of the groups that have a band of their own.
fn legend(device: DeviceAnalysis, grouping: Grouping, groups: &[BlockGroup], banded: Vec<usize>) -> Vec<Band> {
    let mut stacked: Vec<&BlockGroup> = banded.into_iter().map(|index| &groups[index]).collect();
    if grouping == Grouping::Role {
        stacked.sort_by_key(|group| group.band);
    } else {
        stacked.sort_by(|a, b| b.steadiness().total_cmp(&a.steadiness()));
    }
    let mut legend: Vec<Band> =
        stacked.iter().map(|group| Band { name: group.key.label(device), index: group.band }).collect();

    let others: Vec<&BlockGroup> = groups.iter().filter(|group| group.band == OTHERS_BAND).collect();
    match others[..] {
        [] => {}
        [only] => legend.push(Band { name: only.key.label(device), index: OTHERS_BAND }),
        _ => legend.push(Band { name: "(all others)".to_owned(), index: OTHERS_BAND }),
    }
    legend
}

/// What an allocation or a free does to the bytes in use.
struct BandChange {
    block: AllocationId,
    /// This is negative for a free.
    bytes: i64,
}

impl BandChange {
    fn of(memory: &MemoryHistory, event: MemoryEvent) -> Option<Self> {
        match event {
            MemoryEvent::Allocate(block) => Some(Self { block, bytes: memory.allocations[block].requested as i64 }),
            MemoryEvent::Free(block) => Some(Self { block, bytes: -(memory.allocations[block].requested as i64) }),
            _ => None,
        }
    }
}
