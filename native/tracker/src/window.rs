//! What the tracker does while the hook runs PyTorch's profiler: it counts events, and lists the modules that run.

use crate::python;
use crate::settings::PyObject;
use crate::tables::{FastSet, NO_ROW};
use crate::tracker::{self, Tracker};
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

static IS_OPEN: AtomicBool = AtomicBool::new(false);
static EVENT_COUNT: AtomicU64 = AtomicU64::new(0);
static MAX_EVENTS: AtomicU64 = AtomicU64::new(0);
/// How many events an op counts as.
static EVENTS_PER_OP: AtomicU64 = AtomicU64::new(1);
/// When the window became full, or 0.
static FULL_AT_NS: AtomicU64 = AtomicU64::new(0);

/// PyTorch's `at::enableRecordFunction`, which switches the profiling of ops for the calling thread.
pub(crate) static ENABLE_RECORD_FUNCTION: OnceLock<extern "C" fn(bool)> = OnceLock::new();

thread_local! {
    static IS_WINDOW_THREAD: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    /// Has the main thread run the Python handler of a signal. Any thread may call it at any time.
    safe fn PyErr_SetInterruptEx(signal: c_int) -> c_int;
}

/// The modules that have been called, in the order of their first calls.
#[derive(Default)]
pub(crate) struct WindowModules {
    seen: FastSet<(PyObject, String)>,
    pub(crate) calls: Vec<FirstCall>,
}

pub(crate) struct FirstCall {
    pub(crate) class: String,
    /// The number of the module's name.
    pub(crate) module: u32,
}

pub(crate) fn open(max_events: u64, events_per_op: u64) {
    let mut tracker = tracker::lock();
    let now_ns = tracker.now_ns();
    for device in tracker.devices.values_mut() {
        device.open_window(now_ns);
    }
    tracker.window_modules = Some(WindowModules::default());
    EVENT_COUNT.store(0, Ordering::SeqCst);
    FULL_AT_NS.store(0, Ordering::SeqCst);
    MAX_EVENTS.store(max_events, Ordering::SeqCst);
    EVENTS_PER_OP.store(events_per_op, Ordering::SeqCst);
    IS_WINDOW_THREAD.set(true);
    IS_OPEN.store(true, Ordering::SeqCst);
}

pub(crate) fn close() {
    IS_OPEN.store(false, Ordering::SeqCst);
    IS_WINDOW_THREAD.set(false);
    stop_keeping_blocks();
}

/// Returns the present time.
fn stop_keeping_blocks() -> u64 {
    let mut tracker = tracker::lock();
    let now_ns = tracker.now_ns();
    for device in tracker.devices.values_mut() {
        device.close_window(now_ns);
    }
    now_ns
}

pub(crate) fn is_open() -> bool {
    IS_OPEN.load(Ordering::Relaxed)
}

pub(crate) fn event_count() -> u64 {
    EVENT_COUNT.load(Ordering::SeqCst)
}

pub(crate) fn full_at_ns() -> u64 {
    FULL_AT_NS.load(Ordering::SeqCst)
}

pub(crate) fn count_op() {
    for _ in 0..EVENTS_PER_OP.load(Ordering::Relaxed) {
        count_event();
    }
}

/// Counts something that the profiler keeps. The caller must not hold the tracker's lock.
pub(crate) fn count_event() {
    if !is_open() {
        return;
    }
    let count = EVENT_COUNT.fetch_add(1, Ordering::Relaxed);
    let max_events = MAX_EVENTS.load(Ordering::Relaxed);
    if count == max_events
        && let Some(settings) = tracker::running()
    {
        FULL_AT_NS.store(stop_keeping_blocks(), Ordering::SeqCst);
        PyErr_SetInterruptEx(settings.tick_signal);
    }
    // The hook may get no chance to close the window for a long time, as in a backward pass.
    if count >= max_events
        && IS_WINDOW_THREAD.get()
        && let Some(enable) = ENABLE_RECORD_FUNCTION.get()
    {
        enable(false);
    }
}

impl Tracker {
    /// # Safety
    /// The module must be live.
    pub(crate) unsafe fn note_module_call(&mut self, module: PyObject) {
        let Some(modules) = &mut self.window_modules else { return };
        // SAFETY: The caller promises this.
        let class = unsafe { python::class_name(module) };
        if full_at_ns() == 0 && modules.seen.insert((module, class.clone())) {
            let name = self.stacks.modules.get(&module).copied().unwrap_or(NO_ROW);
            modules.calls.push(FirstCall { class, module: name });
        }
    }
}
