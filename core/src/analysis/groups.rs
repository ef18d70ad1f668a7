//! A map that keeps its keys in order of first use.

use hashbrown::HashMap;
use std::cmp::Reverse;
use std::hash::Hash;

/// One value for each key. Rows stay in order of first use, so that ties between them never depend on hashing.
pub(crate) struct Groups<K, V> {
    positions: HashMap<K, usize>,
    pub(crate) rows: Vec<(K, V)>,
}

impl<K, V> Default for Groups<K, V> {
    fn default() -> Self {
        Self { positions: HashMap::new(), rows: Vec::new() }
    }
}

impl<K: Clone + Eq + Hash, V: Default> Groups<K, V> {
    /// The position of the key's row. A new key gets a row with the default value.
    #[inline]
    pub(crate) fn position(&mut self, key: K) -> usize {
        *self.positions.entry(key).or_insert_with_key(|key| {
            self.rows.push((key.clone(), V::default()));
            self.rows.len() - 1
        })
    }

    /// The key's value. A new key starts with the default value.
    pub(crate) fn entry(&mut self, key: K) -> &mut V {
        let position = self.position(key);
        let (_, value) = &mut self.rows[position];
        value
    }

    pub(crate) fn largest_first(mut self, size: impl Fn(&V) -> u64) -> Vec<(K, V)> {
        self.rows.sort_by_key(|(_, value)| Reverse(size(value)));
        self.rows
    }
}
