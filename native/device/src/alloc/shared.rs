//! A pool behind a lock. A request that finds the pool full can wait for other threads to free memory.

use super::{BackoffGuard, BackoffLock, Condvar, Mutex};
use highwater_core::alloc::{AllocError, Annotation, Block, Pool, Request, SubAllocator};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

pub(super) struct SharedPool<D: SubAllocator> {
    state: BackoffLock<LockedPool<D>>,
    /// Guards no data. It only keeps `room_made` from being signalled before a waiter has begun to wait.
    waiting_room: Mutex<()>,
    room_made: Condvar,
}

pub(super) struct LockedPool<D: SubAllocator> {
    pub(super) pool: Pool<D>,
    /// Waiting threads are counted because a notification costs a system call even if none is waiting.
    waiting_threads: usize,
}

impl<D: SubAllocator> SharedPool<D> {
    pub(super) fn new(pool: Pool<D>) -> Self {
        let state = BackoffLock::new(LockedPool { pool, waiting_threads: 0 });
        Self { state, waiting_room: Mutex::new(()), room_made: Condvar::new() }
    }

    #[inline]
    pub(super) fn lock(&self) -> BackoffGuard<'_, LockedPool<D>> {
        // A caller's `freed_by` can only panic before the pool is changed, so the lock needs no poisoning.
        self.state.lock()
    }

    /// Every function from `Allocation::new` down to the policy is inlined, so that the block stays in registers.
    /// Copying it through memory at each level would take a third of the time.
    #[inline(always)]
    pub(super) fn allocate(
        &self,
        request: &Request,
        annotation: Option<&Annotation>,
        retry_limit: Duration,
    ) -> Result<Block, AllocError> {
        let mut state = self.lock();
        let mut first_failure = None;
        loop {
            match state.pool.allocate(request, annotation) {
                Ok(block) => return Ok(block),
                Err(error) => state = self.wait_for_room(state, error, request, retry_limit, &mut first_failure)?,
            }
        }
    }

    /// Waits until the request is worth trying again, or returns `error` if it is not.
    ///
    /// The pool's lock or the waiting room is held from the failure until the wait begins, so no free can be missed.
    #[cold]
    fn wait_for_room<'a>(
        &'a self,
        mut state: BackoffGuard<'a, LockedPool<D>>,
        error: AllocError,
        request: &Request,
        retry_limit: Duration,
        first_failure: &mut Option<Instant>,
    ) -> Result<BackoffGuard<'a, LockedPool<D>>, AllocError> {
        if !request.retry_on_failure || !could_fit_later(request, &error) {
            return Err(error);
        }
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        let Some(time_left) = retry_limit.checked_sub(waited) else {
            return Err(error);
        };

        state.waiting_threads += 1;
        let waiting_room = self.waiting_room.lock().unwrap_or_else(PoisonError::into_inner);
        drop(state);
        drop(self.room_made.wait_timeout(waiting_room, time_left));
        let mut state = self.lock();
        state.waiting_threads -= 1;
        Ok(state)
    }

    #[inline]
    pub(super) fn free(&self, block: Block) {
        let mut state = self.lock();
        state.pool.free(block);
        self.wake_waiting_threads(&state);
    }

    pub(super) fn set_safe_frontier(&self, count: u64) {
        let mut state = self.lock();
        state.pool.set_safe_frontier(count);
        self.wake_waiting_threads(&state);
    }

    #[inline]
    fn wake_waiting_threads(&self, state: &LockedPool<D>) {
        if state.waiting_threads > 0 {
            self.signal_room();
        }
    }

    #[cold]
    fn signal_room(&self) {
        let _waiting_room = self.waiting_room.lock();
        self.room_made.notify_all();
    }
}

/// Frees can help only a request that ran out of memory and is no larger than the pool's limit.
fn could_fit_later(request: &Request, error: &AllocError) -> bool {
    let AllocError::OutOfMemory(oom) = error else {
        return false;
    };
    oom.stats.limit_bytes.is_some_and(|limit| request.bytes <= limit)
}
