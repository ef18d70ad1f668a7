//! The allocator and the device that a trace is replayed on.

use crate::alloc::{Policy, Pool, SimulatedDevice};
use crate::{Warning, WarningKind};

/// No trace fills a device of 1 TiB.
pub(super) const AMPLE_CAPACITY_BYTES: u64 = 1 << 40;

/// The allocator and the device of a replay.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Setup {
    /// The allocator.
    pub policy: Policy,
    /// The device's size.
    pub capacity_bytes: u64,
    /// The share of the device that the allocator may use. As in PyTorch, 1 is the same as none.
    pub memory_fraction: Option<f64>,
}

impl Setup {
    /// This allocator on a device of 1 TiB, which no trace fills.
    pub fn new(policy: Policy) -> Self {
        Self { policy, capacity_bytes: AMPLE_CAPACITY_BYTES, memory_fraction: None }
    }

    /// An empty pool on a simulated device.
    pub fn pool(&self) -> Pool<SimulatedDevice> {
        let mut pool = Pool::new(&self.policy, SimulatedDevice::new(self.capacity_bytes));
        pool.set_limit(self.limit_bytes());
        pool
    }

    /// The most that the memory fraction lets the allocator reserve.
    pub(super) fn limit_bytes(&self) -> Option<u64> {
        match self.memory_fraction {
            Some(fraction) if fraction < 1.0 => Some((fraction * self.capacity_bytes as f64) as u64),
            _ => None,
        }
    }

    /// Whether the allocator learns the device's size only by being refused memory. The others derive the sizes of
    /// their regions, ranges or thresholds from it.
    pub(super) fn is_blind_to_capacity(&self) -> bool {
        let Policy::Pytorch(settings) = &self.policy else { return false };
        let collects_garbage = settings.garbage_threshold.is_some() && self.limit_bytes().is_some();
        !settings.expandable && !collects_garbage
    }

    /// Warns if one of the settings can have no effect.
    pub fn warning(&self) -> Option<Warning> {
        let Policy::Pytorch(settings) = &self.policy else { return None };
        let uses_whole_device = self.memory_fraction.is_none_or(|fraction| fraction >= 1.0);
        if settings.garbage_threshold.is_some() && uses_whole_device {
            let message = "As in PyTorch, garbage_collection_threshold does nothing without a memory fraction below 1.";
            return Some(Warning::new(WarningKind::InactiveSetting, message.to_owned()));
        }
        None
    }

    /// Whether the allocator acts on [`Step::EmptyCache`](super::Step::EmptyCache). TensorFlow's never gives memory
    /// back.
    pub fn empties_cache(&self) -> bool {
        !matches!(self.policy, Policy::Bfc { .. })
    }
}
