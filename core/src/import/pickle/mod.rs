//! A reader for pickles that hold only data. Nothing in a pickle is ever called.
//!
//! A memory snapshot has millions of small dicts and lists, so no tree is built. As soon as a container is complete,
//! a [`Fold`] turns it into one small value. A shared object is folded once, however often it is referred to.

mod fast_paths;
mod machine;
mod opcode;
mod operands;

use super::{Cause, Input};
use machine::Unpickler;

/// Python fills a list or a dict this many items at a time.
const BATCH_ITEMS: usize = 1_000;

/// A Python value, in which every string and container has been folded into a `T`.
#[derive(Debug, Clone, Copy)]
pub(super) enum PickleValue<T> {
    None,
    /// Booleans are 0 and 1, as in Python.
    Int(i64),
    Float(f64),
    Object(T),
}

/// Turns each finished string, list and dict of a pickle into a small value that stands for it.
pub(super) trait Fold {
    type Object: Copy;

    fn text(&mut self, utf8: &[u8]) -> Self::Object;
    /// Folds a list, a tuple or a set.
    fn list(&mut self, items: &[PickleValue<Self::Object>]) -> Self::Object;
    /// Whether this folded list may also stand for every later list with the same items.
    fn can_be_shared(list: Self::Object) -> bool;
    /// Folds a dict. Keys and values alternate in `pairs`.
    fn dict(&mut self, pairs: &[PickleValue<Self::Object>]) -> Result<Self::Object, Cause>;
}

/// Whether a file starts like a pickle of protocol 2 to 5. Older protocols have no header.
pub(super) fn has_header(head: &[u8]) -> bool {
    matches!(head, [opcode::PROTO, 2..=5, ..])
}

/// Reads one pickle and returns its outermost value.
pub(super) fn read<F: Fold>(input: &mut Input<'_>, fold: &mut F) -> Result<PickleValue<F::Object>, Cause> {
    Unpickler::new(fold).run(input)
}
