//! A sorted map from keys to sizes, which finds the first key that has a large enough size in logarithmic time.
//!
//! It is a treap: a search tree by key and a heap by a scrambled priority, which keeps it balanced.

use std::cmp::Ordering;

type Subtree<K> = Option<Box<Node<K>>>;

struct Node<K> {
    key: K,
    bytes: u64,
    /// The largest size in this node and those below it.
    max_bytes: u64,
    priority: u64,
    lower: Subtree<K>,
    higher: Subtree<K>,
}

impl<K> Node<K> {
    fn update_max_bytes(&mut self) {
        let max_bytes_in = |tree: &Subtree<K>| tree.as_ref().map_or(0, |node| node.max_bytes);
        self.max_bytes = self.bytes.max(max_bytes_in(&self.lower)).max(max_bytes_in(&self.higher));
    }
}

pub(super) struct FirstFitMap<K> {
    root: Subtree<K>,
    insertion_count: u64,
}

impl<K: Ord + Copy> FirstFitMap<K> {
    pub(super) fn new() -> Self {
        Self { root: None, insertion_count: 0 }
    }

    /// Adds a key, or gives it another size.
    pub(super) fn insert(&mut self, key: K, bytes: u64) {
        self.remove(key);
        self.insertion_count += 1;
        let priority = scramble(self.insertion_count);
        let node = Box::new(Node { key, bytes, max_bytes: bytes, priority, lower: None, higher: None });
        let (lower, higher) = split(self.root.take(), key);
        self.root = join(join(lower, Some(node)), higher);
    }

    pub(super) fn remove(&mut self, key: K) {
        remove(&mut self.root, key);
    }

    /// The first key from `start` on whose size is at least `min_bytes`.
    pub(super) fn first_fit(&self, start: K, min_bytes: u64) -> Option<K> {
        first_fit(&self.root, start, min_bytes)
    }
}

/// Consecutive numbers give unrelated results.
fn scramble(number: u64) -> u64 {
    const ODD_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut bits = number;
    for _ in 0..3 {
        bits = bits.wrapping_mul(ODD_MULTIPLIER);
        bits ^= bits >> 32;
    }
    bits
}

/// Returns the keys below `key`, and the others.
fn split<K: Ord + Copy>(tree: Subtree<K>, key: K) -> (Subtree<K>, Subtree<K>) {
    let Some(mut node) = tree else { return (None, None) };
    if node.key < key {
        let (lower, higher) = split(node.higher.take(), key);
        node.higher = lower;
        node.update_max_bytes();
        (Some(node), higher)
    } else {
        let (lower, higher) = split(node.lower.take(), key);
        node.lower = higher;
        node.update_max_bytes();
        (lower, Some(node))
    }
}

/// Every key of `lower` must be below every key of `higher`.
fn join<K>(lower: Subtree<K>, higher: Subtree<K>) -> Subtree<K> {
    let Some(mut low) = lower else { return higher };
    let Some(mut high) = higher else { return Some(low) };
    if low.priority > high.priority {
        low.higher = join(low.higher.take(), Some(high));
        low.update_max_bytes();
        Some(low)
    } else {
        high.lower = join(Some(low), high.lower.take());
        high.update_max_bytes();
        Some(high)
    }
}

fn remove<K: Ord + Copy>(tree: &mut Subtree<K>, key: K) {
    let Some(node) = tree else { return };
    match key.cmp(&node.key) {
        Ordering::Less => remove(&mut node.lower, key),
        Ordering::Greater => remove(&mut node.higher, key),
        Ordering::Equal => {
            *tree = join(node.lower.take(), node.higher.take());
            return;
        }
    }
    node.update_max_bytes();
}

fn first_fit<K: Ord + Copy>(tree: &Subtree<K>, start: K, min_bytes: u64) -> Option<K> {
    let node = tree.as_ref()?;
    if node.max_bytes < min_bytes {
        return None;
    }
    if node.key >= start {
        if let Some(key) = first_fit(&node.lower, start, min_bytes) {
            return Some(key);
        }
        if node.bytes >= min_bytes {
            return Some(node.key);
        }
    }
    first_fit(&node.higher, start, min_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;
    use wasm_bindgen_test::wasm_bindgen_test;

    fn depth<K>(tree: &Subtree<K>) -> u32 {
        tree.as_ref().map_or(0, |node| 1 + depth(&node.lower).max(depth(&node.higher)))
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn it_finds_what_a_scan_finds() {
        let mut map = FirstFitMap::new();
        let mut plain = BTreeMap::new();
        for step in 0..3000 {
            let [key, bytes, start, min_bytes] = [0, 1, 2, 3].map(|part| scramble(4 * step + part) % 200);
            if step % 3 == 0 {
                map.remove(key);
                plain.remove(&key);
            } else {
                map.insert(key, bytes);
                plain.insert(key, bytes);
            }
            let scanned = plain.range(start..).find(|(_, bytes)| **bytes >= min_bytes).map(|(key, _)| *key);
            assert_eq!(map.first_fit(start, min_bytes), scanned);
        }
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn rising_keys_leave_it_shallow() {
        let mut map = FirstFitMap::new();
        for key in 0..10_000 {
            map.insert(key, 1);
        }
        assert!(depth(&map.root) < 50);
    }
}
