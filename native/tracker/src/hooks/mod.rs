//! The functions that take the place of PyTorch's. Each notes what it sees, and calls the one that it replaces.

/// Declares replacements, and `redirections`, which lists them. In a body, `original` is the replaced function.
///
/// On x86-64, a C++ function that returns an object takes a pointer to room for it first, and returns that pointer.
macro_rules! hooks {
    ($original:ident; $(
        $(#[$documentation:meta])*
        $symbol:literal => fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )*) => {
        pub(super) fn redirections() -> Vec<crate::linker::Redirection> {
            use std::sync::atomic::{AtomicUsize, Ordering};
            vec![$({
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

                $(#[$documentation])*
                extern "C-unwind" fn $name($($argument: $type),*) $(-> $result)? {
                    type Function = extern "C-unwind" fn($($type),*) $(-> $result)?;
                    let address = std::ptr::with_exposed_provenance::<()>(ORIGINAL.load(Ordering::Relaxed));
                    // SAFETY: The address is stored before any call is redirected, and the symbol tells its type.
                    let $original = unsafe { std::mem::transmute::<*const (), Function>(address) };
                    $body
                }
                crate::linker::Redirection { symbol: $symbol, replacement: $name as *const (), original: &ORIGINAL }
            }),*]
        }
    };
}

mod autograd;
mod calls;
mod memory;
pub(crate) mod open_ranges;
mod scope;
mod tensors;

use crate::{linker, window};
use std::ffi::CStr;

/// The libraries whose calls are redirected.
const LIBRARY_PREFIXES: [&str; 2] = ["libc10", "libtorch_"];
const ENABLE_RECORD_FUNCTION: &CStr = c"_ZN2at20enableRecordFunctionEb";
const IS_MEMORY_PROFILED: &CStr = c"_ZN3c1022memoryProfilingEnabledEv";

pub(crate) fn install() {
    let mut redirections = memory::redirections();
    redirections.extend(tensors::redirections());
    redirections.extend(autograd::redirections());
    redirections.extend(calls::redirections());
    redirections.extend(open_ranges::redirections());

    for library in linker::libraries(&LIBRARY_PREFIXES) {
        // SAFETY: Each symbol's name spells out the parameters that are given for it.
        unsafe {
            if let Some(address) = library.resolve(ENABLE_RECORD_FUNCTION) {
                window::ENABLE_RECORD_FUNCTION.get_or_init(|| std::mem::transmute(address));
            }
            if let Some(address) = library.resolve(IS_MEMORY_PROFILED) {
                memory::IS_MEMORY_PROFILED.get_or_init(|| std::mem::transmute(address));
            }
            library.redirect(&redirections);
        }
    }
}

/// The function that takes the place of one by which PyTorch's allocators report to its profiler.
pub(crate) fn memory_replacement(symbol: &CStr) -> Option<*const ()> {
    let redirection = memory::redirections().into_iter().find(|redirection| redirection.symbol == symbol)?;
    let is_installed = redirection.original.load(std::sync::atomic::Ordering::SeqCst) != 0;
    if is_installed { Some(redirection.replacement) } else { None }
}
