//! The findings about where each accelerator's time goes.

use super::{Finding, FindingKind};
use crate::analysis::results::{GpuTime, Time};
use crate::frameworks::gpu_libraries;
use crate::units::{format_ns, short_path};
use std::cmp::Reverse;

/// An idle device is reported from this share of its time on.
const NOTABLE_IDLE_SHARE: f64 = 0.3;

/// Communication that no computation overlaps is reported from this share of the device's time on.
const NOTABLE_COMMUNICATION_SHARE: f64 = 0.1;

/// A shorter wait is not reported, whatever its share.
const NOTABLE_WAIT_NS: u64 = 1_000_000;

/// Within each kind of finding, the device that loses the most time comes first.
pub(super) fn findings(time: &Time) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut devices: Vec<&GpuTime> = time.devices.iter().collect();
    devices.sort_by_key(|device| Reverse(device.idle_ns));
    findings.extend(devices.iter().filter_map(|device| idle_device(time, device)));
    devices.sort_by_key(|device| Reverse(device.exposed_communication_ns));
    findings.extend(devices.iter().filter_map(|device| exposed_communication(time, device)));
    findings
}

fn idle_device(time: &Time, device: &GpuTime) -> Option<Finding> {
    // A device that only receives a few copies is not one of those that the program works on.
    let only_copies = device.computing_ns == 0 && device.communication_ns == 0;
    if only_copies && time.devices.iter().any(|other| other.computing_ns > 0) {
        return None;
    }
    let share = describe_if_notable(device, device.idle_ns, NOTABLE_IDLE_SHARE)?;
    let gap = device.gaps.first()?;
    let subject = time.subject_for(device);
    let mut message = format!("{subject} is idle for {share}. The longest gap is {}", format_ns(gap.duration_ns));
    if let Some(host) = &gap.host {
        message += &format!(", while the host is running {}", short_path(host));
    }
    message.push('.');
    if gap.host.as_deref().is_some_and(gpu_libraries::can_wait_for_device) {
        message += " That call waits for a device, so the gap may hide work that the trace lacks, such as kernels \
                    launched before it began.";
    }
    Some(finding(FindingKind::IdleGpu, device, message))
}

fn exposed_communication(time: &Time, device: &GpuTime) -> Option<Finding> {
    let share = describe_if_notable(device, device.exposed_communication_ns, NOTABLE_COMMUNICATION_SHARE)?;
    let subject = time.subject_for(device);
    let message = format!("{subject} spends {share} on communication that does not overlap with computation.");
    Some(finding(FindingKind::ExposedCommunication, device, message))
}

fn finding(kind: FindingKind, device: &GpuTime, message: String) -> Finding {
    Finding::new(kind, device.device.clone(), message, device.basis)
}

/// Writes a wait as "40% of the time (2.00 s)", or returns `None` if it is too short to report.
fn describe_if_notable(device: &GpuTime, wait_ns: u64, notable_share: f64) -> Option<String> {
    if wait_ns < NOTABLE_WAIT_NS {
        return None;
    }
    let share = wait_ns as f64 / (device.busy_ns + device.idle_ns) as f64;
    if share < notable_share {
        return None;
    }
    let percent = format!("{:.0}%", share * 100.0);
    let percent = if percent == "100%" && share < 1.0 { "over 99%" } else { &percent };
    Some(format!("{percent} of the time ({})", format_ns(wait_ns)))
}
