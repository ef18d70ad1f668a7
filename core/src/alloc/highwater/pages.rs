//! Which pages of a reserved range have memory behind them.

use crate::alloc::Region;
use std::ops::Range;

pub(super) struct Pages {
    pub(super) range: Region,
    page_shift: u32,
    /// A bit for each page, up to the highest ever mapped.
    mapped: Vec<u64>,
    /// Every address below this is mapped, which settles most look-ups with one comparison.
    solid_end: u64,
}

impl Pages {
    pub(super) fn new(range: Region, page_bytes: u64) -> Self {
        Self { range, page_shift: page_bytes.ilog2(), mapped: Vec::new(), solid_end: range.address }
    }

    #[inline]
    pub(super) fn covers(&self, region: Region) -> bool {
        region.end() <= self.solid_end || self.next(self.touched_by(region), false).is_none()
    }

    /// The runs of pages that must be mapped before `region` can be used.
    pub(super) fn missing(&self, region: Region) -> impl Iterator<Item = Region> {
        self.runs(self.touched_by(region), false)
    }

    /// The runs of mapped pages that lie wholly within `region`.
    pub(super) fn within(&self, region: Region) -> impl Iterator<Item = Region> {
        self.runs(self.page_from(region.address)..self.page_of(region.end()), true)
    }

    /// How many pages `place` touches that lie wholly within `hole`, and so could otherwise be given back.
    pub(super) fn pinned_by(&self, place: Region, hole: Region) -> u64 {
        let touched = self.touched_by(place);
        touched.end.min(self.page_of(hole.end())).saturating_sub(touched.start.max(self.page_from(hole.address)))
    }

    /// The longest part of `region` that is mapped.
    pub(super) fn longest_mapped(&self, region: Region) -> u64 {
        let runs = self.runs(self.touched_by(region), true);
        runs.map(|run| run.end().min(region.end()) - run.address.max(region.address)).max().unwrap_or(0)
    }

    pub(super) fn mark(&mut self, run: Region, is_mapped: bool) {
        let pages = self.touched_by(run);
        self.mapped.resize(self.mapped.len().max(pages.end.div_ceil(64) as usize), 0);
        let mut page = pages.start;
        while page < pages.end {
            let count = (64 - page % 64).min(pages.end - page);
            let (word, mask) = (&mut self.mapped[(page / 64) as usize], u64::MAX >> (64 - count) << (page % 64));
            *word = if is_mapped { *word | mask } else { *word & !mask };
            page += count;
        }
        let known_solid = self.page_of(self.solid_end).min(pages.start);
        self.solid_end = self.address_of(self.next(known_solid..u64::MAX, false).unwrap_or(0));
    }

    #[inline]
    fn page_of(&self, address: u64) -> u64 {
        (address - self.range.address) >> self.page_shift
    }

    /// The first page that starts at or after `address`.
    #[inline]
    fn page_from(&self, address: u64) -> u64 {
        self.page_of(address + (1 << self.page_shift) - 1)
    }

    fn address_of(&self, page: u64) -> u64 {
        self.range.address + (page << self.page_shift)
    }

    #[inline]
    fn touched_by(&self, region: Region) -> Range<u64> {
        self.page_of(region.address)..self.page_from(region.end())
    }

    /// The first of these pages that is mapped, or that is not.
    fn next(&self, pages: Range<u64>, is_mapped: bool) -> Option<u64> {
        let mut page = pages.start;
        while page < pages.end {
            let Some(word) = usize::try_from(page / 64).ok().and_then(|word| self.mapped.get(word)) else {
                return (!is_mapped).then_some(page);
            };
            match (if is_mapped { *word } else { !*word }) >> (page % 64) {
                0 => page += 64 - page % 64,
                bits => return Some(page + u64::from(bits.trailing_zeros())).filter(|page| *page < pages.end),
            }
        }
        None
    }

    fn runs(&self, mut pages: Range<u64>, is_mapped: bool) -> impl Iterator<Item = Region> {
        std::iter::from_fn(move || {
            let start = self.next(pages.clone(), is_mapped)?;
            pages.start = self.next(start..pages.end, !is_mapped).unwrap_or(pages.end);
            Some(Region { address: self.address_of(start), bytes: (pages.start - start) << self.page_shift })
        })
    }
}
