//! Streams, which are threads; events; and the work that tests queue.

use crate::context::in_context;
use crate::control::CONTROL;
use crate::*;
use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

type Work = Box<dyn FnOnce() + Send>;
/// When a stream reached some point, once it has.
type Reached = Arc<OnceLock<Instant>>;

struct Queues {
    streams: BTreeMap<usize, Sender<Work>>,
    handles_made: usize,
}

fn queues() -> MutexGuard<'static, Queues> {
    static QUEUES: Mutex<Queues> = Mutex::new(Queues { streams: BTreeMap::new(), handles_made: 0 });
    QUEUES.lock().unwrap()
}

/// Whether each is timed, and where it was last recorded.
static EVENTS: Table<(bool, Option<Reached>)> = Table::new();

impl Queues {
    fn new_handle(&mut self) -> usize {
        self.handles_made += 1;
        self.handles_made << 8
    }
}

fn spawn_stream() -> Sender<Work> {
    let (sender, receiver) = mpsc::channel::<Work>();
    std::thread::spawn(move || receiver.into_iter().for_each(|work| work()));
    sender
}

fn enqueue(stream: usize, work: impl FnOnce() + Send + 'static) -> Status {
    let mut queues = queues();
    queues.streams.entry(0).or_insert_with(spawn_stream);
    queues.streams.get(&stream).and_then(|queue| queue.send(Box::new(work)).ok()).ok_or(INVALID_HANDLE)
}

/// Memory is checked when the work runs, which is how a free that comes too early is caught.
fn enqueue_access(stream: usize, address: usize, bytes: usize, touch: impl FnOnce() + Send + 'static) -> Status {
    enqueue_checked(stream, move || memory::access(address, bytes, touch))
}

/// As in CUDA, work that fails makes every later call fail.
pub(crate) fn enqueue_checked(stream: usize, work: impl FnOnce() -> Status + Send + 'static) -> Status {
    enqueue(stream, move || {
        if let Err(code) = work() {
            CONTROL.lock().unwrap().sticky_error = Some(code);
        }
    })
}

fn mark(stream: usize) -> Result<Reached, std::ffi::c_int> {
    let reached = Reached::default();
    let setter = reached.clone();
    enqueue(stream, move || setter.set(Instant::now()).unwrap()).map(|()| reached)
}

fn recorded(event: usize) -> Result<Option<Reached>, std::ffi::c_int> {
    Ok(EVENTS.get(event, INVALID_HANDLE)?.1)
}

fn wait(point: Option<Reached>) {
    if let Some(point) = point {
        point.wait();
    }
}

pub(crate) fn finish(stream: usize) -> Status {
    wait(Some(mark(stream)?));
    in_context()
}

pub(crate) fn finish_all() -> Status {
    let streams: Vec<usize> = queues().streams.keys().copied().collect();
    streams.into_iter().try_for_each(finish)
}

driver! {
    in_context fn cuStreamCreate(stream: Out<usize>, flags: c_uint) {
        // Streams that synchronise with the default one are not modelled.
        require(flags == 1, NOT_SUPPORTED)?;
        let mut queues = queues();
        let handle = queues.new_handle();
        queues.streams.insert(handle, spawn_stream());
        stream.set(handle)
    }

    in_context fn cuStreamDestroy_v2(stream: usize) {
        require(stream != 0 && queues().streams.remove(&stream).is_some(), INVALID_HANDLE)
    }

    in_context fn cuStreamSynchronize(stream: usize) {
        finish(stream)
    }

    in_context fn cuStreamWaitEvent(stream: usize, event: usize, flags: c_uint) {
        let point = require(flags == 0, INVALID_VALUE).and(recorded(event))?;
        enqueue(stream, || wait(point))
    }

    in_context fn cuEventCreate(event: Out<usize>, flags: c_uint) {
        require(flags < 8, INVALID_VALUE)?;
        event.set(EVENTS.add((flags & 2 == 0, None)))
    }

    in_context fn cuEventRecord(event: usize, stream: usize) {
        let point = mark(stream)?;
        EVENTS.change(event, INVALID_HANDLE, |(_, recorded)| *recorded = Some(point))
    }

    in_context fn cuEventQuery(event: usize) {
        require(recorded(event)?.is_none_or(|point| point.get().is_some()), NOT_READY)
    }

    in_context fn cuEventElapsedTime(milliseconds: Out<f32>, start: usize, end: usize) {
        let [start, end] = [start, end].map(|event| match EVENTS.get(event, INVALID_HANDLE)? {
            (true, Some(point)) => point.get().copied().ok_or(NOT_READY),
            _ => Err(INVALID_HANDLE),
        });
        milliseconds.set(end?.duration_since(start?).as_secs_f32() * 1e3)
    }

    in_context fn cuEventSynchronize(event: usize) {
        wait(recorded(event)?);
        context::in_context()
    }

    in_context fn cuEventDestroy_v2(event: usize) {
        EVENTS.remove(event, INVALID_HANDLE)
    }

    in_context fn cuLaunchHostFunc(stream: usize, function: unsafe extern "C" fn(*mut c_void), data: usize) {
        // SAFETY: The caller gave this function for this data.
        enqueue(stream, move || unsafe { function(data as _) })
    }

    in_context fn cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: usize) {
        // SAFETY: It runs only while all the bytes are mapped.
        enqueue_access(stream, address, bytes, move || unsafe { (address as *mut u8).write_bytes(value, bytes) })
    }

    // A copy from or to memory that is not pinned would not be asynchronous, so it is refused.
    in_context fn cuMemcpyHtoDAsync_v2(address: usize, host: usize, bytes: usize, stream: usize) {
        require(memory::is_pinned(host, bytes) && !memory::is_pinned(address, 1), INVALID_VALUE)?;
        // SAFETY: It runs only while the destination is mapped, and the caller keeps the source until then.
        enqueue_access(stream, address, bytes, move || unsafe { (address as *mut u8).copy_from(host as _, bytes) })
    }

    in_context fn cuMemcpyDtoHAsync_v2(host: usize, address: usize, bytes: usize, stream: usize) {
        require(memory::is_pinned(host, bytes) && !memory::is_pinned(address, 1), INVALID_VALUE)?;
        // SAFETY: It runs only while the source is mapped, and the caller keeps the destination until then.
        enqueue_access(stream, address, bytes, move || unsafe { (host as *mut u8).copy_from(address as _, bytes) })
    }
}
