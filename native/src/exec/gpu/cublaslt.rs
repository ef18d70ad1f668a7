//! Matrix products by cuBLASLt.
//!
//! It is column-major, so it sees each of our matrices transposed, and is asked for the factors in the other order.

use super::libraries;
use crate::alloc::Stream;
use crate::cuda::Gpu;
use crate::cuda::Handle;
use crate::exec::problem::{Candidate, MatMul, Operands, Precision};
use anyhow::{Result, anyhow, ensure};
use cudarc::cublaslt::sys::{self, cudaDataType_t as Type};
use std::ffi::{CStr, c_void};
use std::rc::Rc;
use std::sync::Arc;

pub(super) const REQUIRED: [&str; 4] =
    ["cublasLtGetVersion", "cublasLtGetStatusString", "cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul"];

const MOST_ALGORITHMS: usize = 8;
/// What NVIDIA recommends for its largest cards.
const MOST_SCRATCH_BYTES: u64 = 32 << 20;

/// It needs an `unsafe` block, as the function does.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
            status => Err(anyhow!("{}: {}", stringify!($function), CStr::from_ptr(sys::cublasLtGetStatusString(status)).to_string_lossy())),
        }
    };
}

fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

pub(super) struct CublasLt {
    pub(super) version: String,
    handle: Handle<sys::cublasLtContext>,
    stream: Stream,
}

/// One problem, in cuBLASLt's terms.
struct Described {
    product: Handle<sys::cublasLtMatmulDescOpaque_t>,
    /// Ours: the left factor, the right one, and the result.
    layouts: [Handle<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    library: Rc<CublasLt>,
}

impl CublasLt {
    pub(super) fn new(gpu: &Arc<Gpu>, stream: Stream) -> Result<Self> {
        let (version, _) = libraries::cublaslt()?;
        // SAFETY: The functions make and destroy a handle.
        let handle = unsafe { Handle::new(gpu, |handle| call!(cublasLtCreate(handle)), sys::cublasLtDestroy) }?;
        Ok(Self { version, handle, stream })
    }

    /// Its heuristic's list, which is the same for the same card, version and problem.
    pub(super) fn candidates(self: &Rc<Self>, shape: &MatMul, precision: Precision) -> Result<Vec<Candidate>> {
        let described = Rc::new(self.describe(shape, precision)?);
        let mut found = described.suggestions(MOST_SCRATCH_BYTES, MOST_ALGORITHMS)?;
        ensure!(!found.is_empty(), "cuBLASLt has no algorithm for it");
        if found.iter().all(|suggestion| suggestion.workspaceSize > 0) {
            found.extend(described.suggestions(0, 1).unwrap_or_default());
        }
        let candidate = |(rank, suggestion): (usize, sys::cublasLtMatmulHeuristicResult_t)| {
            let described = described.clone();
            Candidate::new(format!("cublaslt-{rank}"), suggestion.workspaceSize, move |operands| {
                described.launch(&suggestion, operands)
            })
        };
        Ok(found.into_iter().enumerate().map(candidate).collect())
    }

    fn describe(self: &Rc<Self>, shape: &MatMul, precision: Precision) -> Result<Described> {
        use sys::{cublasLtMatmulDescAttributes_t as Setting, cublasLtMatrixLayoutAttribute_t as Layout};
        let MatMul { batch, rows, inner, columns, is_transposed, .. } = *shape;
        let (gpu, count, [left, right]) = (self.handle.gpu(), i32::try_from(batch)?, shape.strides());
        let dtype = match precision {
            Precision::F32 => Type::CUDA_R_32F,
            Precision::F16 => Type::CUDA_R_16F,
            Precision::Bf16 => Type::CUDA_R_16BF,
        };
        // SAFETY: Each handle is made and destroyed by a pair of functions, and each attribute has the size that is given.
        unsafe {
            let layout = |rows: usize, columns: usize, is_transposed: bool, apart: usize| {
                let (lines, line) =
                    if is_transposed { (columns as u64, rows as u64) } else { (rows as u64, columns as u64) };
                let create = |it| call!(cublasLtMatrixLayoutCreate(it, dtype, line, lines, line as i64));
                let layout = Handle::new(gpu, create, sys::cublasLtMatrixLayoutDestroy)?;
                call!(cublasLtMatrixLayoutSetAttribute(
                    layout.raw(),
                    Layout::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                    pointer(&count),
                    4
                ))?;
                let (offset, apart) = (Layout::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, apart as i64);
                call!(cublasLtMatrixLayoutSetAttribute(layout.raw(), offset, pointer(&apart), 8)).map(|()| layout)
            };
            let create = |it| {
                call!(cublasLtMatmulDescCreate(it, sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, Type::CUDA_R_32F))
            };
            let product = Handle::new(gpu, create, sys::cublasLtMatmulDescDestroy)?;
            for (side, is_transposed) in [Setting::CUBLASLT_MATMUL_DESC_TRANSB, Setting::CUBLASLT_MATMUL_DESC_TRANSA]
                .into_iter()
                .zip(is_transposed)
            {
                call!(cublasLtMatmulDescSetAttribute(product.raw(), side, pointer(&i32::from(is_transposed)), 4))?;
            }
            let layouts = [
                layout(rows, inner, is_transposed[0], left[0])?,
                layout(inner, columns, is_transposed[1], right[0])?,
                layout(rows, columns, false, rows * columns)?,
            ];
            Ok(Described { product, layouts, library: self.clone() })
        }
    }
}

impl Described {
    fn suggestions(&self, scratch_bytes: u64, most: usize) -> Result<Vec<sys::cublasLtMatmulHeuristicResult_t>> {
        let (gpu, [left, right, result]) = (self.product.gpu(), self.layouts.each_ref().map(Handle::raw));
        // SAFETY: The handles are alive, all zeros is a valid result, and there is room for `most` of those.
        unsafe {
            let (mut found, mut count) = (vec![std::mem::zeroed::<sys::cublasLtMatmulHeuristicResult_t>(); most], 0);
            let wishes =
                Handle::new(gpu, |it| call!(cublasLtMatmulPreferenceCreate(it)), sys::cublasLtMatmulPreferenceDestroy)?;
            let limit = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            call!(cublasLtMatmulPreferenceSetAttribute(wishes.raw(), limit, pointer(&scratch_bytes), 8))?;
            let (library, product, wishes) = (self.library.handle.raw(), self.product.raw(), wishes.raw());
            gpu.in_context(|| {
                call!(cublasLtMatmulAlgoGetHeuristic(
                    library,
                    product,
                    right,
                    left,
                    result,
                    result,
                    wishes,
                    most as i32,
                    found.as_mut_ptr(),
                    &mut count
                ))
            })?;
            found.truncate(count as usize);
            found.retain(|suggestion| suggestion.state == sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS);
            Ok(found)
        }
    }

    fn launch(&self, suggestion: &sys::cublasLtMatmulHeuristicResult_t, at: &Operands) -> Result<()> {
        let ([left, right, result], [b, a, c]) =
            (self.layouts.each_ref().map(Handle::raw), [0, 1, 2].map(|operand| at.address(operand) as *mut c_void));
        let (library, product, stream) = (self.library.handle.raw(), self.product.raw(), self.library.stream.0 as _);
        let (one, zero, algorithm, scratch) = (pointer(&1f32), pointer(&0f32), &suggestion.algo, at.scratch() as _);
        // SAFETY: The operands are those that were described, and the scratch has the suggestion's bytes.
        self.product.gpu().in_context(|| unsafe {
            call!(cublasLtMatmul(
                library,
                product,
                one,
                a,
                right,
                b,
                left,
                zero,
                c,
                result,
                c,
                result,
                algorithm,
                scratch,
                suggestion.workspaceSize,
                stream
            ))
        })
    }
}
