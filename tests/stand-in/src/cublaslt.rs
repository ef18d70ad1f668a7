//! cuBLASLt's matrix product, which is column-major.

use crate::arithmetic::{Call, Operand, Type};
use crate::*;
use std::ffi::c_char;

const BAD_VALUE: c_int = 7;
const EXECUTION_FAILED: c_int = 13;
const UNSUPPORTED: c_int = 15;
/// What each algorithm needs, best first.
const WORKSPACES: [usize; 6] = [4096, 0, 1 << 20, 513, 0, 64 << 20];

#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    of: Type,
    rows: usize,
    columns: usize,
    pitch: usize,
    batch: usize,
    apart: usize,
}

#[repr(C)]
pub(crate) struct Suggestion {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

static HANDLES: Table<()> = Table::new();
/// Whether each factor is transposed.
static PRODUCTS: Table<[bool; 2]> = Table::new();
static LAYOUTS: Table<Layout> = Table::new();
/// The most workspace.
static PREFERENCES: Table<usize> = Table::new();

/// An attribute's value, which must have the documented size.
fn value<T: Copy>(address: *const u8, bytes: usize) -> Result<T, c_int> {
    // SAFETY: The caller passes that many bytes.
    require(bytes == size_of::<T>(), BAD_VALUE).map(|()| unsafe { address.cast::<T>().read_unaligned() })
}

/// The layouts of the factors and the result; each factor's strides along its rows and columns, once it is transposed;
/// and the length of each sum.
type Problem = ([Layout; 3], [[usize; 2]; 2], usize);

fn problem(handle: usize, product: usize, layouts: [usize; 4]) -> Result<Problem, c_int> {
    let is_transposed = HANDLES.get(handle, BAD_VALUE).and(PRODUCTS.get(product, BAD_VALUE))?;
    let [a, b, c, d] = layouts.map(|layout| LAYOUTS.get(layout, BAD_VALUE));
    let (a, b, c, d) = (a?, b?, c?, d?);
    let used = |it: Layout, flips| {
        if flips { ([it.columns, it.rows], [it.pitch, 1]) } else { ([it.rows, it.columns], [1, it.pitch]) }
    };
    let (([m, k], a_strides), ([inner, n], b_strides)) = (used(a, is_transposed[0]), used(b, is_transposed[1]));
    require(k == inner && [m, n] == [d.rows, d.columns] && c == d && [a.batch, b.batch] == [d.batch; 2], BAD_VALUE)?;
    require([a.of, b.of] == [d.of; 2] && d.pitch == m && (d.batch == 1 || d.apart == m * n), UNSUPPORTED)?;
    Ok(([a, b, d], [a_strides, b_strides], k))
}

fn in_context() -> Status {
    context::in_context().map_err(|_| EXECUTION_FAILED)
}

use context::always;

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    120_000
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(status: c_int) -> *const c_char {
    match status {
        BAD_VALUE => c"invalid value",
        UNSUPPORTED => c"not supported",
        _ => c"execution failed",
    }
    .as_ptr()
}

handles! { BAD_VALUE;
    HANDLES: in_context cublasLtCreate, cublasLtDestroy;
    PREFERENCES: always cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy;
}

driver! {
    always fn cublasLtMatmulDescCreate(product: Out<usize>, sums: c_int, scales: c_int) {
        // Both in float32.
        require(sums == 68 && scales == 0, UNSUPPORTED).and_then(|()| product.set(PRODUCTS.add([false; 2])))
    }

    always fn cublasLtMatmulDescDestroy(product: usize) {
        PRODUCTS.remove(product, BAD_VALUE)
    }

    always fn cublasLtMatmulDescSetAttribute(product: usize, attribute: c_int, address: *const u8, bytes: usize) {
        let (side, operation) = ((attribute as u32).wrapping_sub(3), value::<i32>(address, bytes)?);
        require(side < 2 && (0..2).contains(&operation), UNSUPPORTED)?;
        PRODUCTS.change(product, BAD_VALUE, |it| it[side as usize] = operation == 1)
    }

    always fn cublasLtMatrixLayoutCreate(layout: Out<usize>, dtype: c_int, rows: usize, columns: usize, pitch: usize) {
        let of = [(0, Type::Float), (2, Type::Half), (14, Type::Brain)].into_iter().find(|(number, _)| *number == dtype);
        require(rows > 0 && columns > 0 && pitch >= rows, BAD_VALUE)?;
        layout.set(LAYOUTS.add(Layout { of: of.ok_or(UNSUPPORTED)?.1, rows, columns, pitch, batch: 1, apart: 0 }))
    }

    always fn cublasLtMatrixLayoutDestroy(layout: usize) {
        LAYOUTS.remove(layout, BAD_VALUE)
    }

    always fn cublasLtMatrixLayoutSetAttribute(layout: usize, attribute: c_int, address: *const u8, bytes: usize) {
        match attribute {
            5 => value::<i32>(address, bytes).and_then(|batch| LAYOUTS.change(layout, BAD_VALUE, |it| it.batch = batch as usize)),
            6 => value::<i64>(address, bytes).and_then(|apart| LAYOUTS.change(layout, BAD_VALUE, |it| it.apart = apart as usize)),
            _ => Err(UNSUPPORTED),
        }
    }

    always fn cublasLtMatmulPreferenceSetAttribute(preference: usize, attribute: c_int, address: *const u8, bytes: usize) {
        let most = require(attribute == 1, UNSUPPORTED).and(value::<u64>(address, bytes))?;
        PREFERENCES.change(preference, BAD_VALUE, |it| *it = most as usize)
    }

    in_context fn cublasLtMatmulAlgoGetHeuristic(
        handle: usize, product: usize, a: usize, b: usize, c: usize, d: usize, preference: usize, most: c_int,
        suggestions: *mut Suggestion, count: Out<c_int>,
    ) {
        let limit = problem(handle, product, [a, b, c, d]).and(PREFERENCES.get(preference, BAD_VALUE))?;
        let fitting: Vec<_> = (0..).zip(WORKSPACES).filter(|(_, bytes)| *bytes <= limit).take(most as usize).collect();
        for (at, (id, workspace_bytes)) in fitting.iter().copied().enumerate() {
            Out(suggestions.wrapping_add(at)).set(Suggestion { algorithm: [id; 8], workspace_bytes, status: 0, waves: 1.0, reserved: [0; 4] })?;
        }
        count.set(fitting.len() as c_int)
    }

    in_context fn cublasLtMatmul(
        handle: usize, product: usize, alpha: &f32, left: usize, a: usize, right: usize, b: usize, beta: &f32, addend: usize,
        c: usize, result: usize, d: usize, algorithm: &[u64; 8], workspace: usize, bytes: usize, stream: usize,
    ) {
        let ([a, b, d], [a_strides, b_strides], inner) = problem(handle, product, [a, b, c, d])?;
        let needed = WORKSPACES.get(algorithm[7] as usize).filter(|needed| bytes >= **needed).ok_or(BAD_VALUE)?;
        require([*alpha, *beta] == [1.0, 0.0] && addend == result, UNSUPPORTED)?;
        let operand = |address, it: Layout| Operand { address, of: it.of, count: (it.batch - 1) * it.apart + (it.columns - 1) * it.pitch + it.rows };
        let (inputs, output) = (vec![operand(left, a), operand(right, b)], operand(result, d));
        let call = Call { stream, algorithm: algorithm[0] as c_int, inputs, output, workspace: (workspace, *needed) };
        call.enqueue([BAD_VALUE, EXECUTION_FAILED], move |inputs| {
            let mut sums = vec![0.0; output.count];
            for (line, sums) in sums.chunks_exact_mut(d.rows).enumerate() {
                let (item, column) = (line / d.columns, line % d.columns);
                for step in 0..inner {
                    let factor = inputs[1][item * b.apart + step * b_strides[0] + column * b_strides[1]];
                    let lefts = inputs[0][item * a.apart + step * a_strides[1]..].iter().step_by(a_strides[0]);
                    sums.iter_mut().zip(lefts).for_each(|(sum, left)| *sum += left * factor);
                }
            }
            sums
        })
    }
}
