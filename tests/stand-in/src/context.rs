//! One device, and its primary context.

use crate::control::CONTROL;
use crate::*;
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

const CONTEXT: usize = 0xc0;
const MULTIPROCESSOR_COUNT: c_int = 16;
const VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_int = 102;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);
static RETAINED: AtomicUsize = AtomicUsize::new(0);
// It is never dropped, since a program still frees memory while its threads end.
thread_local!(static STACK: ManuallyDrop<RefCell<Vec<usize>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) });

fn stack<T>(work: impl FnOnce(&mut Vec<usize>) -> T) -> T {
    STACK.with(|stack| work(&mut stack.borrow_mut()))
}

pub(crate) fn always() -> Status {
    Ok(())
}

pub(crate) fn initialised() -> Status {
    require(IS_INITIALISED.load(SeqCst), NOT_INITIALIZED)
}

pub(crate) fn in_context() -> Status {
    initialised()?;
    require(RETAINED.load(SeqCst) > 0 && stack(|stack| !stack.is_empty()), INVALID_CONTEXT)?;
    CONTROL.lock().unwrap().sticky_error.map_or(Ok(()), Err)
}

/// As the runtime does, it makes the primary context current on a thread that has none.
pub(crate) fn primary() -> Status {
    IS_INITIALISED.store(true, SeqCst);
    if stack(|stack| stack.is_empty()) {
        RETAINED.fetch_add(1, SeqCst);
        stack(|stack| stack.push(CONTEXT));
    }
    in_context()
}

fn check_device(device: c_int) -> Status {
    require(device == 0, INVALID_DEVICE)
}

driver! {
    always fn cuInit(flags: c_uint) {
        IS_INITIALISED.store(true, SeqCst);
        require(flags == 0, INVALID_VALUE)
    }

    always fn cuGetErrorString(code: c_int, text: Out<*const c_char>) {
        let known = match code {
            OUT_OF_MEMORY => c"out of memory",
            INVALID_CONTEXT => c"no context is current",
            ILLEGAL_ADDRESS => c"memory was accessed that is not mapped",
            _ => c"refused by the stand-in",
        };
        text.set(known.as_ptr())
    }

    initialised fn cuDeviceGetCount(count: Out<c_int>) {
        count.set(1)
    }

    initialised fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) {
        check_device(ordinal).and_then(|()| device.set(0))
    }

    initialised fn cuDeviceGetName(name: Out<[u8; 9]>, length: c_int, device: c_int) {
        check_device(device).and(require(length >= 9, INVALID_VALUE)).and_then(|()| name.set(*b"stand-in\0"))
    }

    initialised fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) {
        check_device(device).and_then(|()| bytes.set(CONTROL.lock().unwrap().capacity))
    }

    initialised fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, device: c_int) {
        check_device(device)?;
        match attribute {
            MULTIPROCESSOR_COUNT => value.set(1),
            VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => value.set(CONTROL.lock().unwrap().can_map.into()),
            _ => Err(INVALID_VALUE),
        }
    }

    always fn cuDriverGetVersion(version: Out<c_int>) {
        version.set(12_000)
    }

    initialised fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: c_int) {
        check_device(device)?;
        RETAINED.fetch_add(1, SeqCst);
        context.set(CONTEXT)
    }

    initialised fn cuDevicePrimaryCtxRelease_v2(device: c_int) {
        check_device(device)?;
        RETAINED.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).map(drop).map_err(|_| INVALID_CONTEXT)
    }

    initialised fn cuCtxPushCurrent_v2(context: usize) {
        require(context == CONTEXT, INVALID_CONTEXT).map(|()| stack(|stack| stack.push(context)))
    }

    initialised fn cuCtxPopCurrent_v2(context: Out<usize>) {
        context.set(stack(Vec::pop).ok_or(INVALID_CONTEXT)?)
    }
}
