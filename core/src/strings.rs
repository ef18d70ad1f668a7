//! Interned text.

use crate::id_vec::{IdVec, id};
use hashbrown::{DefaultHashBuilder, HashTable};
use std::hash::BuildHasher;

id!(Symbol);

/// Stores each distinct text once, and names it by a [`Symbol`].
#[derive(Debug, Clone, Default)]
pub(crate) struct Strings {
    texts: IdVec<Symbol, Box<str>>,
    lookup: HashTable<Symbol>,
    hasher: DefaultHashBuilder,
}

impl Strings {
    /// Every text, in order of its symbol.
    pub(crate) fn rows(&self) -> &[Box<str>] {
        self.texts.rows()
    }

    /// The symbol of a text, if it has been interned.
    pub(crate) fn find(&self, text: &str) -> Option<Symbol> {
        self.find_utf8(text.as_bytes())
    }

    #[inline]
    fn find_utf8(&self, utf8: &[u8]) -> Option<Symbol> {
        self.lookup.find(self.hasher.hash_one(utf8), |symbol| self[*symbol].as_bytes() == utf8).copied()
    }

    pub(crate) fn intern(&mut self, text: &str) -> Symbol {
        if let Some(known) = self.find(text) {
            return known;
        }
        let Self { texts, lookup, hasher } = self;
        let symbol = texts.push(text.into());
        let hash = |symbol: &Symbol| hasher.hash_one(texts[*symbol].as_bytes());
        lookup.insert_unique(hash(&symbol), symbol, hash);
        symbol
    }

    /// Interns text from a file, and replaces any invalid UTF-8 in it. Text that is already known needs no such check.
    #[inline]
    pub(crate) fn intern_utf8(&mut self, utf8: &[u8]) -> Symbol {
        match self.find_utf8(utf8) {
            Some(known) => known,
            None => self.intern(&String::from_utf8_lossy(utf8)),
        }
    }
}

impl std::ops::Index<Symbol> for Strings {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.texts[symbol]
    }
}
