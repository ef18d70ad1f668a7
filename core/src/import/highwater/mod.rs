//! Highwater's own format. Every reference in a file is checked, and a file that was cut short or damaged
//! opens as far as it is intact.

mod decode;
mod rows;
#[cfg(test)]
mod tests;
mod workloads;

use super::error::Fault;
use super::protobuf::{Fields, Probe, Wire};
use super::{Cause, Importer, Input, Options};
use crate::graph::Graph;
use crate::recording::{Format, Recording, WarningKind};
use crate::storage::{self, CHUNK_FIELD, HEADER_FIELD, MAGIC, RunningChecksum, VERSION};
use highwater_proto::highwater as proto;
use prost::Message;
use rows::{KnownRows, required_index};

/// The field number of `Header.magic`.
const MAGIC_FIELD: u32 = 1;

pub(super) struct HighwaterImporter;

impl Importer for HighwaterImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        let header = Probe::of_head(head).all(HEADER_FIELD).next()?;
        if header.text(MAGIC_FIELD) == Some(MAGIC) { Some(Format::Highwater) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, _: Format, _: &Options) -> Result<Recording, Fault> {
        let mut reader = ChunkReader::new();
        let fields: &mut dyn Fields = &mut Wire::new(input);
        match reader.read_file(fields) {
            Ok(()) => {}
            Err(Cause::Truncated) if !reader.recording.is_empty() => {}
            Err(cause) => return Err(cause.at(fields.place())),
        }
        Ok(reader.finish()?)
    }
}

struct ChunkReader {
    recording: Recording,
    rows: KnownRows,
    has_last_chunk: bool,
    /// It is `None` for a file without checksums.
    checksum: Option<RunningChecksum>,
    is_damaged: bool,
    source: Option<proto::summary::Source>,
}

impl ChunkReader {
    fn new() -> Self {
        Self {
            recording: Recording::new(Format::Highwater),
            rows: KnownRows::default(),
            has_last_chunk: false,
            checksum: None,
            is_damaged: false,
            source: None,
        }
    }

    fn read_file(&mut self, fields: &mut dyn Fields) -> Result<(), Cause> {
        while let Some(number) = fields.next()? {
            match number {
                HEADER_FIELD => self.check_header(fields)?,
                CHUNK_FIELD => self.read_chunk(fields.payload()?)?,
                _ => fields.skip()?,
            }
            if self.is_damaged {
                break;
            }
        }
        Ok(())
    }

    fn check_header(&mut self, fields: &mut dyn Fields) -> Result<(), Cause> {
        if self.has_last_chunk {
            return Err(Cause::malformed("a second recording follows the first"));
        }
        let header: proto::Header = fields.decode()?;
        if header.version > VERSION {
            return Err(Cause::Newer(header.version));
        }
        if header.has_checksums {
            self.checksum.get_or_insert_default();
        }
        Ok(())
    }

    fn read_chunk(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        if self.checksum.as_mut().is_some_and(|checksum| !checksum.is_intact(bytes)) {
            self.is_damaged = true;
            return Ok(());
        }
        self.add_chunk(proto::Chunk::decode(bytes).map_err(|error| Cause::malformed(error.to_string()))?)
    }

    /// Each table of a chunk may refer to the tables that are added before it.
    fn add_chunk(&mut self, chunk: proto::Chunk) -> Result<(), Cause> {
        self.rows.add_strings(&chunk.strings, &mut self.recording.strings);
        self.rows.add_stacks(&chunk.frames, &chunk.calls, &mut self.recording.stacks)?;
        for annotation in chunk.annotations {
            self.recording.annotations.push(decode::annotation(annotation));
        }
        self.rows.annotation_count = self.recording.annotations.len();
        for stored in chunk.workloads {
            let workload = workloads::workload(stored, &self.rows)?;
            self.rows.workloads.push(self.recording.workloads.intern(workload));
        }
        if let Some(graph) = chunk.graph
            && self.recording.graph.is_none()
        {
            self.add_graph(graph)?;
        }

        for device in chunk.devices {
            self.recording.memory.push(decode::device(device, &self.rows)?);
        }
        for events in chunk.events {
            let device = required_index(events.device, self.recording.memory.len())?;
            decode::add_events(events, &self.rows, &mut self.recording.memory[device])?;
        }

        for tuning in &chunk.tuning {
            self.recording.tuning.push(decode::tuning(tuning)?);
        }
        for span in &chunk.spans {
            self.recording.spans.push(decode::span(span, &self.rows)?);
        }
        for execution in chunk.executions {
            let node = self.rows.node(execution.node)?;
            self.recording.executions.push((node, decode::execution(execution, &self.rows)?));
        }
        self.recording.steps.extend(chunk.steps.iter().map(decode::step));

        if let Some(summary) = chunk.summary {
            self.source = summary.source;
            decode::apply_summary(summary, &self.rows, &mut self.recording)?;
        }
        self.has_last_chunk = chunk.is_last;
        Ok(())
    }

    fn add_graph(&mut self, stored: proto::Graph) -> Result<(), Cause> {
        self.rows.node_count = stored.nodes.len();
        if stored.has_memory_types {
            self.recording.memory_types = Some(stored.nodes.iter().map(decode::memory_types).collect());
        }
        for number in stored.workloads {
            self.recording.workloads.of_nodes.push(self.rows.optional_workload(number)?);
        }
        let mut nodes = Vec::with_capacity(stored.nodes.len());
        for node in stored.nodes {
            nodes.push(decode::node(node, &self.rows)?);
        }
        let graph = Graph::new(nodes).map_err(|error| Cause::malformed(error.to_string()))?;
        self.recording.graph = Some(graph);
        Ok(())
    }

    fn finish(self) -> Result<Recording, Cause> {
        let mut recording = self.recording;
        storage::source::restore(&mut recording, self.source);
        if self.is_damaged {
            if recording.is_empty() {
                return Err(Cause::malformed("its contents do not match their checksum. Copy or record it again"));
            }
            recording.warnings.add(WarningKind::CutShort, || {
                "The file is damaged: a part of it does not match its checksum. Only the part before that is shown, so \
                 copy or record it again."
                    .into()
            });
        } else if !self.has_last_chunk {
            if recording.is_empty() {
                return Err(Cause::Truncated);
            }
            recording.warnings.cut_short();
        }

        // A link may lead to a later span, which a file that was cut short lacks.
        let span_count = recording.spans.len();
        for span in &mut recording.spans {
            if span.link.is_some_and(|link| link.index() >= span_count) {
                span.link = None;
            }
        }
        for memory in &recording.memory {
            memory.check_sizes()?;
        }
        Ok(recording)
    }
}
