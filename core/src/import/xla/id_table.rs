//! A plane's metadata by its ids, which every event and stat has to look up.

use hashbrown::HashMap;

/// Profilers number their metadata from 1, with few gaps.
const SLOTS_PER_ENTRY: usize = 2;

pub(super) struct IdTable<T> {
    by_small_id: Vec<Option<T>>,
    by_other_id: HashMap<i64, T>,
}

impl<T> Default for IdTable<T> {
    fn default() -> Self {
        Self { by_small_id: Vec::new(), by_other_id: HashMap::new() }
    }
}

impl<T> IdTable<T> {
    /// Of two entries with one id, the later counts.
    pub(super) fn new(entries: Vec<(i64, T)>) -> Self {
        let mut table = Self::default();
        table.by_small_id.resize_with(SLOTS_PER_ENTRY * entries.len(), || None);
        for (id, entry) in entries {
            if let Some(slot) = usize::try_from(id).ok().and_then(|index| table.by_small_id.get_mut(index)) {
                *slot = Some(entry);
            } else {
                table.by_other_id.insert(id, entry);
            }
        }
        table
    }

    #[inline(always)]
    pub(super) fn get(&self, id: i64) -> Option<&T> {
        match usize::try_from(id).ok().and_then(|index| self.by_small_id.get(index)) {
            Some(slot) => slot.as_ref(),
            None => self.search(id),
        }
    }

    #[cold]
    fn search(&self, id: i64) -> Option<&T> {
        self.by_other_id.get(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (i64, &T)> {
        let small = (0..).zip(&self.by_small_id).filter_map(|(id, slot)| Some((id, slot.as_ref()?)));
        small.chain(self.by_other_id.iter().map(|(id, entry)| (*id, entry)))
    }
}
