//! How the kernels read and write host memory, which they know only by its address.

use super::number::ComputeNumber;
use crate::exec::data::Element;
use crate::exec::view::{StridedView, ViewSource};
use std::ops::Range;

/// `count` elements, from element `start` of the buffer at `address`.
///
/// # Safety
/// The elements must exist, and nothing may write to them while the slice is used.
pub(super) unsafe fn elements<'a, T>(address: u64, start: usize, count: usize) -> &'a [T] {
    // An empty tensor has no address.
    if count == 0 {
        return &[];
    }
    // SAFETY: The caller vouches for the elements.
    unsafe { std::slice::from_raw_parts((address as *const T).add(start), count) }
}

/// `count` elements, from element `start` of the buffer at `address`.
///
/// # Safety
/// The elements must exist, and nothing else may touch them while the slice is used.
pub(super) unsafe fn elements_mut<'a, T>(address: u64, start: usize, count: usize) -> &'a mut [T] {
    // An empty tensor has no address.
    if count == 0 {
        return &mut [];
    }
    // SAFETY: The caller vouches for the elements.
    unsafe { std::slice::from_raw_parts_mut((address as *mut T).add(start), count) }
}

/// The plane with this index, in a buffer of planes that have `size` floats each.
///
/// # Safety
/// As for [`elements`].
pub(super) unsafe fn plane<'a>(address: u64, index: usize, size: usize) -> &'a [f32] {
    // SAFETY: The caller vouches for the plane.
    unsafe { elements(address, index * size, size) }
}

/// The plane with this index, in a buffer of planes that have `size` floats each.
///
/// # Safety
/// As for [`elements_mut`].
pub(super) unsafe fn plane_mut<'a>(address: u64, index: usize, size: usize) -> &'a mut [f32] {
    // SAFETY: The caller vouches for the plane.
    unsafe { elements_mut(address, index * size, size) }
}

/// Cuts a range of a shape's row-major indices into runs, none of which crosses the end of the innermost axis.
pub(super) fn innermost_runs(
    dims: &[i64],
    indices: Range<usize>,
    max_length: usize,
) -> impl Iterator<Item = Range<usize>> {
    let row_length = dims.last().map_or(1, |length| *length as usize);
    let mut next = indices.start;
    std::iter::from_fn(move || {
        let start = next;
        let rest_of_row = row_length - start % row_length;
        next += rest_of_row.min(indices.end - start).min(max_length);
        if next > start { Some(start..next) } else { None }
    })
}

/// Fills `values` from a view's source, starting at `offset` and stepping by `stride`, and converts them to `T`.
///
/// # Safety
/// If the source is a buffer, it must be at `address` and have those elements.
#[inline(always)]
pub(super) unsafe fn load<T: ComputeNumber>(
    source: ViewSource,
    address: u64,
    offset: i64,
    stride: i64,
    values: &mut [T],
) {
    // SAFETY: The caller vouches for the elements, and each is read as the type that the source has.
    unsafe {
        match source {
            ViewSource::Float(value) => values.fill(T::from_float(value)),
            ViewSource::Offset => fill_strided(values, offset, stride, T::from_integer),
            ViewSource::Buffer(_, Element::F32) => {
                fill_strided(values, offset, stride, |index| T::from_float(read(address, index)));
            }
            ViewSource::Buffer(_, Element::I64) => {
                fill_strided(values, offset, stride, |index| T::from_integer(read(address, index)));
            }
            ViewSource::Buffer(_, Element::I32) => {
                fill_strided(values, offset, stride, |index| T::from_integer(read::<i32>(address, index).into()));
            }
            ViewSource::Buffer(_, Element::Bool) => {
                fill_strided(values, offset, stride, |index| T::from_integer((read::<u8>(address, index) != 0).into()));
            }
        }
    }
}

/// # Safety
/// The buffer at `address` must have an element of this type at `index`.
#[inline(always)]
unsafe fn read<Stored: Copy>(address: u64, index: i64) -> Stored {
    // SAFETY: The caller vouches for the element.
    unsafe { *(address as *const Stored).offset(index as isize) }
}

/// Strides of 0 and 1 have loops of their own, which the compiler can vectorise.
#[inline(always)]
fn fill_strided<T: Copy>(values: &mut [T], offset: i64, stride: i64, value_at: impl Fn(i64) -> T) {
    match stride {
        0 => values.fill(value_at(offset)),
        1 => {
            for (index, value) in values.iter_mut().enumerate() {
                *value = value_at(offset.wrapping_add(index as i64));
            }
        }
        _ => {
            for (index, value) in values.iter_mut().enumerate() {
                *value = value_at(offset.wrapping_add((index as i64).wrapping_mul(stride)));
            }
        }
    }
}

/// The reverse of [`load`]: converts `values` to the view's type, and writes them from `offset` and `stride` apart.
///
/// # Safety
/// The view's buffer must be at `address` and have those elements, and nothing else may be using them.
#[inline]
pub(super) unsafe fn store<T: ComputeNumber>(view: &StridedView, address: u64, offset: i64, stride: i64, values: &[T]) {
    // SAFETY: The caller vouches for the elements, and each is written as the type that the view has.
    unsafe {
        match view.element() {
            Some(Element::F32) => write_strided::<T, f32>(address, offset, stride, values, T::as_),
            Some(Element::I32) => write_strided::<T, i32>(address, offset, stride, values, T::as_),
            Some(Element::I64) => write_strided::<T, i64>(address, offset, stride, values, T::as_),
            Some(Element::Bool) | None => {
                write_strided(address, offset, stride, values, |value| u8::from(!value.is_zero()));
            }
        }
    }
}

/// # Safety
/// As for [`store`], and the buffer's elements must be of the type `Stored`.
#[inline(always)]
unsafe fn write_strided<T: Copy, Stored: Copy>(
    address: u64,
    offset: i64,
    stride: i64,
    values: &[T],
    convert: impl Fn(T) -> Stored,
) {
    for (index, value) in values.iter().enumerate() {
        let position = offset + index as i64 * stride;
        // SAFETY: The caller vouches for the element.
        unsafe { *(address as *mut Stored).offset(position as isize) = convert(*value) };
    }
}
