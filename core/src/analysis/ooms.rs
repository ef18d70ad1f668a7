//! Requests that failed, and why.

use super::levels::{Level, levels};
use super::sites::Sites;
use crate::Recording;
use crate::recording::{DeviceMemory, Event};
use crate::report::{Oom, OomCause};

pub(crate) fn ooms(recording: &Recording, memory: &DeviceMemory) -> Vec<Oom> {
    if memory.ooms.is_empty() {
        return Vec::new();
    }
    let mut sites = Sites::new(recording);
    let explain = |(moment, level): (_, Level)| {
        let Event::Oom(index) = memory.events[moment?] else { return None };
        let oom = memory.ooms[index as usize];
        let cached_bytes = oom.reserved.unwrap_or(level.reserved).saturating_sub(level.allocated);
        let would_fit = cached_bytes + oom.device_free.unwrap_or(0) >= oom.requested;
        Some(Oom {
            requested_bytes: oom.requested,
            stream: oom.stream,
            cause: if would_fit { OomCause::Fragmentation } else { OomCause::Capacity },
            allocated_bytes: level.allocated,
            cached_bytes,
            device_free_bytes: oom.device_free,
            time_ns: memory.time_ns(moment),
            site: sites.of(oom.stack).map(|frame| sites.describe(frame)),
        })
    };
    levels(memory).filter_map(explain).collect()
}
