//! Streams, which are threads; events; and the work that tests queue.

use crate::control::CONTROL;
use crate::*;
use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

type Work = Box<dyn FnOnce() + Send>;
/// Set once a stream has reached some point.
type Reached = Arc<OnceLock<()>>;

struct Queues {
    streams: BTreeMap<usize, Sender<Work>>,
    /// `None` until it is recorded.
    events: BTreeMap<usize, Option<Reached>>,
    handles_made: usize,
}

fn queues() -> MutexGuard<'static, Queues> {
    static QUEUES: Mutex<Queues> =
        Mutex::new(Queues { streams: BTreeMap::new(), events: BTreeMap::new(), handles_made: 0 });
    QUEUES.lock().unwrap()
}

pub(crate) fn outstanding_events() -> usize {
    queues().events.len()
}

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
    enqueue(stream, move || {
        if let Err(code) = memory::access(address, bytes, touch) {
            CONTROL.lock().unwrap().sticky_error = Some(code);
        }
    })
}

fn mark(stream: usize) -> Result<Reached, std::ffi::c_int> {
    let reached = Reached::default();
    let setter = reached.clone();
    enqueue(stream, move || *setter.get_or_init(|| ())).map(|()| reached)
}

fn recorded(event: usize) -> Result<Option<Reached>, std::ffi::c_int> {
    queues().events.get(&event).cloned().ok_or(INVALID_HANDLE)
}

fn wait(point: Option<Reached>) {
    point.iter().for_each(|point| *point.wait());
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
        wait(Some(mark(stream)?));
        context::in_context()
    }

    in_context fn cuStreamWaitEvent(stream: usize, event: usize, flags: c_uint) {
        let point = require(flags == 0, INVALID_VALUE).and(recorded(event))?;
        enqueue(stream, || wait(point))
    }

    in_context fn cuEventCreate(event: Out<usize>, flags: c_uint) {
        require(flags < 8, INVALID_VALUE)?;
        let mut queues = queues();
        let handle = queues.new_handle();
        queues.events.insert(handle, None);
        event.set(handle)
    }

    in_context fn cuEventRecord(event: usize, stream: usize) {
        let point = mark(stream)?;
        queues().events.get_mut(&event).map(|recorded| *recorded = Some(point)).ok_or(INVALID_HANDLE)
    }

    in_context fn cuEventSynchronize(event: usize) {
        wait(recorded(event)?);
        context::in_context()
    }

    in_context fn cuEventDestroy_v2(event: usize) {
        require(queues().events.remove(&event).is_some(), INVALID_HANDLE)
    }

    in_context fn cuLaunchHostFunc(stream: usize, function: unsafe extern "C" fn(*mut c_void), data: usize) {
        // SAFETY: The caller gave this function for this data.
        enqueue(stream, move || unsafe { function(data as _) })
    }

    in_context fn cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: usize) {
        // SAFETY: It runs only while all the bytes are mapped.
        enqueue_access(stream, address, bytes, move || unsafe { (address as *mut u8).write_bytes(value, bytes) })
    }

    in_context fn cuMemcpyDtoHAsync_v2(host: usize, address: usize, bytes: usize, stream: usize) {
        // SAFETY: It runs only while the source is mapped, and the caller keeps the destination until then.
        enqueue_access(stream, address, bytes, move || unsafe { (host as *mut u8).copy_from(address as _, bytes) })
    }
}
