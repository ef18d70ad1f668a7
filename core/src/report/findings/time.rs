//! The findings about where each accelerator's time goes.

use super::host::{self, NOTABLE_WAIT_NS, StepBudget};
use super::{Finding, FindingKind};
use crate::Recording;
use crate::analysis::results::{GpuTime, IdleCause, Time};
use crate::frameworks::waits::{self, SyncCall};
use crate::recording::Framework;
use crate::units::{format_ns, format_percent, short_path};
use std::cmp::Reverse;

/// An idle device is reported from this share of its time on.
const NOTABLE_IDLE_SHARE: f64 = 0.3;

/// Communication that no computation overlaps is reported from this share of the device's time on.
const NOTABLE_COMMUNICATION_SHARE: f64 = 0.1;

/// Within each kind of finding, the device that loses the most time comes first.
pub(super) fn findings(recording: &Recording, time: &Time) -> Vec<Finding> {
    let mut findings = host::findings(recording, time);
    let mut devices: Vec<&GpuTime> = time.devices.iter().collect();
    devices.sort_by_key(|device| Reverse(device.idle_ns));
    findings.extend(devices.iter().filter_map(|device| idle_device(recording, time, device)));
    devices.sort_by_key(|device| Reverse(device.exposed_communication_ns));
    findings.extend(devices.iter().filter_map(|device| exposed_communication(recording, time, device)));
    findings
}

fn idle_device(recording: &Recording, time: &Time, device: &GpuTime) -> Option<Finding> {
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
    let mut remedy = idle_remedy(device);
    if matches!(gap.host.as_deref().and_then(waits::sync_call), Some(SyncCall::Blocking | SyncCall::Copy)) {
        message += " That call waits for a device, so the gap may hide work that the trace lacks, such as kernels \
                    launched before it began.";
        remedy = "Profile several more steps, to see whether the gap is real.";
    }
    let step_idle_ns = match device.step_idle {
        Some(idle) => idle.parts().iter().map(|(_, part_ns)| *part_ns).fold(0, u64::saturating_add),
        None => per_step_ns(time, device.idle_ns),
    };
    let cost_ns = StepBudget::of(recording, time, device).cost_ns(step_idle_ns);
    Some(finding(FindingKind::IdleGpu, device, message, remedy, cost_ns))
}

fn idle_remedy(device: &GpuTime) -> &'static str {
    let Some((cause, _)) = device.idle.and_then(|idle| idle.parts().into_iter().max_by_key(|(_, part_ns)| *part_ns))
    else {
        return "Profile the host too, to see what it does during the gaps.";
    };
    match cause {
        IdleCause::DataLoading => "Load batches ahead of time, in parallel with the step.",
        IdleCause::Sync => "Wait for the device less often, so that the host can work ahead.",
        IdleCause::Launch => "Give each launch more work, with a larger batch or by compiling the step.",
        IdleCause::Other => {
            "Move what the host does in the longest gaps out of the step. If that is start-up or compilation, profile \
             later steps."
        }
    }
}

fn exposed_communication(recording: &Recording, time: &Time, device: &GpuTime) -> Option<Finding> {
    let share = describe_if_notable(device, device.exposed_communication_ns, NOTABLE_COMMUNICATION_SHARE)?;
    let subject = time.subject_for(device);
    let message = format!("{subject} spends {share} on communication that does not overlap with computation.");
    let remedy = match recording.framework {
        Some(Framework::Pytorch) => {
            "Open all ranks' files together, to see whether they wait for a slow rank. If not, overlap the collectives \
             with computation (async_op=True, or FSDP's prefetching), or accumulate gradients under no_sync()."
        }
        _ => {
            "Open all ranks' files together, to see whether they wait for a slow rank. If not, give each device a \
             larger batch, or shard so that less data crosses between devices."
        }
    };
    // The first collective also waits for the other ranks' profilers to start, which a typical step leaves out.
    let typical_ns = time.communication.as_ref().map_or(u64::MAX, |communication| communication.step_ns);
    let step_ns = StepBudget::of(recording, time, device).step_ns;
    let cost_ns = per_step_ns(time, device.exposed_communication_ns).min(typical_ns).min(step_ns);
    Some(finding(FindingKind::ExposedCommunication, device, message, remedy, cost_ns))
}

fn per_step_ns(time: &Time, total_ns: u64) -> u64 {
    total_ns / time.steps.as_ref().map_or(1, |steps| steps.count.max(1))
}

fn finding(kind: FindingKind, device: &GpuTime, message: String, remedy: &str, cost_ns: u64) -> Finding {
    let finding = Finding::new(kind, device.device.clone(), message, device.basis);
    Finding { remedy: Some(remedy.to_owned()), cost_ns: Some(cost_ns), ..finding }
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
    Some(format!("{} of the time ({})", format_percent(share), format_ns(wait_ns)))
}
