//! The recording of a session, which goes to its file as the run proceeds.

use anyhow::Result;
use highwater_core::Recording;
use highwater_core::live::RunLog;
use std::cell::{Cell, RefCell};
use std::time::Instant;

/// How often allocations are written out within a step. Its times follow when it ends.
const FLUSH_NS: u64 = 250_000_000;

/// Takes the recording's bytes, in order.
pub type Sink = Box<dyn FnMut(&[u8]) -> Result<()>>;

pub(crate) struct Journal {
    /// `None` if nothing is recorded.
    open: RefCell<Option<(RunLog, Sink)>>,
    started: Instant,
    paused_ns: Cell<u64>,
    flushed_ns: Cell<u64>,
}

impl Journal {
    pub(crate) fn new(open: Option<(RunLog, Sink)>) -> Self {
        Self { open: RefCell::new(open), started: Instant::now(), paused_ns: Cell::new(0), flushed_ns: Cell::new(0) }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.borrow().is_some()
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64 - self.paused_ns.get()
    }

    /// Stops the clock for work that is no part of the model.
    pub(super) fn pause<T>(&self, work: impl FnOnce() -> T) -> T {
        let (before_ns, result) = (self.now_ns(), work());
        self.paused_ns.set(self.paused_ns.get() + self.now_ns() - before_ns);
        result
    }

    pub(super) fn paused_ns(&self) -> u64 {
        self.paused_ns.get()
    }

    /// Gives `entry` the log and the time.
    pub(super) fn write(&self, entry: impl FnOnce(&mut RunLog, u64)) {
        if let Some((log, _)) = &mut *self.open.borrow_mut() {
            entry(log, self.now_ns());
        }
    }

    pub(super) fn flush(&self) -> Result<()> {
        self.flushed_ns.set(self.now_ns());
        self.open.borrow_mut().as_mut().map_or(Ok(()), |(log, sink)| sink(&log.take_bytes(false)))
    }

    pub(super) fn flush_if_due(&self, now_ns: u64) -> Result<()> {
        if now_ns > self.flushed_ns.get() + FLUSH_NS { self.flush() } else { Ok(()) }
    }

    /// What is live now stays live in the recording.
    pub(super) fn close(&self, file: &str) -> Result<Option<Recording>> {
        let Some((mut log, mut sink)) = self.open.take() else { return Ok(None) };
        sink(&log.take_bytes(true))?;
        Ok(Some(log.finish(file)))
    }
}
