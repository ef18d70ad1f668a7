//! Tells a front end how far a search has come.

/// How many replays a search has made, and how many it expects to make in all.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SearchProgress {
    pub finished_replays: u64,
    /// This is an estimate, and can change either way.
    pub expected_replays: u64,
}

/// Counts the replays of a search for a watcher.
pub(crate) struct ReplayCounter<'a> {
    started_replays: u64,
    watch: &'a mut dyn FnMut(SearchProgress),
}

impl<'a> ReplayCounter<'a> {
    pub(crate) fn new(watch: &'a mut dyn FnMut(SearchProgress)) -> Self {
        Self { started_replays: 0, watch }
    }

    /// Announces a replay, which is expected to be followed by `later_replays` more.
    pub(crate) fn start_replay(&mut self, later_replays: u64) {
        let finished_replays = self.started_replays;
        self.started_replays += 1;
        (self.watch)(SearchProgress { finished_replays, expected_replays: self.started_replays + later_replays });
    }
}
