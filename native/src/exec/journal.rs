//! The recording of a session, which goes to its file as the run proceeds.

use anyhow::Result;
use highwater_core::Recording;
use highwater_core::live::RunLog;
use std::cell::{Cell, RefCell};
use std::time::Instant;

/// The most that a killed run loses, beyond the op that it was in.
const FLUSH_NS: u64 = 250_000_000;

/// Takes the recording's bytes, in order.
pub type Sink = Box<dyn FnMut(&[u8]) -> Result<()>>;

pub(crate) struct Journal {
    /// `None` if nothing is recorded.
    open: RefCell<Option<(RunLog, Sink)>>,
    started: Instant,
    flushed_ns: Cell<u64>,
}

impl Journal {
    pub(crate) fn new(open: Option<(RunLog, Sink)>) -> Self {
        Self { open: RefCell::new(open), started: Instant::now(), flushed_ns: Cell::new(0) }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.borrow().is_some()
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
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
