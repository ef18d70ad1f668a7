//! JAX's device memory profile: the buffers that were live at one moment, in pprof's format.
//!
//! A sample stands for the buffers that have the same stack, size and device, and gives their number and their total.

mod profile;

use super::error::Fault;
use super::protobuf::{Fields, Wire};
use super::{Cause, Importer, Input, Options};
use crate::recording::{Allocation, Basis, Format, MemoryHistory, Recording, Symbol, WarningKind};
use crate::units::{format_bytes, format_count};
use hashbrown::HashMap;
use highwater_proto::pprof::Sample;
use profile::Profile;

/// The profile starts by declaring the two values of a sample, whose names and units are its strings 1 to 4.
const VALUE_DECLARATIONS: &[u8] = b"\x0a\x04\x08\x01\x10\x02\x0a\x04\x08\x03\x10\x04";
const VALUE_NAMES_AND_UNITS: [&str; 4] = ["allocations", "count", "space", "bytes"];

/// A count takes a few bytes in a file, but each buffer takes memory here.
const MAX_BUFFERS: u64 = 1 << 20;

pub(super) struct JaxMemoryImporter;

impl Importer for JaxMemoryImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        if head.starts_with(VALUE_DECLARATIONS) { Some(Format::JaxMemoryProfile) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, format: Format, _: &Options) -> Result<Recording, Fault> {
        let mut recording = Recording::new(format);
        let mut message = Wire::new(input);
        let profile = Profile::read(&mut message, &mut recording.strings).map_err(|cause| cause.at(message.place()))?;
        for (index, expected) in (1..).zip(VALUE_NAMES_AND_UNITS) {
            if &recording.strings[profile.text(index)?] != expected {
                return Err(Cause::Unsupported("a pprof profile, but not of JAX's device memory".into()).into());
            }
        }
        add_buffers(&profile, &mut recording)?;
        recording.warnings.add(WarningKind::NoHistory, || {
            "This profile lists the arrays that were live at one moment. It has no history, and lacks the temporaries \
             of compiled programs, so the peak is not known. To see it, run the program under `highwater record`."
                .into()
        });
        Ok(recording)
    }
}

fn add_buffers(profile: &Profile, recording: &mut Recording) -> Result<(), Cause> {
    let mut devices: HashMap<Symbol, MemoryHistory> = HashMap::new();
    let mut buffer_count: u64 = 0;
    let mut code_bytes: u64 = 0;
    for sample in &profile.samples {
        let (count, total_bytes) = count_and_bytes(sample)?;
        // The samples without a device are compiled programs.
        let Some(device) = profile.label(sample, "device", &recording.strings)? else {
            code_bytes = code_bytes.saturating_add(total_bytes);
            continue;
        };
        buffer_count += count;
        if buffer_count > MAX_BUFFERS {
            return Err(Cause::Limit(format!("it has more than {} buffers", format_count(MAX_BUFFERS))));
        }

        let memory = devices.entry(device).or_insert_with(|| MemoryHistory {
            device: recording.strings[device].to_owned(),
            requested_basis: Some(Basis::Measured),
            ..MemoryHistory::default()
        });
        let stack = profile.stack(sample, &mut recording.stacks)?;
        let bytes = total_bytes / count;
        for _ in 0..count {
            memory.allocations.push(Allocation { requested: bytes, allocated: bytes, stack, ..Allocation::default() });
        }
    }

    recording.memory = devices.into_values().collect();
    // Shorter names come first, so that cuda:10 follows cuda:9.
    recording.memory.sort_by_cached_key(|memory| (memory.device.len(), memory.device.clone()));
    for memory in &recording.memory {
        memory.check_sizes()?;
    }
    if code_bytes > 0 {
        recording.warnings.add(WarningKind::CompiledCode, || {
            format!("Compiled programs take {} more, which is not counted for any device.", format_bytes(code_bytes))
        });
    }
    Ok(())
}

/// The pprof tool can merge and subtract profiles, after which a sample no longer tells the size of each buffer.
fn count_and_bytes(sample: &Sample) -> Result<(u64, u64), Cause> {
    match sample.value[..] {
        [count, bytes] if count > 0 && bytes >= 0 && bytes % count == 0 => Ok((count as u64, bytes as u64)),
        [_, _] => Err(Cause::Unsupported("a JAX memory profile that was edited (open the file that JAX wrote)".into())),
        _ => Err(Cause::malformed("a sample lacks its count or its size")),
    }
}
