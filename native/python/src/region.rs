//! Takes in the recording of a region, which has no file of the user's.

use crate::recordings::Recordings;
use crate::work::interruptibly;
use highwater_core::facade::OpenRecording;
use highwater_core::import;
use pyo3::prelude::*;

/// What reports call the recording, in place of a file's name.
const NAME: &str = "region";

#[pyfunction]
pub(crate) fn read_region(py: Python<'_>, content: &[u8]) -> PyResult<Recordings> {
    let content = content.to_vec();
    interruptibly(py, move |_| {
        let recording = import::read(NAME, content.as_slice())?;
        Ok(Recordings::new(vec![OpenRecording::new(recording)], &[], &[]))
    })
}
