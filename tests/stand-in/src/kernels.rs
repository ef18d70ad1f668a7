//! Modules and launches. The PTX is only read for its kernels' names and sizes; what runs is their source, in `host.cpp`.

use crate::context::in_context;
use crate::*;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::sync::Mutex;

const INVALID_PTX: c_int = 218;
const NOT_FOUND: c_int = 500;

unsafe extern "C" {
    fn find_kernel(name: *const c_char, parameter_bytes: &mut usize) -> usize;
    fn run_kernel(
        entry: usize,
        blocks: c_uint,
        threads: c_uint,
        words: *const u64,
        ranges: *const [usize; 2],
        count: usize,
    ) -> bool;
}

static MODULES: Table<String> = Table::new();
/// The size of each function's parameters.
static FUNCTIONS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

driver! {
    in_context fn cuModuleLoadData(module: Out<usize>, image: *const c_char) {
        // SAFETY: PTX is a C string.
        let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
        require(text.contains("\n.version 8.0") && text.contains("\n.target sm_"), INVALID_PTX)?;
        module.set(MODULES.add(text.into_owned()))
    }

    in_context fn cuModuleUnload(module: usize) {
        MODULES.remove(module, INVALID_HANDLE)
    }

    in_context fn cuModuleGetFunction(function: Out<usize>, module: usize, name: *const c_char) {
        let mut bytes = 0;
        // SAFETY: The name is a C string.
        let (entry, name) = unsafe { (find_kernel(name, &mut bytes), CStr::from_ptr(name).to_string_lossy()) };
        require(entry != 0 && MODULES.get(module, INVALID_HANDLE)?.contains(&format!(" {name}_param_0[{bytes}]")), NOT_FOUND)?;
        FUNCTIONS.lock().unwrap().insert(entry, bytes);
        function.set(entry)
    }

    in_context fn cuLaunchKernel(
        function: usize, blocks: c_uint, grid_y: c_uint, grid_z: c_uint, threads: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: usize, pointers: *const c_void, extra: &[usize; 5],
    ) {
        let bytes = FUNCTIONS.lock().unwrap().get(&function).copied().ok_or(INVALID_HANDLE)?;
        require(blocks > 0 && (1..=1024).contains(&threads), INVALID_VALUE)?;
        require([grid_y, grid_z, block_y, block_z] == [1; 4] && threads.is_multiple_of(32) && shared_bytes == 0, NOT_SUPPORTED)?;
        let &[1, buffer, 2, size, 0] = extra else { return Err(INVALID_VALUE) };
        // SAFETY: Those markers say that the two point to the parameters and to their size.
        let words = unsafe {
            require(pointers.is_null() && *(size as *const usize) == bytes, INVALID_VALUE)?;
            std::slice::from_raw_parts(buffer as *const u64, bytes / 8).to_vec()
        };
        streams::enqueue_checked(stream, move || memory::with_accessible(|ranges| {
            // SAFETY: The entry is from `find_kernel`, and the kernel touches nothing outside the ranges.
            require(unsafe { run_kernel(function, blocks, threads, words.as_ptr(), ranges.as_ptr(), ranges.len()) }, ILLEGAL_ADDRESS)
        }))
    }
}
