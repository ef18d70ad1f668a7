//! A stand-in for NVIDIA's driver, cuDNN and cuBLASLt, for tests on machines without a GPU. It is never part of the product.
//!
//! Device memory is host memory, and each stream is a thread, so work really does run later. It refuses what CUDA
//! refuses: a call with no current context, a size off the granularity, access to memory that is not mapped.
//!
//! Each function is NVIDIA's of the same name, and has the safety conditions of NVIDIA's documentation.
#![cfg(unix)]
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod arithmetic;
mod context;
mod control;
mod cublaslt;
mod cudnn;
mod kernels;
mod memory;
mod runtime;
mod streams;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

type Status = Result<(), c_int>;

const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
const NOT_INITIALIZED: c_int = 3;
const INVALID_DEVICE: c_int = 101;
const INVALID_CONTEXT: c_int = 201;
const INVALID_HANDLE: c_int = 400;
const NOT_READY: c_int = 600;
const ILLEGAL_ADDRESS: c_int = 700;
const NOT_SUPPORTED: c_int = 801;

fn require(holds: bool, code: c_int) -> Status {
    if holds { Ok(()) } else { Err(code) }
}

/// Exports functions that first pass the named check, and can be counted and made to fail.
macro_rules! driver {
    ($($check:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            let run = || -> $crate::Status {
                $crate::control::enter(stringify!($name))?;
                $check()?;
                $body
            };
            run().err().unwrap_or(0)
        }
    )*};
}
use driver;

/// Exports the functions that make and destroy each table's objects.
macro_rules! handles {
    ($unknown:ident; $($table:ident: $check:ident $create:ident, $destroy:ident;)*) => {$(
        driver! {
            $check fn $create(handle: Out<usize>) {
                handle.set($table.add(Default::default()))
            }

            $check fn $destroy(handle: usize) {
                $table.remove(handle, $unknown)
            }
        }
    )*};
}
use handles;

/// How many objects all the tables hold.
static OBJECTS: AtomicUsize = AtomicUsize::new(0);

/// Objects by handle. No two tables share one, so a handle of the wrong kind gives the code `unknown`.
struct Table<T>(Mutex<BTreeMap<usize, T>>);

impl<T: Clone> Table<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn add(&self, object: T) -> usize {
        static MADE: AtomicUsize = AtomicUsize::new(1);
        let handle = MADE.fetch_add(1, Ordering::SeqCst) << 8;
        OBJECTS.fetch_add(1, Ordering::SeqCst);
        self.0.lock().unwrap().insert(handle, object);
        handle
    }

    fn get(&self, handle: usize, unknown: c_int) -> Result<T, c_int> {
        self.0.lock().unwrap().get(&handle).cloned().ok_or(unknown)
    }

    fn change(&self, handle: usize, unknown: c_int, change: impl FnOnce(&mut T)) -> Status {
        self.0.lock().unwrap().get_mut(&handle).map(change).ok_or(unknown)
    }

    fn remove(&self, handle: usize, unknown: c_int) -> Status {
        self.0.lock().unwrap().remove(&handle).ok_or(unknown)?;
        OBJECTS.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    }
}

/// A pointer through which a function returns a value.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn set(&self, value: T) -> Status {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: Only the driver's callers make these, from pointers that they may write through.
        unsafe { self.0.write(value) };
        Ok(())
    }
}
