//! The spans in which the host waits for a device or for a batch, found in one pass over a recording.

use super::intervals::Intervals;
use super::work::DeviceWork;
use crate::Recording;
use crate::frameworks::pytorch;
use crate::frameworks::waits::{self, BatchCall, SyncCall};
use crate::recording::{Span, SpanId, SpanKind};
use hashbrown::{HashMap, HashSet};
use std::cmp::Reverse;

pub(super) struct HostWaits<'a> {
    /// In order of time. None lies within another on its thread.
    pub(super) syncs: Vec<SyncWait<'a>>,
    /// In order of time. None lies within another.
    pub(super) batches: Vec<BatchWait<'a>>,
    /// The time in `batches`.
    pub(super) loading: Intervals,
    /// When each device is busy, in the order of the devices. They are left empty if the host never waits.
    pub(super) busy: Vec<Intervals>,
    /// From the start of the host's first span to the end of its last. It is `None` if the source has no such span.
    pub(super) extent_ns: Option<u64>,
}

pub(super) struct SyncWait<'a> {
    pub(super) id: SpanId,
    pub(super) span: &'a Span,
    call: SyncCall,
    /// Whether its thread gives the devices their work. A wait on another thread holds nothing up.
    pub(super) holds_up_launches: bool,
    /// The devices' idle time that is put down to it.
    pub(super) idle_ns: u64,
}

pub(super) struct BatchWait<'a> {
    pub(super) span: &'a Span,
    pub(super) call: BatchCall,
}

#[derive(Clone, Copy)]
enum Meaning {
    Sync(SyncCall),
    Batch(BatchCall),
    Step,
    Other,
}

impl<'a> HostWaits<'a> {
    pub(super) fn of(recording: &'a Recording, devices: &[DeviceWork]) -> Self {
        let mut host = Self::find(recording);
        host.drop_nested_batches();
        let has_waits = !host.syncs.is_empty() || !host.batches.is_empty();
        for device in devices {
            host.busy.push(if has_waits { busy_intervals(device) } else { Intervals::default() });
        }
        if devices.is_empty() {
            // Without an accelerator, a framework's wait for a result is just the time of the work itself.
            host.syncs.retain(|sync| sync.call == SyncCall::Blocking);
        }
        if !host.syncs.is_empty() {
            host.drop_calls_that_do_not_block(recording, devices);
            host.drop_nested_syncs();
            host.mark_launching_threads(devices);
        }
        host
    }

    fn find(recording: &'a Recording) -> Self {
        let mut meanings = vec![None; recording.strings.rows().len()];
        let mut syncs = Vec::new();
        let mut batches = Vec::new();
        let mut stepping_threads = HashSet::new();
        let mut start_ns = u64::MAX;
        let mut end_ns = 0;
        for (index, span) in recording.spans.iter().enumerate() {
            if span.kind.is_on_gpu() || span.device.is_some() || span.is_warm_up {
                continue;
            }
            if span.kind != SpanKind::Other {
                start_ns = start_ns.min(span.start_ns);
                end_ns = end_ns.max(span.end_ns());
            }
            match *meanings[span.name.index()].get_or_insert_with(|| meaning_of(&recording.strings[span.name])) {
                Meaning::Sync(call) => {
                    let id = SpanId::from_index(index);
                    syncs.push(SyncWait { id, span, call, holds_up_launches: false, idle_ns: 0 });
                }
                Meaning::Batch(call) => batches.push(BatchWait { span, call }),
                Meaning::Step if span.kind != SpanKind::Other => {
                    stepping_threads.insert(span.track);
                }
                Meaning::Step | Meaning::Other => {}
            }
        }
        // A loader on another thread than the steps' fetches batches ahead of time.
        if !stepping_threads.is_empty() {
            batches.retain(|batch| stepping_threads.contains(&batch.span.track));
        }
        let extent_ns = end_ns.checked_sub(start_ns);
        Self { syncs, batches, loading: Intervals::default(), busy: Vec::new(), extent_ns }
    }

    fn drop_nested_batches(&mut self) {
        self.batches.sort_by_key(|batch| (batch.span.start_ns, Reverse(batch.span.duration_ns)));
        self.batches.dedup_by(|inner, outer| inner.span.end_ns() <= outer.span.end_ns());
        for batch in &self.batches {
            self.loading.add(batch.span.start_ns, batch.span.end_ns());
        }
    }

    fn drop_calls_that_do_not_block(&mut self, recording: &Recording, devices: &[DeviceWork]) {
        let mut copies_by_launch = HashMap::new();
        for work in devices.iter().flat_map(DeviceWork::iter) {
            if work.span.kind == SpanKind::Copy
                && let Some(launch) = work.span.link
            {
                copies_by_launch.insert(launch, work.span.name);
            }
        }
        let busy = &self.busy;
        self.syncs.retain(|sync| {
            let copy = copies_by_launch.get(&sync.id).map(|name| &recording.strings[*name]);
            match sync.call {
                SyncCall::Blocking | SyncCall::Framework => true,
                SyncCall::Copy => !copy.is_some_and(waits::is_copy_within_device),
                SyncCall::AsyncCopy => copy.is_some_and(waits::is_pageable_copy),
                SyncCall::Free => busy.iter().any(|busy| busy.overlap_ns(sync.span.start_ns, sync.span.end_ns()) > 0),
            }
        });
    }

    /// A runtime call may show its driver call within it, and a framework's wait either of those.
    fn drop_nested_syncs(&mut self) {
        self.syncs.sort_by_key(|sync| (sync.span.start_ns, Reverse(sync.span.duration_ns)));
        let mut ends_by_thread = HashMap::<u16, u64>::new();
        self.syncs.retain(|sync| {
            let end_ns = ends_by_thread.entry(sync.span.track).or_default();
            let is_outermost = sync.span.start_ns >= *end_ns;
            if is_outermost {
                *end_ns = sync.span.end_ns();
            }
            is_outermost
        });
    }

    fn mark_launching_threads(&mut self, devices: &[DeviceWork]) {
        let mut is_launching = vec![false; usize::from(u16::MAX) + 1];
        for launch in devices.iter().flat_map(DeviceWork::iter).filter_map(|work| work.launch) {
            is_launching[usize::from(launch.track)] = true;
        }
        for sync in &mut self.syncs {
            sync.holds_up_launches = sync.call == SyncCall::Framework || is_launching[usize::from(sync.span.track)];
        }
    }
}

fn meaning_of(name: &str) -> Meaning {
    if let Some(call) = waits::sync_call(name) {
        Meaning::Sync(call)
    } else if let Some(call) = waits::batch_call(name) {
        Meaning::Batch(call)
    } else if pytorch::is_step(name) {
        Meaning::Step
    } else {
        Meaning::Other
    }
}

fn busy_intervals(device: &DeviceWork) -> Intervals {
    let mut busy = Intervals::default();
    for work in device.iter() {
        busy.add(work.span.start_ns, work.span.end_ns());
    }
    busy
}
