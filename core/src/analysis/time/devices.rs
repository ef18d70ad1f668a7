//! When an accelerator worked, when it only communicated, and when it was idle.

use super::covered::CoveredTime;
use super::gaps::{self, IdleStretch};
use super::host::HostWaits;
use super::idle;
use super::work::DeviceWork;
use crate::analysis::results::GpuTime;
use crate::recording::{Span, SpanKind};
use crate::statistics::median;
use crate::{Basis, Recording};

/// This also gives each of the host's syncs the idle time that it caused.
pub(super) fn of_each(recording: &Recording, devices: &[DeviceWork], host: &mut HostWaits) -> Vec<GpuTime> {
    devices.iter().enumerate().map(|(position, device)| device_time(recording, device, position, host)).collect()
}

fn device_time(recording: &Recording, device: &DeviceWork, position: usize, host: &mut HostWaits) -> GpuTime {
    let start_ns = device.iter().next().map_or(0, |work| work.span.start_ns);
    let mut busy = CoveredTime::default();
    let mut left_over = CoveredTime::default();
    let mut copying = CoveredTime::default();
    let mut computing = CoveredTime::default();
    let mut communicating = CoveredTime::default();
    let mut computing_or_communicating = CoveredTime::default();
    let mut idle_stretches = Vec::new();
    for work in device.iter() {
        let span = work.span;
        let idle_since_ns = busy.end_ns.max(start_ns);
        if span.start_ns > idle_since_ns {
            idle_stretches.push(IdleStretch { start_ns: idle_since_ns, next_work: span, cause: None });
        }
        busy.add(span);
        if work.is_left_over {
            left_over.add(span);
        }
        if span.kind == SpanKind::Copy {
            copying.add(span);
        }
        if work.communicates {
            communicating.add(span);
            computing_or_communicating.add(span);
        } else if is_computation(span) {
            computing.add(span);
            computing_or_communicating.add(span);
        }
    }

    let split = idle::split(recording, host, position, &mut idle_stretches);
    GpuTime {
        device: device.name.map(str::to_owned),
        basis: Basis::Measured,
        busy_ns: busy.total_ns,
        idle_ns: busy.end_ns - start_ns - busy.total_ns,
        idle: split.as_ref().map(|split| split.total),
        step_idle: split.as_ref().map(|split| split.step),
        queued_idle_ns: split.map_or(0, |split| split.queued_ns),
        median_kernel_ns: median_kernel_ns(device),
        computing_ns: computing.total_ns,
        copy_ns: copying.total_ns,
        left_over_ns: left_over.total_ns,
        communication_ns: communicating.total_ns,
        exposed_communication_ns: computing_or_communicating.total_ns - computing.total_ns,
        gaps: gaps::longest(recording, idle_stretches),
    }
}

fn median_kernel_ns(device: &DeviceWork) -> Option<u64> {
    let kernels = device.iter().filter(|work| work.span.kind == SpanKind::Kernel);
    median(&mut kernels.map(|work| work.span.duration_ns).collect::<Vec<u64>>())
}

/// On a TPU, a loop's span contains those of its body, and must not hide the collectives among them.
fn is_computation(span: &Span) -> bool {
    span.kind == SpanKind::Kernel && span.self_ns == span.duration_ns
}
