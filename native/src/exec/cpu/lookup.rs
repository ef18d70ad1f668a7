//! Picks elements by index.

use super::map::{gather, last_stride};
use super::runs;
use crate::exec::kernel::Addresses;
use crate::exec::view::View;
use anyhow::{Result, ensure};

/// # Safety
/// As for [`run`](super::run).
pub(super) unsafe fn lookup([output, data, indices]: &[View; 3], axes: &[(i64, i64)], at: Addresses) -> Result<()> {
    let bytes = output.element().map_or(0, |element| element.bytes());
    // Where one index picks a whole dense row, the row is copied at once.
    let longest = if last_stride(indices) == 0 && last_stride(data) == 1 { usize::MAX } else { 1 };
    let mut picked = vec![0i64; axes.len()];
    for (first, length) in runs(output.dims(), 0..output.count(), longest) {
        // SAFETY: The view leads to the first of as many indices as there are axes.
        unsafe { gather(indices.source(), at.of(indices), indices.locate(first), 1, &mut picked) };
        let mut offset = data.locate(first);
        for (index, (size, stride)) in picked.iter().zip(axes) {
            ensure!((-size..*size).contains(index), "index {index} is out of range for a dimension of {size}");
            offset += index.rem_euclid(*size) * stride;
        }
        // SAFETY: Every index is in range, and the output is a new, dense buffer.
        unsafe {
            let from = (at.of(data) as *const u8).add(offset as usize * bytes);
            (at.of(output) as *mut u8).add(first * bytes).copy_from_nonoverlapping(from, length * bytes);
        }
    }
    Ok(())
}
