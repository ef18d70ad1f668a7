//! Runs long work without the GIL, and stops waiting for it at Ctrl-C.

use highwater_files::printable;
use highwater_files::recordings::THREAD_STACK_BYTES;
use pyo3::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pyo3::import_exception!(highwater._errors, HighwaterError);

/// The exception with the message that the command would print.
pub(crate) fn exception(error: impl Into<anyhow::Error>) -> PyErr {
    HighwaterError::new_err(printable(&format!("{:#}", error.into())))
}

/// Tells work that nobody waits for its result any more.
#[derive(Clone, Default)]
pub(crate) struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub(crate) fn check(&self) -> std::io::Result<()> {
        // Readers retry an error of the kind `Interrupted`, so this is another.
        if self.0.load(Ordering::Relaxed) { Err(std::io::Error::other("the work was cancelled")) } else { Ok(()) }
    }
}

/// Runs `work` on a thread of its own, while this one runs Python's signal handlers.
///
/// If a handler raises, this returns at once. The work goes on until it next checks its [`Cancellation`], and its
/// result is dropped. An analysis has no place to check, which is why it cannot run on the caller's thread.
pub(crate) fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Cancellation) -> anyhow::Result<T> + Send + 'static,
) -> PyResult<T> {
    let cancellation = Cancellation::default();
    let workers_cancellation = cancellation.clone();
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(move || {
        let _ = sender.send(work(&workers_cancellation));
    })?;

    // What is used without the GIL must be `Sync`, and a receiver is not.
    let receiver = Mutex::new(receiver);
    let wait = || receiver.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(SIGNAL_CHECK_INTERVAL);
    loop {
        match py.detach(wait) {
            Ok(result) => {
                // A thread that was still ending would make Python warn about the program's next fork.
                let _ = worker.join();
                return result.map_err(exception);
            }
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(worker.join().expect_err("only a panic ends the work without a result"))
            }
            Err(RecvTimeoutError::Timeout) => {
                py.check_signals().inspect_err(|_| cancellation.0.store(true, Ordering::Relaxed))?;
            }
        }
    }
}
