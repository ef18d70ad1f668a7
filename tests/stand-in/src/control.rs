//! What tests can set and see, beyond the driver's own functions.

use crate::Status;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;

pub(crate) struct Control {
    pub(crate) capacity: usize,
    pub(crate) can_map: bool,
    /// Set by work that touches memory it may not. As in CUDA, every later call then fails.
    pub(crate) sticky_error: Option<c_int>,
    calls: BTreeMap<&'static str, u64>,
    /// By function: how many more calls succeed, and the code of the one after.
    faults: BTreeMap<String, (u32, c_int)>,
}

const FRESH: Control =
    Control { capacity: 1 << 30, can_map: true, sticky_error: None, calls: BTreeMap::new(), faults: BTreeMap::new() };

pub(crate) static CONTROL: Mutex<Control> = Mutex::new(FRESH);

pub(crate) fn enter(function: &'static str) -> Status {
    let mut control = CONTROL.lock().unwrap();
    *control.calls.entry(function).or_default() += 1;
    match control.faults.get_mut(function) {
        Some((0, _)) => Err(control.faults.remove(function).unwrap().1),
        Some((successes, _)) => {
            *successes -= 1;
            Ok(())
        }
        None => Ok(()),
    }
}

/// Forgets all faults, and sets what kind of device this is.
#[unsafe(no_mangle)]
extern "C" fn standInReset(capacity: usize, can_map: bool) {
    *CONTROL.lock().unwrap() = Control { capacity, can_map, ..FRESH };
}

/// Makes one call of a function fail, after some more have succeeded.
#[unsafe(no_mangle)]
unsafe extern "C" fn standInFail(function: *const c_char, successes: u32, code: c_int) {
    // SAFETY: The caller passes a C string.
    let function = unsafe { CStr::from_ptr(function) }.to_string_lossy().into_owned();
    CONTROL.lock().unwrap().faults.insert(function, (successes, code));
}

#[unsafe(no_mangle)]
extern "C" fn standInCalls() -> u64 {
    CONTROL.lock().unwrap().calls.values().sum()
}

/// How often the host has waited for a stream.
#[unsafe(no_mangle)]
extern "C" fn standInWaits() -> u64 {
    let control = CONTROL.lock().unwrap();
    ["cuEventSynchronize", "cuStreamSynchronize"].iter().filter_map(|function| control.calls.get(function)).sum()
}

/// How many allocations, ranges, physical handles, events and other objects have not been given back.
#[unsafe(no_mangle)]
extern "C" fn standInOutstanding() -> usize {
    crate::memory::outstanding() + crate::OBJECTS.load(std::sync::atomic::Ordering::SeqCst)
}
