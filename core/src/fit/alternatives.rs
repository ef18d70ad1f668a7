//! The allocator settings that are worth trying in place of the recorded ones.

use crate::alloc::Policy;
use crate::recording::PytorchSettings;

/// The values of `max_split_size_mb` that are tried.
const MAX_SPLIT_SIZES_MIB: [u64; 5] = [512, 256, 128, 64, 32];

/// The values of `roundup_power2_divisions` that are tried.
const ROUNDUP_DIVISIONS: [u64; 4] = [16, 8, 4, 2];

/// First the recorded settings with one of them changed, and then the defaults with and without expandable segments.
/// Only PyTorch's allocator has settings.
pub(crate) fn alternatives(recorded: &Policy) -> Vec<Policy> {
    let Policy::Pytorch(recorded) = recorded else { return Vec::new() };

    let mut candidates = vec![PytorchSettings { expandable: !recorded.expandable, ..recorded.clone() }];
    for mib in MAX_SPLIT_SIZES_MIB {
        candidates.push(PytorchSettings { max_split_bytes: Some(mib << 20), ..recorded.clone() });
    }
    for divisions in ROUNDUP_DIVISIONS {
        let mut settings = recorded.clone();
        settings.divisions.fill(divisions);
        candidates.push(settings);
    }
    candidates.push(PytorchSettings { expandable: true, ..PytorchSettings::default() });
    candidates.push(PytorchSettings::default());

    let mut distinct = Vec::new();
    for settings in candidates {
        if settings != *recorded && !distinct.contains(&settings) {
            distinct.push(settings);
        }
    }
    distinct.into_iter().map(Policy::Pytorch).collect()
}
