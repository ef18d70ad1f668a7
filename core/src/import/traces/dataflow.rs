//! The graph of an Execution Trace: the outermost operators, joined through the storages that they write and read.
//!
//! The ids of tensors and storages are derived from addresses and are used again. So an edge always starts at whichever
//! operator last wrote the storage.

use super::MAX_SCOPE_DEPTH;
use super::execution_trace::{ExecutionTrace, TracedNode, TracedTensor};
use crate::cost::work;
use crate::frameworks::pytorch;
use crate::graph::{Graph, Node, NodeId, NodeKind, Output, Port};
use crate::recording::{
    Buffer, Execution, Format, Produced, ProfilerIds, Recording, TensorCounts, Workload, Workloads,
};
use crate::strings::Strings;
use hashbrown::{HashMap, HashSet};

pub(super) fn recording(mut trace: ExecutionTrace, process_id: Option<i64>) -> Recording {
    trace.nodes.sort_by_key(|node| node.id);
    let mut builder = DataflowBuilder::new(&trace.strings);
    let mut workloads = Workloads::default();
    for operator in outermost_operators(&trace) {
        builder.add_operator(&operator);
        // The operator's node is the last, after those of the tensors that it is the first to read.
        let workload = Some(workloads.intern(whole_workload(&operator, &trace)));
        workloads.of_nodes.resize(builder.nodes.len() - 1, None);
        workloads.of_nodes.push(workload);
        work::assign(&mut builder.executions[builder.nodes.len() - 1], workload, &workloads);
    }
    Recording {
        graph: Graph::new(builder.nodes).ok(),
        executions: (0..).map(NodeId).zip(builder.executions).collect(),
        profiler_ids: builder.profiler_ids,
        is_untimed: true,
        tensor_counts: Some(count_tensors(&trace.nodes)),
        process_id,
        workloads,
        strings: trace.strings.clone(),
        ..Recording::new(Format::ExecutionTrace)
    }
}

/// An operator that only chooses others, as `aten::linear` does, has the work of those.
fn whole_workload(operator: &OutermostOperator, trace: &ExecutionTrace) -> Workload {
    let own = &trace.workloads[operator.node.workload];
    let mut counted = HashSet::new();
    let mut parts = Vec::new();
    for node in std::iter::once(&operator.node).chain(&operator.inner_nodes) {
        if counted.contains(&node.parent) {
            counted.insert(node.id);
        } else if work::owns_inner_work(&trace.strings[node.name]) {
            counted.insert(node.id);
            parts.push(&trace.workloads[node.workload]);
        }
    }
    let is_product = |part: &Workload| part.category.is_some_and(|category| category.is_product());
    let Some(&leader) = parts.iter().max_by_key(|part| (is_product(part), part.flops)) else { return own.clone() };
    // A product's FLOPs leave out its bias and whatever else comes with it.
    let mut arithmetic = parts.iter().filter(|part| is_product(part) == is_product(leader));
    Workload {
        op: own.op,
        inputs: own.inputs.clone(),
        category: if is_product(leader) { leader.category } else { own.category.or(leader.category) },
        flops: arithmetic.try_fold(0, |total: u64, part| Some(total.saturating_add(part.flops?))),
        bytes: parts.iter().filter_map(|part| part.bytes).reduce(u64::saturating_add),
        ..leader.clone()
    }
}

/// A storage is taken to be as large as the furthest that any tensor reaches into it.
fn count_tensors(nodes: &[TracedNode]) -> TensorCounts {
    let mut tensor_ids = HashSet::new();
    let mut storage_sizes = HashMap::<u64, u64>::new();
    for node in nodes {
        for tensor in node.inputs.iter().chain(&node.outputs) {
            tensor_ids.insert(tensor.id);
            let size = storage_sizes.entry(tensor.storage).or_default();
            *size = tensor.end_offset.max(*size);
        }
    }
    TensorCounts {
        tensors: tensor_ids.len() as u64,
        storages: storage_sizes.len() as u64,
        storage_bytes: storage_sizes.values().copied().fold(0, u64::saturating_add),
    }
}

/// An operator that no other operator called.
struct OutermostOperator<'a> {
    node: &'a TracedNode,
    /// The scopes around the operator and its own name, with slashes between them.
    path: String,
    /// Everything that the operator called, at any depth.
    inner_nodes: Vec<&'a TracedNode>,
}

/// What the children of a node are inside.
#[derive(Clone)]
enum Enclosure<'a> {
    /// The outermost operator with this index.
    Operator(usize),
    /// These scopes, outermost first, and no operator.
    Scopes(Vec<&'a str>),
}

/// The nodes must be in order of id, so that a parent comes before its children.
fn outermost_operators(trace: &ExecutionTrace) -> Vec<OutermostOperator<'_>> {
    let mut operators: Vec<OutermostOperator> = Vec::new();
    let mut enclosures = HashMap::<i64, Enclosure>::new();
    for node in &trace.nodes {
        let name = &trace.strings[node.name];
        let outer = enclosures.get(&node.parent).cloned().unwrap_or(Enclosure::Scopes(Vec::new()));
        let enclosure = match outer {
            Enclosure::Operator(index) => {
                operators[index].inner_nodes.push(node);
                Enclosure::Operator(index)
            }
            Enclosure::Scopes(mut scopes) if is_operator_node(node, name) => {
                scopes.push(name);
                operators.push(OutermostOperator { node, path: scopes.join("/"), inner_nodes: Vec::new() });
                Enclosure::Operator(operators.len() - 1)
            }
            Enclosure::Scopes(mut scopes) => {
                enter_scope(&mut scopes, name);
                Enclosure::Scopes(scopes)
            }
        };
        enclosures.insert(node.id, enclosure);
    }
    operators
}

/// An annotation may be named like an operator, but it has neither a schema nor tensors.
fn is_operator_node(node: &TracedNode, name: &str) -> bool {
    let has_tensors = !node.inputs.is_empty() || !node.outputs.is_empty();
    pytorch::is_operator(name) && (node.has_op_schema || has_tensors)
}

/// Adds the scope that a node of this name opens, if it opens one.
fn enter_scope<'a>(scopes: &mut Vec<&'a str>, name: &'a str) {
    let scope = pytorch::scope_name(name);
    // Autograd wraps each of its nodes twice.
    let is_repeated = scopes.last() == Some(&scope);
    let has_autograd_prefix = scope != name;
    if scopes.is_empty() && has_autograd_prefix {
        scopes.push(pytorch::BACKWARD_SCOPE);
    }
    if is_repeated || pytorch::is_process_node(name) || pytorch::is_step(name) {
        return;
    }
    if scopes.len() < MAX_SCOPE_DEPTH {
        scopes.push(scope);
    }
}

/// A storage, from its creation until its id is used for another.
#[derive(Clone, Copy)]
struct LiveStorage<'a> {
    /// An allocation id that, unlike the storage's own id, is never used again.
    buffer_id: u64,
    known_bytes: u64,
    last_writer: NodeId,
    written_tensor: &'a TracedTensor,
    /// Which output of the writer that tensor is. One that was made inside the operator gets a slot when first read.
    slot: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct ViewKey {
    tensor: u64,
    storage: u64,
}

impl ViewKey {
    fn of(tensor: &TracedTensor) -> Self {
        Self { tensor: tensor.id, storage: tensor.storage }
    }
}

/// A tensor that an operator returned.
struct ReturnedView {
    port: Port,
    /// The storage's last writer at that time. Once another node has written it, readers depend on that node instead.
    storage_writer: NodeId,
}

struct DataflowBuilder<'a> {
    strings: &'a Strings,
    nodes: Vec<Node>,
    /// One for each node.
    executions: Vec<Execution>,
    /// One for each node.
    profiler_ids: Vec<ProfilerIds>,
    name_counts: HashMap<String, u32>,
    storages: HashMap<u64, LiveStorage<'a>>,
    views: HashMap<ViewKey, ReturnedView>,
    buffer_count: u64,
}

fn non_empty(tensors: &[TracedTensor]) -> impl Iterator<Item = &TracedTensor> {
    tensors.iter().filter(|tensor| tensor.bytes > 0)
}

impl<'a> DataflowBuilder<'a> {
    fn new(strings: &'a Strings) -> Self {
        Self {
            strings,
            nodes: Vec::new(),
            executions: Vec::new(),
            profiler_ids: Vec::new(),
            name_counts: HashMap::new(),
            storages: HashMap::new(),
            views: HashMap::new(),
            buffer_count: 0,
        }
    }

    fn add_operator(&mut self, operator: &OutermostOperator<'a>) {
        let traced = operator.node;
        let op = &self.strings[traced.name];
        let is_in_place = pytorch::is_in_place_op(op);

        let mut node = Node::new(Node::numbered(operator.path.clone(), &mut self.name_counts), op);
        node.inputs = non_empty(&traced.inputs).map(|input| self.producer_of(input)).collect();
        if let Some(tensor) = non_empty(&traced.outputs).chain(non_empty(&traced.inputs)).next() {
            node.device = self.strings[tensor.device].to_owned();
        }
        let id = self.push_node(node, ProfilerIds { record_function: traced.record_function_id, external: 0 });

        // An op that works in place on a list returns nothing, so the tensors of that list count as its outputs.
        let outputs: Vec<&TracedTensor> = if is_in_place && traced.outputs.is_empty() {
            non_empty(&traced.inputs).filter(|input| input.argument == 0).collect()
        } else {
            non_empty(&traced.outputs).collect()
        };
        self.create_new_storages(id, operator, &outputs);

        let input_ids: HashSet<u64> = non_empty(&traced.inputs).map(|input| input.id).collect();
        for output in outputs {
            let overwrites_input = is_in_place || input_ids.contains(&output.id);
            self.return_tensor(id, output, overwrites_input);
        }
    }

    fn push_node(&mut self, node: Node, ids: ProfilerIds) -> NodeId {
        self.nodes.push(node);
        self.executions.push(Execution::default());
        self.profiler_ids.push(ids);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Any storage that an operator or its inner nodes return, and that none of its inputs is in, is new.
    fn create_new_storages(&mut self, id: NodeId, operator: &OutermostOperator<'a>, outputs: &[&'a TracedTensor]) {
        let input_storages: HashSet<u64> = non_empty(&operator.node.inputs).map(|input| input.storage).collect();
        let inner_outputs = operator.inner_nodes.iter().flat_map(|inner| non_empty(&inner.outputs));
        for tensor in inner_outputs.chain(outputs.iter().copied()) {
            if !input_storages.contains(&tensor.storage) {
                self.create_storage(id, tensor);
            }
        }
    }

    fn create_storage(&mut self, writer: NodeId, tensor: &'a TracedTensor) {
        let known_bytes = match self.storages.get(&tensor.storage) {
            Some(earlier) if earlier.last_writer == writer => earlier.known_bytes.max(tensor.end_offset),
            _ => tensor.end_offset,
        };
        self.buffer_count += 1;
        let storage = LiveStorage {
            buffer_id: self.buffer_count,
            known_bytes,
            last_writer: writer,
            written_tensor: tensor,
            slot: None,
        };
        self.storages.insert(tensor.storage, storage);
    }

    /// Makes a tensor the next output of a node. A node that only returns a view does not become the storage's writer.
    fn return_tensor(&mut self, node: NodeId, tensor: &'a TracedTensor, overwrites_input: bool) {
        let port = self.add_output(node, tensor);
        let Some(storage) = self.storages.get_mut(&tensor.storage) else { return };
        if storage.last_writer == node || overwrites_input {
            storage.last_writer = node;
            storage.written_tensor = tensor;
            storage.slot = Some(port.slot);
        }
        self.views.insert(ViewKey::of(tensor), ReturnedView { port, storage_writer: storage.last_writer });
    }

    /// The output that a reader of this tensor depends on.
    fn producer_of(&mut self, tensor: &'a TracedTensor) -> Port {
        if !self.is_in_known_storage(tensor) {
            self.add_source_node(tensor);
        }
        let storage = self.storages[&tensor.storage];
        if let Some(view) = self.views.get(&ViewKey::of(tensor))
            && view.storage_writer == storage.last_writer
        {
            return view.port;
        }
        if let Some(slot) = storage.slot {
            return Port { node: storage.last_writer, slot };
        }
        let port = self.add_output(storage.last_writer, storage.written_tensor);
        self.storages.insert(tensor.storage, LiveStorage { slot: Some(port.slot), ..storage });
        port
    }

    /// A tensor that reaches past the end of what an operator made is in another storage that has the same id.
    fn is_in_known_storage(&self, tensor: &TracedTensor) -> bool {
        let Some(storage) = self.storages.get(&tensor.storage) else { return false };
        let is_from_outside = self.nodes[storage.last_writer.index()].kind == NodeKind::Boundary;
        is_from_outside || tensor.end_offset <= storage.known_bytes
    }

    /// A tensor that no operator made, such as a weight, gets a node of its own.
    fn add_source_node(&mut self, tensor: &'a TracedTensor) {
        let mut node = Node::new(format!("tensors/{}", self.nodes.len()), "tensor");
        node.kind = NodeKind::Boundary;
        node.device = self.strings[tensor.device].to_owned();
        let id = self.push_node(node, ProfilerIds::default());
        self.create_storage(id, tensor);
    }

    fn add_output(&mut self, node: NodeId, tensor: &TracedTensor) -> Port {
        let declared = &mut self.nodes[node.index()].outputs;
        let slot = declared.len() as u32;
        declared.push(Output { dtype: tensor.dtype, shape: Some(tensor.shape.clone()) });

        let buffer_id = self.storages.get(&tensor.storage).map_or(0, |storage| storage.buffer_id);
        self.executions[node.index()].outputs.push(Produced {
            dtype: tensor.dtype,
            shape: Some(tensor.shape.clone()),
            buffer: Buffer::with_id(buffer_id),
            ..Produced::new(slot, tensor.bytes)
        });
        Port { node, slot }
    }
}
