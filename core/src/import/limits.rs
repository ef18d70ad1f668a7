//! Bounds that hold for every format. Each is far above any real file.

use super::{Cause, Input};
use crate::units::format_count;
use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

const MAX_NODES: usize = 1 << 22;
/// Real traces shrink to between a fifth and a hundredth, and gzip's best is about a thousandth.
const MAX_EXPANSION: u64 = 500;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;

pub(super) fn check_nodes(count: usize) -> Result<(), Cause> {
    let limit = || Cause::Limit(format!("more than {} nodes", format_count(MAX_NODES as u64)));
    if count > MAX_NODES { Err(limit()) } else { Ok(()) }
}

/// Fails once far more has come out of `unpack` than has gone in.
pub(super) fn bound_expansion<'a>(
    packed: Input<'a>,
    unpack: impl FnOnce(Input<'a>) -> Result<Input<'a>, Cause>,
) -> Result<Input<'a>, Cause> {
    let packed_bytes = Rc::new(Cell::new(0));
    let counter = packed_bytes.clone();
    let count = move |bytes| {
        counter.set(bytes);
        Ok(())
    };
    let check = move |bytes| match bytes > FREE_EXPANSION_BYTES.max(packed_bytes.get() * MAX_EXPANSION) {
        true => Err(Cause::Limit(format!(
            "it unpacks to over {MAX_EXPANSION} times its size; if that is right, unpack it first"
        ))),
        false => Ok(()),
    };
    Ok(Input::new(Counted::new(unpack(Input::new(Counted::new(packed, count)))?, check)))
}

struct Counted<'a, F> {
    input: Input<'a>,
    on_total: F,
}

impl<'a, F: FnMut(u64) -> Result<(), Cause>> Counted<'a, F> {
    fn new(input: Input<'a>, on_total: F) -> Self {
        Self { input, on_total }
    }
}

impl<F: FnMut(u64) -> Result<(), Cause>> Read for Counted<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        (self.on_total)(self.input.offset()).map(|()| count).map_err(io::Error::other)
    }
}
