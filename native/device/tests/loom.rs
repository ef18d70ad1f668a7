//! Every interleaving of a waiting request with what makes room for it.
//!
//! Loom's waits never time out, so a wake-up that is lost shows as a deadlock.

#[path = "../src/alloc/shared.rs"]
mod shared;

use highwater_core::alloc::{Policy, Pool, Request, SimulatedDevice};
use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use loom::sync::{Arc, Condvar, Mutex, MutexGuard as BackoffGuard};
use loom::thread;
use shared::SharedPool;
use std::time::Duration;

const POOL_BYTES: u64 = 1024;
const RETRY_LIMIT: Duration = Duration::from_secs(3600);

/// Loom's mutex stands in for the pool's lock, since loom cannot explore a loop that looks again and again.
struct BackoffLock<T>(Mutex<T>);

impl<T> BackoffLock<T> {
    fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    fn lock(&self) -> BackoffGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

fn small_pool() -> Pool<SimulatedDevice> {
    Pool::new(&Policy::Bfc { allow_growth: false }, SimulatedDevice::new(POOL_BYTES))
}

#[test]
fn every_waiter_gets_its_turn() {
    loom::model(|| {
        let shared = Arc::new(SharedPool::new(small_pool()));
        let first = shared.allocate(&Request::new(POOL_BYTES), None, RETRY_LIMIT).unwrap();
        let mut waiters = Vec::new();
        for _ in 0..2 {
            let shared = shared.clone();
            waiters.push(thread::spawn(move || {
                let block = shared.allocate(&Request::new(POOL_BYTES), None, RETRY_LIMIT).unwrap();
                shared.free(block);
            }));
        }
        shared.free(first);
        for waiter in waiters {
            waiter.join().unwrap();
        }
        let stats = shared.lock().pool.stats();
        assert_eq!(stats.allocations, 3);
        assert_eq!(stats.peak_allocated_bytes, POOL_BYTES);
        assert_eq!(stats.allocated_bytes, 0);
    });
}

#[test]
fn memory_freed_too_late_is_handed_out_only_once_the_frontier_passes_it() {
    loom::model(|| {
        let shared = Arc::new(SharedPool::new(small_pool().stamp_frees()));
        let is_work_done = Arc::new(AtomicU64::new(0));
        let first = shared.allocate(&Request::new(POOL_BYTES), None, RETRY_LIMIT).unwrap();
        let waiter = thread::spawn({
            let shared = shared.clone();
            let is_work_done = is_work_done.clone();
            move || {
                let block = shared.allocate(&Request::new(POOL_BYTES).freed_by(&|| 0), None, RETRY_LIMIT).unwrap();
                assert_eq!(is_work_done.load(SeqCst), 1);
                shared.free(block);
            }
        });
        shared.free(first);
        is_work_done.store(1, SeqCst);
        shared.set_safe_frontier(2);
        waiter.join().unwrap();
    });
}

#[test]
fn freed_by_is_asked_again_after_each_wait() {
    loom::model(|| {
        let shared = Arc::new(SharedPool::new(small_pool().stamp_frees()));
        let tolerated = Arc::new(AtomicU64::new(0));
        let first = shared.allocate(&Request::new(POOL_BYTES), None, RETRY_LIMIT).unwrap();
        let address = first.address();
        let waiter = thread::spawn({
            let shared = shared.clone();
            let tolerated = tolerated.clone();
            move || {
                shared
                    .allocate(&Request::new(POOL_BYTES).freed_by(&|| tolerated.load(SeqCst)), None, RETRY_LIMIT)
                    .unwrap()
            }
        });
        tolerated.store(1, SeqCst);
        shared.free(first);
        assert_eq!(waiter.join().unwrap().address(), address);
    });
}
