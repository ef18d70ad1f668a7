//! XLA's compiled programs, and the profiles of TensorFlow 2 and JAX, which may hold such programs.

mod buffers;
mod event;
mod event_queue;
mod event_workloads;
mod fields;
mod id_table;
mod memory_events;
mod plane;
mod products;
mod profile;
mod profile_nodes;
mod program;
mod shapes;
mod stats;
mod waiting_events;
mod workloads;

use super::error::Fault;
use super::protobuf::{Fields, Probe, Wire};
use super::{Cause, Importer, Input, Options};
use crate::graph::Graph;
use crate::recording::{Format, Recording, WarningKind};
use highwater_proto::xla::{HloProto, Module};
use prost::Message;
use std::io::Read;

/// Protobuf's own limit.
const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;

pub(super) struct XplaneImporter;

impl Importer for XplaneImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        let space = Probe::of_head(head);
        let is_profile = space.all(fields::space::PLANES).any(is_plane) && space.conforms_to(".xla.XSpace");
        if is_profile { Some(Format::Xplane) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, _: Format, _: &Options) -> Result<Recording, Fault> {
        profile::read(input)
    }
}

fn is_plane(plane: Probe) -> bool {
    plane.text(fields::plane::NAME).is_some_and(|name| name.starts_with('/') || name == "Task Environment")
}

/// Reads an `HloProto`, which is a module with its buffer assignment, or else a bare module.
pub(super) struct HloImporter;

impl Importer for HloImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        let message = Probe::of_head(head);
        let is_program = is_module(message) || message.all(fields::hlo::MODULE).any(is_module);
        if is_program { Some(Format::Hlo) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, _: Format, _: &Options) -> Result<Recording, Fault> {
        let hlo = if is_module(Probe::of_head(input.head()?)) {
            read_bare_module(input)?
        } else {
            let wire: &mut dyn Fields = &mut Wire::new(input);
            read_hlo(wire).map_err(|cause| cause.at(wire.place()))?
        };
        Ok(program_recording(&hlo)?)
    }
}

fn is_module(module: Probe) -> bool {
    module.text(fields::module::NAME).is_some()
        && module.all(fields::module::COMPUTATIONS).any(is_computation)
        && module.conforms_to(".xla.Module")
}

fn is_computation(computation: Probe) -> bool {
    computation.all(fields::computation::INSTRUCTIONS).any(is_instruction)
}

fn is_instruction(instruction: Probe) -> bool {
    use fields::instruction::{NAME, OPCODE, SHAPE};
    instruction.text(NAME).is_some() && instruction.text(OPCODE).is_some() && instruction.has(SHAPE)
}

fn read_bare_module(input: &mut Input<'_>) -> Result<HloProto, Cause> {
    let mut bytes = Vec::new();
    Read::take(input, MAX_MESSAGE_BYTES).read_to_end(&mut bytes)?;
    let module = Module::decode(bytes.as_slice()).map_err(malformed)?;
    Ok(HloProto { hlo_module: Some(module), buffer_assignment: None })
}

fn read_hlo(wire: &mut dyn Fields) -> Result<HloProto, Cause> {
    let mut hlo = HloProto::default();
    while let Some(number) = wire.next()? {
        match number {
            fields::hlo::MODULE => hlo.hlo_module = Some(wire.decode()?),
            fields::hlo::BUFFER_ASSIGNMENT => hlo.buffer_assignment = Some(wire.decode()?),
            _ => wire.skip()?,
        }
    }
    Ok(hlo)
}

fn program_recording(hlo: &HloProto) -> Result<Recording, Cause> {
    let mut recording = Recording::new(Format::Hlo);
    let mut nodes = Vec::new();
    program::add(hlo, "", &mut nodes, &mut recording)?;
    recording.set_graph(Graph::new(nodes).ok());
    if hlo.buffer_assignment.is_none() {
        recording.warnings.add(WarningKind::NoBufferAssignment, || {
            "The program has no buffer assignment, so there is no memory peak.".into()
        });
    }
    Ok(recording)
}

fn malformed(error: prost::DecodeError) -> Cause {
    Cause::malformed(error.to_string())
}
