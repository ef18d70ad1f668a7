//! Numbers the streams in the order of their first use.

use crate::alloc::Stream;
use hashbrown::HashMap;

/// Comparing a stream with this many others is faster than hashing it.
const MAX_SCANNED_STREAMS: usize = 16;

#[derive(Default)]
pub(super) struct StreamNumbers {
    first: Vec<Stream>,
    later: HashMap<Stream, usize>,
}

impl StreamNumbers {
    #[inline]
    pub(super) fn among_first(&self, stream: Stream) -> Option<usize> {
        self.first.iter().position(|known| *known == stream)
    }

    /// The number of a stream that [`Self::among_first`] does not find. A new stream gets the next number.
    pub(super) fn find_or_add(&mut self, stream: Stream) -> usize {
        let next_number = self.first.len() + self.later.len();
        if next_number < MAX_SCANNED_STREAMS {
            self.first.push(stream);
            return next_number;
        }
        *self.later.entry(stream).or_insert(next_number)
    }
}
