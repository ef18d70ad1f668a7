//! The text trace that allocator harnesses read.

use crate::replay::{Step, Trace};
use std::collections::BTreeMap;
use std::fmt::Write;

/// Writes a line for each step: `a ID BYTES [STREAM]`, `f ID` or `e`. Ids count up from 0.
///
/// Each trace opens with all that is live at its start, so what one leaves live is freed before the next.
pub fn alloc_trace(traces: &[Trace]) -> String {
    let (mut text, mut live, mut ids) = (String::new(), BTreeMap::new(), 0u64..);
    for trace in traces {
        text.extend(std::mem::take(&mut live).into_values().map(|id| format!("f {id}\n")));
        for step in trace.steps() {
            let _ = match *step {
                Step::Allocate { slot, bytes, stream } => {
                    let id = *live.entry(slot).or_insert(ids.next().unwrap_or(0));
                    if stream == 0 {
                        writeln!(text, "a {id} {bytes}")
                    } else {
                        writeln!(text, "a {id} {bytes} {stream}")
                    }
                }
                Step::Free { slot } => live.remove(&slot).map_or(Ok(()), |id| writeln!(text, "f {id}")),
                Step::EmptyCache => writeln!(text, "e"),
            };
        }
    }
    text
}
