//! The ranges of addresses that an allocator holds at one moment.

use super::Segment;
use std::collections::BTreeMap;

#[derive(Debug, Clone, Default)]
pub(crate) struct HeldSegments(BTreeMap<u64, Segment>);

impl HeldSegments {
    pub(crate) fn add(&mut self, segment: Segment) {
        self.0.insert(segment.address, segment);
    }

    /// In order of address.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Segment> {
        self.0.values()
    }

    /// Removes a range of addresses, and returns how many bytes of it were there.
    pub(crate) fn cut(&mut self, range: &Segment) -> u64 {
        let mut removed = 0u64;
        let overlaps = |segment: &Segment| segment.end() > range.address;
        while let Some(segment) = self.0.range(..range.end()).next_back().map(|(_, it)| *it).filter(overlaps) {
            self.0.remove(&segment.address);
            if segment.end() > range.end() {
                self.add(Segment { address: range.end(), bytes: segment.end() - range.end(), ..segment });
            }
            removed = removed.saturating_add(segment.end().min(range.end()) - segment.address.max(range.address));
            if segment.address < range.address {
                self.add(Segment { bytes: range.address - segment.address, ..segment });
                break;
            }
        }
        removed
    }
}
