//! The settings that decide how large a block is.

const LEAST_BLOCK: u64 = 512;
/// Blocks up to this size come from the small pool.
pub(crate) const SMALL_BLOCK: u64 = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) max_split_bytes: Option<u64>,
    /// For sizes from 1 MiB, 2 MiB, 4 MiB and so on. The first also covers smaller sizes.
    pub(crate) divisions: [u64; 16],
}

impl Settings {
    pub(crate) fn round(&self, bytes: u64) -> u64 {
        let bytes = bytes.max(LEAST_BLOCK);
        let divisions = self.divisions[(bytes.ilog2().saturating_sub(20) as usize).min(15)];
        if divisions > 1 && bytes > LEAST_BLOCK.saturating_mul(divisions) {
            bytes.next_multiple_of(1 << (bytes.ilog2() - divisions.ilog2()))
        } else {
            bytes.next_multiple_of(LEAST_BLOCK)
        }
    }

    /// Whether a block of the large pool gives back the `spare` bytes beyond a rounded request.
    pub(crate) fn splits_large(&self, rounded: u64, spare: u64) -> bool {
        spare > SMALL_BLOCK && self.max_split_bytes.is_none_or(|limit| rounded < limit)
    }
}
