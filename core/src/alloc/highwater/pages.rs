//! Which pages of a reserved range have memory behind them.

use crate::alloc::Region;
use std::ops::Range;

/// Each word of the bitmap covers this many pages.
const WORD_BITS: u64 = u64::BITS as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PageStatus {
    Mapped,
    Unmapped,
}

impl PageStatus {
    fn opposite(self) -> Self {
        match self {
            Self::Mapped => Self::Unmapped,
            Self::Unmapped => Self::Mapped,
        }
    }
}

/// A reserved range of addresses. Its pages are numbered from its start, and a run is a stretch of adjacent pages.
pub(super) struct PagedRange {
    pub(super) addresses: Region,
    /// A page has `1 << page_shift` bytes.
    page_shift: u32,
    /// A bit for each page, set if the page is mapped. Pages past the last word have never been mapped.
    bitmap: Vec<u64>,
    /// Every address below this is mapped, which settles most look-ups with one comparison.
    first_unmapped_address: u64,
}

impl PagedRange {
    pub(super) fn new(addresses: Region, page_bytes: u64) -> Self {
        Self {
            addresses,
            page_shift: page_bytes.ilog2(),
            bitmap: Vec::new(),
            first_unmapped_address: addresses.address,
        }
    }

    /// Whether all of `region` has memory behind it.
    #[inline]
    pub(super) fn is_mapped(&self, region: Region) -> bool {
        region.end() <= self.first_unmapped_address
            || self.find_page(self.pages_touched_by(region), PageStatus::Unmapped).is_none()
    }

    /// The runs that must be mapped before `region` can be used.
    pub(super) fn unmapped_runs(&self, region: Region) -> impl Iterator<Item = Region> {
        self.runs(self.pages_touched_by(region), PageStatus::Unmapped)
    }

    /// The size of all those runs.
    pub(super) fn unmapped_bytes(&self, region: Region) -> u64 {
        self.unmapped_runs(region).map(|run| run.bytes).sum()
    }

    /// Whether any page that lies wholly within `region` is mapped.
    pub(super) fn has_mapped_page_within(&self, region: Region) -> bool {
        self.find_page(self.pages_within(region), PageStatus::Mapped).is_some()
    }

    /// The highest run of mapped pages that lie wholly within `region`.
    pub(super) fn last_mapped_run_within(&self, region: Region) -> Option<Region> {
        let pages = self.pages_within(region);
        let bitmap_end = self.bitmap.len() as u64 * WORD_BITS;
        let end = self.find_last_page(pages.start..pages.end.min(bitmap_end), PageStatus::Mapped)? + 1;
        let start = self.find_last_page(pages.start..end, PageStatus::Unmapped).map_or(pages.start, |page| page + 1);
        Some(Region { address: self.address_of(start), bytes: (end - start) << self.page_shift })
    }

    /// How many of the pages that `block` touches lie wholly within `hole`, and so could be given back without it.
    pub(super) fn pages_pinned_by(&self, block: Region, hole: Region) -> u64 {
        let touched = self.pages_touched_by(block);
        let idle = self.pages_within(hole);
        let start = touched.start.max(idle.start);
        let end = touched.end.min(idle.end);
        end.saturating_sub(start)
    }

    /// The size of the longest part of `region` that is mapped.
    pub(super) fn longest_mapped_bytes(&self, region: Region) -> u64 {
        let mut longest_bytes = 0;
        for run in self.runs(self.pages_touched_by(region), PageStatus::Mapped) {
            let start = run.address.max(region.address);
            let end = run.end().min(region.end());
            longest_bytes = longest_bytes.max(end - start);
        }
        longest_bytes
    }

    /// Records that a run was mapped or unmapped.
    pub(super) fn set_status(&mut self, run: Region, status: PageStatus) {
        let pages = self.pages_touched_by(run);
        let words_needed = pages.end.div_ceil(WORD_BITS) as usize;
        if self.bitmap.len() < words_needed {
            self.bitmap.resize(words_needed, 0);
        }

        let mut page = pages.start;
        while page < pages.end {
            let first_bit = page % WORD_BITS;
            let bit_count = (WORD_BITS - first_bit).min(pages.end - page);
            let mask = (u64::MAX >> (WORD_BITS - bit_count)) << first_bit;
            let word = &mut self.bitmap[(page / WORD_BITS) as usize];
            match status {
                PageStatus::Mapped => *word |= mask,
                PageStatus::Unmapped => *word &= !mask,
            }
            page += bit_count;
        }

        // The pages below both the old boundary and this run are still mapped, so the search can skip them.
        let search_start = self.page_containing(self.first_unmapped_address).min(pages.start);
        let first_unmapped_page = self.find_page(search_start..u64::MAX, PageStatus::Unmapped).unwrap_or(0);
        self.first_unmapped_address = self.address_of(first_unmapped_page);
    }

    #[inline]
    fn page_containing(&self, address: u64) -> u64 {
        (address - self.addresses.address) >> self.page_shift
    }

    /// The first page that starts at or after `address`.
    #[inline]
    fn first_page_from(&self, address: u64) -> u64 {
        let page_bytes = 1 << self.page_shift;
        self.page_containing(address + page_bytes - 1)
    }

    fn address_of(&self, page: u64) -> u64 {
        self.addresses.address + (page << self.page_shift)
    }

    #[inline]
    fn pages_touched_by(&self, region: Region) -> Range<u64> {
        self.page_containing(region.address)..self.first_page_from(region.end())
    }

    /// The pages that lie wholly within `region`.
    fn pages_within(&self, region: Region) -> Range<u64> {
        self.first_page_from(region.address)..self.page_containing(region.end())
    }

    /// The first of these pages that has this status.
    fn find_page(&self, pages: Range<u64>, status: PageStatus) -> Option<u64> {
        let mut page = pages.start;
        while page < pages.end {
            let Some(word) = self.word_containing(page) else {
                // Every page past the end of the bitmap is unmapped.
                return if status == PageStatus::Unmapped { Some(page) } else { None };
            };
            let matching_bits = if status == PageStatus::Mapped { word } else { !word };
            let bits_from_page = matching_bits >> (page % WORD_BITS);
            if bits_from_page != 0 {
                let found = page + u64::from(bits_from_page.trailing_zeros());
                return if found < pages.end { Some(found) } else { None };
            }
            page += WORD_BITS - page % WORD_BITS;
        }
        None
    }

    /// The last of these pages that has this status.
    fn find_last_page(&self, pages: Range<u64>, status: PageStatus) -> Option<u64> {
        let mut end = pages.end;
        while end > pages.start {
            let page = end - 1;
            let word = self.word_containing(page).unwrap_or(0);
            let matching_bits = if status == PageStatus::Mapped { word } else { !word };
            let bits_up_to_page = matching_bits << (WORD_BITS - 1 - page % WORD_BITS);
            if bits_up_to_page != 0 {
                let found = page - u64::from(bits_up_to_page.leading_zeros());
                return if found >= pages.start { Some(found) } else { None };
            }
            end = page - page % WORD_BITS;
        }
        None
    }

    #[inline]
    fn word_containing(&self, page: u64) -> Option<u64> {
        let index = usize::try_from(page / WORD_BITS).ok()?;
        self.bitmap.get(index).copied()
    }

    /// The runs among these pages that have this status, from the lowest address up.
    fn runs(&self, pages: Range<u64>, status: PageStatus) -> impl Iterator<Item = Region> {
        let mut search_start = pages.start;
        std::iter::from_fn(move || {
            let start = self.find_page(search_start..pages.end, status)?;
            let end = self.find_page(start..pages.end, status.opposite()).unwrap_or(pages.end);
            search_start = end;
            Some(Region { address: self.address_of(start), bytes: (end - start) << self.page_shift })
        })
    }
}
