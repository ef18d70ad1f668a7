//! Picks elements by index.

use super::access::{innermost_runs, load};
use crate::exec::kernel::{BufferAddresses, GatherKernel, IndexedAxis};
use anyhow::{Result, ensure};

/// The indices of this many elements are read together.
const MAX_RUN_LENGTH: usize = 1024;

/// # Safety
/// As for [`run`](super::run).
pub(super) unsafe fn run(kernel: &GatherKernel, addresses: BufferAddresses) -> Result<()> {
    let GatherKernel { output, data, indices, axes } = kernel;
    let element_bytes = output.element().map_or(0, |element| element.bytes());
    // Where one index picks a whole dense row, the row is copied at once.
    let picks_whole_rows = indices.last_stride() == 0 && data.last_stride() == 1;
    let max_length = if picks_whole_rows { usize::MAX } else { MAX_RUN_LENGTH };

    let mut coordinates = vec![0i64; MAX_RUN_LENGTH];
    let mut offsets = Vec::new();
    for run in innermost_runs(output.dims(), 0..output.element_count(), max_length) {
        let (pick_count, pick_length) = if picks_whole_rows { (1, run.len()) } else { (run.len(), 1) };
        let first_offset = data.offset_of(run.start);
        offsets.clear();
        offsets.extend((0..pick_count as i64).map(|pick| first_offset + pick * data.last_stride()));
        for (position, &IndexedAxis { size, stride }) in axes.iter().enumerate() {
            let coordinates = &mut coordinates[..pick_count];
            let first_index = indices.offset_of(run.start) + position as i64;
            // SAFETY: The view leads to the first of as many indices as there are axes.
            unsafe { load(indices.source(), addresses.of(indices), first_index, indices.last_stride(), coordinates) };
            for (offset, index) in offsets.iter_mut().zip(coordinates) {
                ensure!((-size..size).contains(index), "index {index} is out of range for a dimension of size {size}");
                *offset += if *index < 0 { *index + size } else { *index } * stride;
            }
        }
        for (pick, offset) in offsets.iter().enumerate() {
            // SAFETY: Every index is in range, and the output is a dense buffer apart from the data.
            unsafe {
                let source = (addresses.of(data) as *const u8).add(*offset as usize * element_bytes);
                let destination = (addresses.of(output) as *mut u8).add((run.start + pick) * element_bytes);
                destination.copy_from_nonoverlapping(source, pick_length * element_bytes);
            }
        }
    }
    Ok(())
}
