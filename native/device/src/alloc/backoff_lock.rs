//! A lock for work that takes some tens of nanoseconds, and now and then milliseconds.
//!
//! The standard mutex has to learn on each release whether a thread is asleep, which costs as much as placing a block.
//! Here a release is a plain store, and a thread that finds the lock taken looks again after ever longer pauses. The
//! holder meanwhile keeps the pool in its own core's cache, and so gets through a burst of requests at full speed.

use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};
use std::{hint, thread};

/// Moving a pool to another core's cache takes about this long, so looking again sooner would gain nothing.
const FIRST_PAUSE: Duration = Duration::from_nanos(500);
/// A longer pause is slept, since the holder is then in a call to the driver or has lost its core.
const LONGEST_SPIN: Duration = Duration::from_micros(16);
const LONGEST_PAUSE: Duration = Duration::from_micros(200);

pub(super) type BackoffGuard<'a, T> = SpinMutexGuard<'a, T>;

pub(super) struct BackoffLock<T>(SpinMutex<T>);

// Its one user leaves the pool consistent after a panic, so an allocator may be used across `catch_unwind`.
impl<T> UnwindSafe for BackoffLock<T> {}
impl<T> RefUnwindSafe for BackoffLock<T> {}

impl<T> BackoffLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> BackoffGuard<'_, T> {
        match self.0.try_lock() {
            Some(guard) => guard,
            None => self.wait(),
        }
    }

    #[cold]
    fn wait(&self) -> BackoffGuard<'_, T> {
        let mut pause = FIRST_PAUSE;
        loop {
            pause_for(pause);
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

fn pause_for(pause: Duration) {
    if pause > LONGEST_SPIN {
        return thread::sleep(pause);
    }
    let started = Instant::now();
    while started.elapsed() < pause {
        hint::spin_loop();
    }
}
