//! Links each kernel and copy of a Kineto trace to what launched it, and gives its time to a call.

use super::kineto_event::KinetoIds;
use super::module_tree::OutermostCall;
use crate::recording::{ProfilerIds, Recording, SpanId, StackId, WarningKind};
use crate::strings::Symbol;
use hashbrown::HashMap;

/// A span on the host that may have started work on a GPU.
#[derive(Clone, Copy)]
pub(super) struct Launcher {
    pub(super) span: SpanId,
    /// The index of the call that the span lies in.
    pub(super) call: Option<u32>,
}

/// Where a launch happened that no operator made, as when a CUDA graph is replayed or a Triton kernel is called.
#[derive(Clone, Copy, Default)]
pub(super) struct LaunchSite {
    pub(super) scope: Option<Symbol>,
    pub(super) stack: Option<StackId>,
}

#[derive(Default)]
pub(super) struct Launches {
    pub(super) by_correlation: HashMap<u32, Launcher>,
    /// Each op with its external id. Ops stand in for the launches that a trace lacks.
    pub(super) ops: Vec<(u32, Launcher)>,
    /// The ops move here once the first of them is needed.
    ops_by_external_id: HashMap<u32, Launcher>,
    pub(super) sites: HashMap<SpanId, LaunchSite>,
}

impl Launches {
    /// A launch that no operator made becomes a call of its own, after all the others.
    pub(super) fn link(&mut self, recording: &mut Recording, span_ids: &[KinetoIds], calls: &mut Vec<OutermostCall>) {
        let has_operators = !calls.is_empty();
        for (index, ids) in span_ids.iter().enumerate() {
            if !recording.spans[index].kind.is_on_gpu() {
                continue;
            }
            let Some(launcher) = self.launcher_of(*ids) else {
                recording.warnings.add(WarningKind::NoLaunch, || {
                    "A GPU kernel or copy has no matching launch in the trace, so its time is not added to any op."
                        .into()
                });
                continue;
            };
            let launch = launcher.span;
            recording.spans[index].link = Some(launch);
            let work = recording.spans[index];

            let mut call = launcher.call;
            if call.is_none() {
                let launch_name = recording.spans[launch.index()].name;
                let is_graph = recording.strings[launch_name].contains("GraphLaunch");
                // With no operators and no graphs, the nodes would only repeat the list of kernels.
                if is_graph || has_operators {
                    call = Some(calls.len() as u32);
                    launcher.call = call;
                    let LaunchSite { scope, stack } = self.sites.get(&launch).copied().unwrap_or_default();
                    let op = if is_graph { launch_name } else { work.name };
                    calls.push(OutermostCall {
                        span: launch,
                        op,
                        scope,
                        stack,
                        ids: ProfilerIds::default(),
                        gpu_ns: 0,
                        flops: None,
                        bytes_moved: None,
                    });
                }
            }
            if let Some(call) = call {
                let call = &mut calls[call as usize];
                call.gpu_ns = call.gpu_ns.saturating_add(work.duration_ns);
            }
        }
    }

    fn launcher_of(&mut self, ids: KinetoIds) -> Option<&mut Launcher> {
        if ids.own != 0
            && let Some(launch) = self.by_correlation.get_mut(&ids.own)
        {
            return Some(launch);
        }
        if ids.external == 0 {
            return None;
        }
        self.ops_by_external_id.extend(std::mem::take(&mut self.ops));
        self.ops_by_external_id.get_mut(&ids.external)
    }
}
