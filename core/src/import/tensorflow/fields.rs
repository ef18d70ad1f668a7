//! The numbers of the fields that are read one at a time, by message. `proto/schemas/tensorflow.proto` has the messages
//! that are decoded.

/// Every message that has a name, such as a node, a device or an op, has it in this field.
pub(super) const NAME: u32 = 1;

pub(super) mod run_metadata {
    pub(crate) const STEP_STATS: u32 = 1;
    pub(crate) const COST_GRAPH: u32 = 2;
    pub(crate) const PARTITION_GRAPHS: u32 = 3;
    pub(crate) const FUNCTION_GRAPHS: u32 = 4;
}

pub(super) mod function_graphs {
    pub(crate) const PARTITION_GRAPHS: u32 = 1;
}

pub(super) mod step_stats {
    pub(crate) const DEVICES: u32 = 1;
}

pub(super) mod device_stats {
    pub(crate) const NODE_STATS: u32 = 2;
}

pub(super) mod node_stats {
    pub(crate) const ALL_START_MICROS: u32 = 2;
    pub(crate) const ALL_START_NANOS: u32 = 13;
}

pub(super) mod cost_graph {
    pub(crate) const NODES: u32 = 1;
}

pub(super) mod cost_node {
    pub(crate) const ID: u32 = 3;
    pub(crate) const OUTPUT_INFO: u32 = 5;
    pub(crate) const COMPUTE_COST: u32 = 9;
}

pub(super) mod graph {
    pub(crate) const NODES: u32 = 1;
    pub(crate) const LIBRARY: u32 = 2;
}

pub(super) mod node {
    pub(crate) const OP: u32 = 2;
    pub(crate) const INPUTS: u32 = 3;
}

pub(super) mod library {
    pub(crate) const FUNCTIONS: u32 = 1;
}

pub(super) mod saved_model {
    pub(crate) const META_GRAPHS: u32 = 2;
}

pub(super) mod meta_graph {
    pub(crate) const META_INFO: u32 = 1;
    pub(crate) const GRAPH: u32 = 2;
    pub(crate) const SIGNATURES: u32 = 5;
}

pub(super) mod meta_info {
    pub(crate) const OP_LIST: u32 = 2;
}

pub(super) mod op_list {
    pub(crate) const OPS: u32 = 1;
}
