//! The free memory of a pool that must never move a page, such as one whose addresses a CUDA graph has captured.

use super::Region;
use std::collections::{BTreeMap, BTreeSet};

/// Free regions, which merge where they touch.
#[derive(Debug, Default)]
pub struct FreeRegions {
    bytes_by_address: BTreeMap<u64, u64>,
    /// Each entry is a size and an address.
    by_size: BTreeSet<(u64, u64)>,
}

impl FreeRegions {
    /// No part of the region may be free already.
    pub fn add(&mut self, region: Region) {
        let mut merged = region;
        if let Some(before) = self.last_starting_by(region.address)
            && before.end() == region.address
        {
            self.remove(before);
            merged = Region { address: before.address, bytes: before.bytes + region.bytes };
        }
        if let Some(&bytes) = self.bytes_by_address.get(&region.end()) {
            self.remove(Region { address: region.end(), bytes });
            merged.bytes += bytes;
        }
        self.insert(merged);
    }

    /// Takes the start of the smallest region that is large enough.
    pub fn take_best_fit(&mut self, bytes: u64) -> Option<Region> {
        let &(_, address) = self.by_size.range((bytes, 0)..).next()?;
        self.take(Region { address, bytes })
    }

    /// Takes exactly this region, if all of it is free.
    pub fn take(&mut self, region: Region) -> Option<Region> {
        let free = self.last_starting_by(region.address)?;
        if free.end() < region.end() {
            return None;
        }
        self.remove(free);
        self.insert(Region { address: free.address, bytes: region.address - free.address });
        self.insert(Region { address: region.end(), bytes: free.end() - region.end() });
        Some(region)
    }

    fn last_starting_by(&self, address: u64) -> Option<Region> {
        let (&address, &bytes) = self.bytes_by_address.range(..=address).next_back()?;
        Some(Region { address, bytes })
    }

    fn insert(&mut self, region: Region) {
        if region.bytes > 0 {
            self.bytes_by_address.insert(region.address, region.bytes);
            self.by_size.insert((region.bytes, region.address));
        }
    }

    fn remove(&mut self, region: Region) {
        self.bytes_by_address.remove(&region.address);
        self.by_size.remove(&(region.bytes, region.address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[wasm_bindgen_test::wasm_bindgen_test(unsupported = test)]
    fn regions_merge_and_can_be_taken_by_size_or_by_address() {
        let region = |address, bytes| Region { address, bytes };
        let mut free = FreeRegions::default();
        for added in [region(0, 100), region(200, 100), region(100, 100), region(1000, 50)] {
            free.add(added);
        }
        assert_eq!(free.take_best_fit(40), Some(region(1000, 40)));
        assert_eq!(free.take(region(250, 51)), None);
        assert_eq!(free.take(region(90, 30)), Some(region(90, 30)));
        assert_eq!(free.take(region(100, 1)), None);
        assert_eq!(free.take_best_fit(181), None);
        free.add(region(90, 30));
        assert_eq!(free.take_best_fit(300), Some(region(0, 300)));
    }
}
