//! Reads the tables of a pprof profile, and looks up what its samples refer to.

use crate::import::Cause;
use crate::import::protobuf::Fields;
use crate::recording::{Frame, StackId, Stacks, Strings, Symbol};
use hashbrown::HashMap;
use highwater_proto::pprof::{Function, Location, Sample};

/// The numbers of a profile's fields.
const SAMPLES: u32 = 2;
const LOCATIONS: u32 = 4;
const FUNCTIONS: u32 = 5;
const STRINGS: u32 = 6;

#[derive(Default)]
pub(super) struct Profile {
    pub(super) samples: Vec<Sample>,
    locations: HashMap<u64, Location>,
    functions: HashMap<u64, Function>,
    texts: Vec<Symbol>,
}

impl Profile {
    pub(super) fn read(message: &mut dyn Fields, strings: &mut Strings) -> Result<Self, Cause> {
        let mut profile = Self::default();
        while let Some(number) = message.next()? {
            match number {
                SAMPLES => profile.samples.push(message.decode()?),
                LOCATIONS => {
                    let location: Location = message.decode()?;
                    profile.locations.insert(location.id, location);
                }
                FUNCTIONS => {
                    let function: Function = message.decode()?;
                    profile.functions.insert(function.id, function);
                }
                STRINGS => profile.texts.push(strings.intern(&String::from_utf8_lossy(message.payload()?))),
                _ => message.skip()?,
            }
        }
        Ok(profile)
    }

    pub(super) fn text(&self, index: u64) -> Result<Symbol, Cause> {
        let text = usize::try_from(index).ok().and_then(|index| self.texts.get(index));
        // The strings come last, so a file that lacks one has lost its end.
        text.copied().ok_or(Cause::Truncated)
    }

    /// The text of a sample's label, if it has one with this key.
    pub(super) fn label(&self, sample: &Sample, key: &str, strings: &Strings) -> Result<Option<Symbol>, Cause> {
        for label in &sample.label {
            if &strings[self.text(label.key)?] == key {
                return Ok(Some(self.text(label.str)?));
            }
        }
        Ok(None)
    }

    pub(super) fn stack(&self, sample: &Sample, stacks: &mut Stacks) -> Result<Option<StackId>, Cause> {
        let mut stack = None;
        for location in sample.location_id.iter().rev() {
            let frame = stacks.intern_frame(self.frame(*location)?);
            stack = Some(stacks.intern_call(stack, frame));
        }
        Ok(stack)
    }

    fn frame(&self, location_id: u64) -> Result<Frame, Cause> {
        let location = self.locations.get(&location_id).ok_or_else(|| missing("location"))?;
        // Only inlined calls give a location several lines, and Python has none.
        let line = location.line.first().ok_or_else(|| missing("line"))?;
        let function = self.functions.get(&line.function_id).ok_or_else(|| missing("function"))?;
        Ok(Frame {
            file: self.text(function.filename)?,
            line: u32::try_from(line.line).unwrap_or(0),
            function: self.text(function.name)?,
        })
    }
}

fn missing(what: &str) -> Cause {
    Cause::malformed(format!("the profile refers to a {what} that it does not have"))
}
