//! Intermediate results that several analyses of one recording share.

use super::callers::Callers;
use super::contexts::Contexts;
use super::origins::{Attribution, DeviceAnalysis};
use super::span_work::SpanWork;
use crate::Recording;
use std::sync::OnceLock;

/// Each result is computed when it is first needed. A cache belongs to the recording that it was made for, which must
/// not change afterwards.
pub(crate) struct AnalysisCache {
    contexts: OnceLock<Contexts>,
    callers: OnceLock<Callers>,
    span_work: OnceLock<SpanWork>,
    /// One for each device.
    attributions: Vec<OnceLock<Attribution>>,
    spans_end_ns: OnceLock<u64>,
}

impl AnalysisCache {
    pub(crate) fn new(recording: &Recording) -> Self {
        Self {
            contexts: OnceLock::new(),
            callers: OnceLock::new(),
            span_work: OnceLock::new(),
            attributions: recording.memory.iter().map(|_| OnceLock::new()).collect(),
            spans_end_ns: OnceLock::new(),
        }
    }
}

/// A recording together with its cache.
#[derive(Clone, Copy)]
pub(crate) struct Analysis<'a> {
    pub(crate) recording: &'a Recording,
    cache: &'a AnalysisCache,
}

impl<'a> Analysis<'a> {
    pub(crate) fn new(recording: &'a Recording, cache: &'a AnalysisCache) -> Self {
        Self { recording, cache }
    }

    pub(crate) fn contexts(self) -> &'a Contexts {
        self.cache.contexts.get_or_init(|| Contexts::of(self.recording))
    }

    pub(crate) fn callers(self) -> &'a Callers {
        self.cache.callers.get_or_init(|| Callers::of(self.recording))
    }

    pub(crate) fn span_work(self) -> &'a SpanWork {
        self.cache.span_work.get_or_init(|| SpanWork::of(self))
    }

    pub(crate) fn spans_end_ns(self) -> u64 {
        *self.cache.spans_end_ns.get_or_init(|| self.recording.spans_end_ns())
    }

    /// The device at this position in the recording, if there is one.
    pub(crate) fn device(self, index: usize) -> Option<DeviceAnalysis<'a>> {
        let recording = self.recording;
        let memory = recording.memory.get(index)?;
        let contexts = self.contexts();
        let attribution = self.cache.attributions[index].get_or_init(|| Attribution::of(recording, contexts, memory));
        Some(DeviceAnalysis { recording, memory, contexts, attribution })
    }

    pub(crate) fn devices(self) -> impl Iterator<Item = DeviceAnalysis<'a>> {
        (0..self.recording.memory.len()).filter_map(move |index| self.device(index))
    }
}
