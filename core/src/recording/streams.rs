//! Small numbers for a source's stream handles.

use hashbrown::HashMap;

/// Numbers streams from 1 by first use. The default stream, whose handle is 0, is always 0.
#[derive(Debug, Default)]
pub(crate) struct StreamNumbers(HashMap<u64, u32>);

impl StreamNumbers {
    pub(crate) fn of(&mut self, handle: u64) -> u32 {
        let next = self.0.len() as u32 + 1;
        if handle == 0 { 0 } else { *self.0.entry(handle).or_insert(next) }
    }
}
