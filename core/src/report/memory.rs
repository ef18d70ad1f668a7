//! One device's peak, and what is live at a moment.

use super::{At, Options};
use crate::Basis;
use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::results::{Bytes, Leak, Live, Moment, Oom, Phase, StepsFound};
use crate::analysis::{holders, leaks, ooms, phases, steps};
use crate::recording::{EventIndex, levels};
use serde::{Deserialize, Serialize};

/// One device's memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// `cuda:0`, or a TensorFlow allocator's name.
    pub device: String,
    /// How the bytes of `live_at_peak` are known.
    pub basis: Basis,
    /// How the allocated bytes are known.
    pub allocated_basis: Option<Basis>,
    /// How the reserved bytes are known.
    pub reserved_basis: Option<Basis>,
    /// Each quantity's own maximum, memory older than the recording included. JAX's memory profile tells none.
    pub peak: Bytes,
    /// The device's size.
    pub device_bytes: Option<u64>,
    /// What the driver, libraries and other programs held of it, when that was last sampled.
    pub outside_bytes: Option<u64>,
    /// When `live_at_peak` is taken.
    pub peak_at: Moment,
    /// The recording's last moment.
    pub end: Moment,
    /// What is live at the first peak of requested bytes, or of allocated bytes if the source has only those.
    pub live_at_peak: Live,
    /// The phases that the program has named, in the order in which they first began.
    #[serde(default)]
    pub phases: Vec<Phase>,
    /// The name of the phase in which the peak lies.
    pub peak_phase: Option<String>,
    /// The moment that [`Options::phase`] or [`Options::at`] names, if this device has it.
    pub at: Option<Moment>,
    /// What is live then.
    pub live_at: Option<Live>,
    /// Every request that failed.
    pub ooms: Vec<Oom>,
    /// Every leak, the fastest growing first.
    pub leaks: Vec<Leak>,
    /// The steps in which leaks were looked for.
    pub steps: Option<StepsFound>,
}

impl Memory {
    pub(super) fn of(device: DeviceAnalysis, options: &Options) -> Self {
        let memory = device.memory;
        let peak = levels::peak(memory);
        let phases = phases::phases(memory);
        let chosen_phase = phases.iter().find(|phase| Some(&phase.name) == options.phase.as_ref());
        let at = chosen_phase.map(|phase| At::Events(phase.peak_at.events)).or(options.at);
        let chosen_moment = at.and_then(|at| at.find(device));
        let (leaks, steps) = match steps::find(device) {
            Some(steps) if !is_outlasted(device) => {
                let found = leaks::leaks(device, steps);
                (found.leaks, Some(found.steps))
            }
            steps => (Vec::new(), steps),
        };
        Self {
            device: memory.device.clone(),
            basis: memory.requested_basis.or(memory.allocated_basis).unwrap_or_default(),
            allocated_basis: memory.allocated_basis,
            reserved_basis: memory.reserved_basis,
            peak: if device.recording.is_list_of_live_arrays() {
                Bytes::default()
            } else {
                Bytes::known(peak.level, memory)
            },
            device_bytes: options.device_bytes.or(memory.size_bytes),
            outside_bytes: memory.outside_bytes,
            peak_at: Moment::after(peak.moment, memory),
            end: Moment { events: memory.events.len() as u64, time_ns: memory.duration_ns() },
            live_at_peak: holders::live_after(device, peak.moment, options.rows),
            phases,
            peak_phase: phases::name_at(memory, levels::events_until(peak.moment)),
            at: chosen_moment.map(|moment| Moment::after(moment, memory)),
            live_at: chosen_moment.map(|moment| holders::live_after(device, moment, options.rows)),
            ooms: ooms::ooms(device, options.device_bytes),
            leaks,
            steps: steps.map(|steps| StepsFound { count: steps.events.len() as u64, source: steps.source }),
        }
    }

    pub(crate) fn has_peak(&self) -> bool {
        self.peak.in_use().is_some()
    }

    /// The peak or, if that is unknown, what is live at the one moment that is known.
    pub(crate) fn most_bytes_seen(&self) -> u64 {
        self.peak.in_use().unwrap_or(self.live_at_peak.bytes)
    }
}

/// Whether `record` saw this device only during a profile, and has the same memory for the whole run as another.
fn is_outlasted(device: DeviceAnalysis) -> bool {
    let recording = device.recording;
    recording.is_sampled()
        && device.memory.step_ends.is_empty()
        && recording.memory.iter().any(|other| !other.step_ends.is_empty())
}

impl At {
    /// The event after which to look. Returns `Some(None)` for the start, and `None` if the device has no such moment.
    pub(crate) fn find(self, device: DeviceAnalysis) -> Option<Option<EventIndex>> {
        let memory = device.memory;
        let moment = match self {
            Self::Peak => levels::peak(memory).moment,
            Self::End => memory.last_event(),
            Self::Oom => {
                let (event, _) = memory.failures().last()?;
                Some(event)
            }
            Self::BackwardEnd => Some(device.attribution.passes.last()?.end),
            Self::Events(count) => {
                if count > memory.events.len() as u64 {
                    return None;
                }
                moment_after(count as usize)
            }
            Self::TimeNs(time_ns) => {
                if time_ns > memory.duration_ns()? {
                    return None;
                }
                moment_after(memory.times_ns.partition_point(|event_ns| *event_ns <= time_ns))
            }
        };
        Some(moment)
    }
}

/// The moment at which this many events have happened.
fn moment_after(event_count: usize) -> Option<EventIndex> {
    event_count.checked_sub(1).map(EventIndex::from_index)
}
