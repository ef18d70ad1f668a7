//! Walks a protobuf file, binary or text, one field at a time.
//!
//! An importer steps into the large outer messages and has prost decode only the small inner ones.

mod probe;
mod schema;
mod text;
mod tokens;
mod wire;

pub(super) use probe::Probe;
pub(super) use text::Text;
pub(super) use wire::Wire;

use super::{Cause, Place};
use prost::Message;

/// The deepest real message is about a tenth of this.
const MAX_DEPTH: usize = 100;
/// A 64-bit number takes at most this many bytes, at seven bits in each.
pub(super) const MAX_VARINT_BYTES: usize = 10;

/// A cursor over the fields of a message, in either form.
pub(super) trait Fields {
    /// Moves to the next field that is a message or a string, and returns its number. At the end of the current message
    /// it returns `None`, and the cursor goes back to the enclosing message.
    ///
    /// After a field is returned, the caller must call one of `enter`, `payload` and `skip`.
    fn next(&mut self) -> Result<Option<u32>, Cause>;
    /// Makes the field the current message.
    fn enter(&mut self) -> Result<(), Cause>;
    /// Reads the field's contents, in the binary form.
    fn payload(&mut self) -> Result<&[u8], Cause>;
    /// Passes over the field.
    fn skip(&mut self) -> Result<(), Cause>;
    /// Where the cursor is, for an error.
    fn place(&self) -> Place;
    /// The offset at which the field starts, after its key or name.
    fn value_start(&mut self) -> Result<u64, Cause>;
    /// The offset after the string that was just read, or after the binary message that was just left.
    fn value_end(&self) -> u64;
}

impl dyn Fields + '_ {
    /// Decodes the field that `next` returned as a whole message.
    pub(super) fn decode<M: Message + Default>(&mut self) -> Result<M, Cause> {
        M::decode(self.payload()?).map_err(|error| Cause::malformed(error.to_string()))
    }

    /// Calls `visit` for each field with this number, and skips the rest of the current message.
    pub(super) fn each(
        &mut self,
        wanted: u32,
        mut visit: impl FnMut(&mut Self) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        while let Some(number) = self.next()? {
            if number == wanted {
                visit(self)?;
            } else {
                self.skip()?;
            }
        }
        Ok(())
    }
}
