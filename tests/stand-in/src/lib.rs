//! A stand-in for NVIDIA's driver, for tests on machines without a GPU. It is never part of the product.
//!
//! Device memory is host memory, and each stream is a thread, so work really does run later. It refuses what CUDA
//! refuses: a call with no current context, a size off the granularity, access to memory that is not mapped.
//!
//! Each function is the driver's of the same name, and has the safety conditions of NVIDIA's documentation.
#![cfg(unix)]
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod context;
mod control;
mod memory;
mod streams;

use std::ffi::c_int;

type Status = Result<(), c_int>;

const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
const NOT_INITIALIZED: c_int = 3;
const INVALID_DEVICE: c_int = 101;
const INVALID_CONTEXT: c_int = 201;
const INVALID_HANDLE: c_int = 400;
const ILLEGAL_ADDRESS: c_int = 700;
const NOT_SUPPORTED: c_int = 801;

fn require(holds: bool, code: c_int) -> Status {
    if holds { Ok(()) } else { Err(code) }
}

/// Exports functions that first pass the named check, and can be counted and made to fail.
macro_rules! driver {
    ($($check:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            let run = || -> $crate::Status {
                $crate::control::enter(stringify!($name))?;
                $crate::context::$check()?;
                $body
            };
            run().err().unwrap_or(0)
        }
    )*};
}
use driver;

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
