//! Finds the graph nodes that a profile's events speak of.
//!
//! The compiled programs may come after the events in the file. So events first get a number for what they say of their
//! node, and those numbers are turned into real node ids at the end.

use super::plane::TensorflowOp;
use super::program;
use crate::frameworks::xla;
use crate::graph::{Node, NodeId};
use crate::import::Cause;
use crate::recording::{Recording, WorkloadId};
use crate::strings::{Strings, Symbol};
use hashbrown::HashMap;
use highwater_proto::xla::HloProto;
use std::collections::BTreeMap;

/// How an event names its node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum NodeMention {
    /// A node of TensorFlow's graph.
    Tensorflow { name: Symbol },
    /// An instruction of a compiled program.
    Instruction { program_id: Option<i64>, module: Option<Symbol>, name: Symbol },
}

impl NodeMention {
    fn name(self) -> Symbol {
        let (Self::Tensorflow { name } | Self::Instruction { name, .. }) = self;
        name
    }
}

struct MentionedNode {
    mention: NodeMention,
    /// The framework's op, if any event has told it. For an instruction, it is the op that was compiled to it.
    op: Option<TensorflowOp>,
    /// What the first event that ran the node tells of its work.
    workload: Option<WorkloadId>,
}

#[derive(Default)]
pub(super) struct ProfileNodes {
    mentioned: Vec<MentionedNode>,
    provisional_ids: HashMap<NodeMention, NodeId>,
    /// For each name's symbol, the node that was last mentioned by it. Few names are shared, so this spares the search.
    latest_by_name: Vec<Option<NodeId>>,
    programs: BTreeMap<i64, HloProto>,
}

#[derive(Clone, Copy)]
pub(super) struct ResolvedNode {
    pub(super) id: NodeId,
    pub(super) op: Symbol,
}

pub(super) struct ProfileGraph {
    pub(super) nodes: Vec<Node>,
    /// The real node for each provisional id.
    pub(super) resolved: Vec<ResolvedNode>,
}

impl ProfileNodes {
    pub(super) fn add_program(&mut self, program_id: i64, hlo: HloProto) {
        self.programs.insert(program_id, hlo);
    }

    /// The node's position in [`ProfileGraph::resolved`].
    #[inline(always)]
    pub(super) fn provisional_id(&mut self, mention: NodeMention, op: Option<TensorflowOp>) -> NodeId {
        let id = match self.latest_by_name.get(mention.name().index()) {
            Some(&Some(latest)) if self.mentioned[latest.index()].mention == mention => latest,
            _ => self.find_or_add(mention),
        };
        let node = &mut self.mentioned[id.index()];
        node.op = node.op.or(op);
        id
    }

    fn find_or_add(&mut self, mention: NodeMention) -> NodeId {
        let id = *self.provisional_ids.entry(mention).or_insert_with(|| {
            self.mentioned.push(MentionedNode { mention, op: None, workload: None });
            NodeId(self.mentioned.len() as u32 - 1)
        });
        let name_index = mention.name().index();
        self.latest_by_name.resize(self.latest_by_name.len().max(name_index + 1), None);
        self.latest_by_name[name_index] = Some(id);
        id
    }

    pub(super) fn workload_mut(&mut self, provisional_id: NodeId) -> &mut Option<WorkloadId> {
        &mut self.mentioned[provisional_id.index()].workload
    }

    /// Makes the nodes of the programs, and one without edges for each mention that is in no program. This also adds
    /// the programs' memory to the recording.
    pub(super) fn resolve(&self, recording: &mut Recording) -> Result<ProfileGraph, Cause> {
        let mut nodes = Vec::new();
        let mut instructions = InstructionIndex::default();
        for (program_id, hlo) in &self.programs {
            let module = hlo.hlo_module.as_ref().map_or("", |module| &module.name);
            let prefix = if self.programs.len() > 1 { format!("{module}({program_id})/") } else { String::new() };
            let nodes_by_name = program::add(hlo, &prefix, &mut nodes, recording)?;
            instructions.nodes_by_program.insert(*program_id, nodes_by_name);
            instructions.programs_by_module.insert(module, *program_id);
        }

        let mut resolved = Vec::with_capacity(self.mentioned.len());
        // Programs that are not in the file may each have an instruction of one name.
        let mut name_counts = HashMap::new();
        for mentioned in &self.mentioned {
            let id = instructions.find(mentioned.mention, &recording.strings).unwrap_or_else(|| {
                let mut node = mentioned.to_node(&recording.strings);
                node.name = Node::numbered(node.name, &mut name_counts);
                nodes.push(node);
                recording.workloads.of_nodes.push(mentioned.workload);
                NodeId(nodes.len() as u32 - 1)
            });
            resolved.push(ResolvedNode { id, op: recording.strings.intern(&nodes[id.index()].op) });
        }
        Ok(ProfileGraph { nodes, resolved })
    }
}

impl MentionedNode {
    fn to_node(&self, strings: &Strings) -> Node {
        let name = &strings[self.mention.name()];
        let kind = xla::instruction_kind(name);
        let Some(source) = self.op else { return Node::new(name, kind) };
        if matches!(self.mention, NodeMention::Tensorflow { .. }) {
            return Node::new(name, &strings[source.op]);
        }
        match strings[source.node].rsplit_once('/') {
            Some((scope, _)) => Node::new(format!("{}/{name}", xla::with_whole_scopes(scope)), kind),
            None => Node::new(name, kind),
        }
    }
}

#[derive(Default)]
struct InstructionIndex<'a> {
    /// For each program's id, the nodes of its instructions by name.
    nodes_by_program: HashMap<i64, HashMap<&'a str, NodeId>>,
    programs_by_module: HashMap<&'a str, i64>,
}

impl InstructionIndex<'_> {
    fn find(&self, mention: NodeMention, strings: &Strings) -> Option<NodeId> {
        let NodeMention::Instruction { program_id, module, name } = mention else { return None };
        let name = &strings[name];
        let program_id = match (program_id, module) {
            (Some(program_id), _) => program_id,
            (None, Some(module)) => *self.programs_by_module.get(&strings[module])?,
            (None, None) => return self.find_in_any_program(name),
        };
        self.nodes_by_program.get(&program_id)?.get(name).copied()
    }

    /// Returns `None` unless exactly one program has an instruction of this name.
    fn find_in_any_program(&self, name: &str) -> Option<NodeId> {
        let mut found = self.nodes_by_program.values().filter_map(|nodes| nodes.get(name));
        let first = found.next()?;
        if found.next().is_none() { Some(*first) } else { None }
    }
}
