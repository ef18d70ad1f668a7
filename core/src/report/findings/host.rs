//! The findings in which the host holds a step up: by loading data, by syncs, or by launching too slowly.

use super::{Finding, FindingKind};
use crate::analysis::results::{GpuTime, HostSync, Loader, Time};
use crate::frameworks::waits::{self, SyncCall};
use crate::recording::Framework;
use crate::units::{format_ns, format_percent, format_plural, short_path};
use crate::{Basis, Recording};

/// Data loading and syncs are reported from this share of a step on.
const NOTABLE_WAIT_SHARE: f64 = 0.1;

/// Launch overhead is reported from this share on. It is higher because a profiler adds to every launch.
const NOTABLE_LAUNCH_SHARE: f64 = 0.25;

/// A shorter wait in a whole recording is not reported, whatever its share.
pub(super) const NOTABLE_WAIT_NS: u64 = 1_000_000;

pub(super) fn findings(recording: &Recording, time: &Time) -> Vec<Finding> {
    let mut findings = Vec::from_iter(data_loading(recording, time));
    // One host feeds all its devices, and the busiest one sets the pace.
    if let Some(device) = &time.gpu {
        let step = StepBudget::of(recording, time, device);
        findings.extend(host_sync(recording, time, device, &step));
        findings.extend(launch_bound(recording, time, device, &step));
    }
    findings
}

/// The step of one device that a cost is a part of, or all of the device's time if no steps are marked.
pub(super) struct StepBudget {
    pub(super) step_ns: u64,
    /// The device's busy time in it.
    busy_ns: u64,
    /// The time of the steps that no profiler slowed down, if that is shorter.
    unprofiled_ns: Option<u64>,
    has_steps: bool,
}

impl StepBudget {
    pub(super) fn of(recording: &Recording, time: &Time, device: &GpuTime) -> Self {
        let Some(steps) = &time.steps else {
            let step_ns = device.busy_ns + device.idle_ns;
            return Self { step_ns, busy_ns: device.busy_ns, unprofiled_ns: None, has_steps: false };
        };
        Self {
            step_ns: steps.median_ns,
            busy_ns: device.busy_ns.saturating_sub(device.left_over_ns) / steps.count.max(1),
            unprofiled_ns: unprofiled_step_ns(recording).filter(|step_ns| *step_ns < steps.median_ns),
            has_steps: true,
        }
    }

    /// The most that removing this idle time could save. A profiler slows the host and not the device, so a step
    /// without it has only so much idle time.
    pub(super) fn cost_ns(&self, idle_ns: u64) -> u64 {
        idle_ns.min(self.unprofiled_ns.map_or(self.step_ns, |step_ns| step_ns.saturating_sub(self.busy_ns)))
    }

    fn notable_cost_ns(&self, idle_ns: u64, notable_share: f64) -> Option<u64> {
        let cost_ns = self.cost_ns(idle_ns);
        let share = cost_ns as f64 / self.unprofiled_ns.unwrap_or(self.step_ns).max(1) as f64;
        if share >= notable_share { Some(cost_ns) } else { None }
    }

    fn describe(&self, idle_ns: u64) -> String {
        describe_part(idle_ns.min(self.step_ns), self.step_ns, if self.has_steps { "a step" } else { "the run" })
    }

    fn profiler_caveat(&self, recording: &Recording) -> String {
        match self.unprofiled_ns {
            Some(step_ns) => format!(" The profiler slows the host: without it, a step takes {}.", format_ns(step_ns)),
            None if unprofiled_step_ns(recording).is_some() => String::new(),
            None => " A profiler slows the host, above all with stacks, so the real loss may be smaller.".to_owned(),
        }
    }
}

fn unprofiled_step_ns(recording: &Recording) -> Option<u64> {
    recording.coverage.as_ref()?.unprofiled_step_ns
}

/// Writes "20.0 ms of a step (40%)".
fn describe_part(part_ns: u64, whole_ns: u64, whole: &str) -> String {
    format!("{} of {whole} ({})", format_ns(part_ns), format_percent(part_ns as f64 / whole_ns.max(1) as f64))
}

fn data_loading(recording: &Recording, time: &Time) -> Option<Finding> {
    let loading = time.data_loading.as_ref()?;
    let share = loading.exposed_ns as f64 / loading.period_ns.max(1) as f64;
    if loading.total_ns < NOTABLE_WAIT_NS || share < NOTABLE_WAIT_SHARE {
        return None;
    }
    let whole = if time.steps.is_some() { "an average step" } else { "the run" };
    let part = describe_part(loading.exposed_ns, loading.period_ns, whole);
    let mut message = format!("Waiting for batches takes {part}");
    if let Some(device) = &time.gpu {
        message += &format!(", while the {} has nothing to do", device.noun());
    }
    message.push('.');
    if loading.count == 1 {
        message += " Only one batch was recorded, and a loader's first batch is slower than the rest.";
    }
    let remedy = match loading.loader {
        Loader::SingleProcess => "Give the DataLoader num_workers, so that other processes load batches ahead of time.",
        Loader::Workers => {
            "The DataLoader's workers do not keep up. Raise num_workers if cores are free, set \
             persistent_workers=True, or decode and transform the samples once, before training."
        }
        Loader::TfData => {
            "End the dataset with prefetch(tf.data.AUTOTUNE), give map() num_parallel_calls=tf.data.AUTOTUNE, and \
             cache() what every epoch repeats."
        }
    };
    let limits_ns = [time.steps.as_ref().map(|steps| steps.median_ns), unprofiled_step_ns(recording)];
    let cost_ns = limits_ns.into_iter().flatten().fold(loading.exposed_ns, u64::min);
    let finding = Finding::new(FindingKind::DataLoading, None, message, Basis::Measured);
    let device = time.gpu.as_ref().and_then(|device| device.device.clone());
    Some(Finding { device, remedy: Some(remedy.to_owned()), cost_ns: Some(cost_ns), ..finding })
}

fn host_sync(recording: &Recording, time: &Time, device: &GpuTime, step: &StepBudget) -> Option<Finding> {
    if device.idle?.sync_ns < NOTABLE_WAIT_NS {
        return None;
    }
    let idle_ns = device.step_idle?.sync_ns;
    let cost_ns = step.notable_cost_ns(idle_ns, NOTABLE_WAIT_SHARE)?;
    let worst = time.syncs.iter().max_by_key(|sync| sync.idle_ns)?;
    let site = worst.site.as_deref().map(|site| format!(" at {}", short_path(site))).unwrap_or_default();
    let message = format!(
        "{} is idle for {} because syncs keep the host from working ahead. The costliest is {}{site}, which waits {} \
         for {} in all.{}",
        time.subject_for(device),
        step.describe(idle_ns),
        worst.op,
        if worst.count == 1 { "once".to_owned() } else { format_plural(worst.count, "time") },
        format_ns(worst.total_ns),
        step.profiler_caveat(recording),
    );
    let finding = Finding::new(FindingKind::HostSync, device.device.clone(), message, Basis::Estimated);
    Some(Finding { remedy: Some(sync_remedy(worst).to_owned()), cost_ns: Some(cost_ns), ..finding })
}

fn sync_remedy(sync: &HostSync) -> &'static str {
    match waits::sync_call(&sync.op) {
        Some(SyncCall::Blocking) => "Remove the call to synchronize(), or make it only every few steps.",
        Some(SyncCall::Free) => "Freeing device memory waits for the device. Avoid empty_cache() within a step.",
        Some(SyncCall::Framework) => "Leave results on the device, and fetch or wait for them only every few steps.",
        Some(SyncCall::Copy | SyncCall::AsyncCopy) => "Copy asynchronously, to and from pinned memory.",
        None if waits::is_transfer_op(&sync.op) => {
            "Create tensors on the GPU, or copy them from pinned memory with non_blocking=True. Copy results back \
             only every few steps."
        }
        None if waits::reads_scalar(&sync.op) => {
            "Keep the value on the GPU: add up loss.detach(), use torch.where() in place of an if, and call item() \
             only every few steps."
        }
        None => {
            "If the op's result has a size that depends on the data, use one with fixed shapes, such as torch.where() \
             with a mask, and keep indices on the GPU. If it only tunes its kernels, profile later steps."
        }
    }
}

fn launch_bound(recording: &Recording, time: &Time, device: &GpuTime, step: &StepBudget) -> Option<Finding> {
    let launch_ns = device.idle?.launch_ns;
    let late_ns = launch_ns.saturating_sub(device.queued_idle_ns);
    // A TPU runs a whole program from one launch, so the gaps between its instructions are not the host's.
    if late_ns < NOTABLE_WAIT_NS || device.noun() == "TPU" {
        return None;
    }
    let idle_ns = (device.step_idle?.launch_ns as f64 * late_ns as f64 / launch_ns as f64) as u64;
    let cost_ns = step.notable_cost_ns(idle_ns, NOTABLE_LAUNCH_SHARE)?;
    let message = format!(
        "{} is idle for {} because the host launches kernels more slowly than they run. The median kernel takes {}.{}",
        time.subject_for(device),
        step.describe(idle_ns),
        format_ns(device.median_kernel_ns?),
        step.profiler_caveat(recording),
    );
    let remedy = match recording.framework {
        Some(Framework::Pytorch) => {
            "Use a larger batch, or launch fewer kernels with CUDA graphs, as torch.compile(mode=\"reduce-overhead\") \
             does."
        }
        Some(Framework::Tensorflow) => "Use a larger batch, or compile the step with tf.function(jit_compile=True).",
        Some(Framework::Xla) => {
            "Use a larger batch, or compile the whole step as one function, with jax.jit or \
             tf.function(jit_compile=True)."
        }
        Some(Framework::Onnx) => "Use a larger batch, or set the CUDA provider's option enable_cuda_graph.",
        Some(Framework::Highwater) | None => "Use a larger batch, or fuse small ops into fewer kernels.",
    };
    let finding = Finding::new(FindingKind::LaunchBound, device.device.clone(), message, Basis::Estimated);
    Some(Finding { remedy: Some(remedy.to_owned()), cost_ns: Some(cost_ns), ..finding })
}
