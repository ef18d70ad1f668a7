//! Matrix products, by either of two libraries or by plain loops.

use super::{elements, elements_mut, in_parallel};
use crate::exec::problem::{Candidate, MatMul};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::NdTensorView;

/// Floats on the host, with any strides.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    address: u64,
    dims: [usize; 2],
    strides: [usize; 2],
}

impl Matrix {
    /// Row-major, `start` elements into a buffer.
    pub(super) fn new(address: u64, start: usize, rows: usize, columns: usize) -> Self {
        Self { address: address + 4 * start as u64, dims: [rows, columns], strides: [columns, 1] }
    }

    pub(super) fn columns(self, columns: std::ops::Range<usize>) -> Self {
        let address = self.address + 4 * (columns.start * self.strides[1]) as u64;
        Self { address, dims: [self.dims[0], columns.len()], ..self }
    }

    pub(super) fn transposed(mut self) -> Self {
        self.dims.reverse();
        self.strides.reverse();
        self
    }

    fn extent(self) -> usize {
        (self.dims[0] - 1) * self.strides[0] + (self.dims[1] - 1) * self.strides[1] + 1
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    Gemm,
    /// It needs a dense result.
    Rten,
    Loops,
}

impl Engine {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gemm => "gemm",
            Self::Rten => "rten",
            Self::Loops => "loops",
        }
    }

    /// Sets `output` to the product, or adds the product to it.
    ///
    /// # Safety
    /// The matrices must be in memory, fit together and not be empty, and nothing else may use the output.
    pub(super) unsafe fn multiply(self, output: Matrix, left: Matrix, right: Matrix, adds: bool) {
        let ([rows, columns], inner) = (output.dims, left.dims[1]);
        // SAFETY: As the caller says.
        let (a, b) = unsafe {
            (elements::<f32>(left.address, 0, left.extent()), elements::<f32>(right.address, 0, right.extent()))
        };
        match self {
            Self::Gemm => {
                let threads = match rayon::current_num_threads() {
                    1 => gemm::Parallelism::None,
                    threads => gemm::Parallelism::Rayon(threads),
                };
                let [[c_row, c_column], [a_row, a_column], [b_row, b_column]] =
                    [output, left, right].map(|it| it.strides.map(|by| by as isize));
                let (a, b, c) = (a.as_ptr(), b.as_ptr(), output.address as *mut f32);
                // SAFETY: As the caller says.
                #[rustfmt::skip]
                unsafe {
                    gemm::gemm(
                        rows, columns, inner, c, c_column, c_row, adds, a, a_column, a_row, b, b_column, b_row,
                        1.0, 1.0, false, false, false, threads,
                    );
                };
            }
            Self::Rten => {
                let view = |matrix: Matrix, data| {
                    NdTensorView::from_slice_with_strides(matrix.dims, data, matrix.strides)
                        .expect("its extent holds it")
                };
                let options = GemmOptions { beta: f32::from(u8::from(adds)), ..GemmOptions::default() };
                // SAFETY: As the caller says.
                let c = unsafe { elements_mut::<f32>(output.address, 0, output.extent()) };
                let product = GemmExecutor::<f32, f32, f32>::new().gemm(
                    c,
                    GemmInputA::Unpacked(view(left, a)),
                    GemmInputB::Unpacked(view(right, b)),
                    options,
                );
                product.expect("the matrices fit together, and the result is dense");
            }
            Self::Loops => in_parallel(rows, inner * columns, |part| {
                for row in part {
                    // SAFETY: As the caller says, and each row is one thread's.
                    let c = unsafe { elements_mut::<f32>(output.address, row * output.strides[0], columns) };
                    if !adds {
                        c.fill(0.0);
                    }
                    for step in 0..inner {
                        let (factor, b) =
                            (a[row * left.strides[0] + step * left.strides[1]], &b[step * right.strides[0]..]);
                        super::convolution::add_scaled(c, 1, factor, b, right.strides[1], columns);
                    }
                }
            }),
        }
    }
}

pub(super) fn candidates(shape: MatMul) -> Vec<Candidate> {
    let MatMul { batch, rows, inner, columns, .. } = shape;
    let candidate = |engine: Engine| {
        Candidate::new(engine.name(), 0, move |operands| {
            let factor = |side: usize, item: usize, dims| {
                let [apart, strides @ ..] = shape.strides()[side];
                Matrix { address: operands.address(side) + 4 * (item * apart) as u64, dims, strides }
            };
            in_parallel(batch, rows * inner * columns / 16, |part| {
                for item in part {
                    let output = Matrix::new(operands.address(2), item * rows * columns, rows, columns);
                    // SAFETY: The operands have the problem's sizes, and each result is one thread's.
                    unsafe {
                        engine.multiply(
                            output,
                            factor(0, item, [rows, inner]),
                            factor(1, item, [inner, columns]),
                            false,
                        )
                    };
                }
            });
            Ok(())
        })
    };
    [Engine::Gemm, Engine::Rten, Engine::Loops].map(candidate).into()
}
