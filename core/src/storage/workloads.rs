//! The stored form of workloads.

use super::encode::{self, optional_row_number, row_number};
use crate::recording::{Category, Collective, Operand, Workload, Workloads};
use highwater_proto::highwater::{self as proto, workload};

pub(super) fn encode(workload: &Workload) -> proto::Workload {
    let product =
        workload.product.map(|size| workload::Product { rows: size.rows, columns: size.columns, depth: size.depth });
    proto::Workload {
        op: row_number(workload.op),
        inputs: workload.inputs.iter().map(operand).collect(),
        category: workload.category.map_or(0, category_number),
        flops: workload.flops,
        is_causal: workload.is_causal,
        bytes: workload.bytes,
        dtype: encode::dtype(workload.dtype),
        product,
        collective: workload.collective.map(collective),
    }
}

fn category_number(category: Category) -> u32 {
    category as u32 + 1
}

fn operand(operand: &Operand) -> proto::node::Output {
    proto::node::Output { dtype: encode::dtype(operand.dtype), shape: Some(encode::shape(&operand.shape)) }
}

fn collective(collective: Collective) -> workload::Collective {
    workload::Collective {
        name: row_number(collective.name),
        bytes: collective.bytes,
        ranks: collective.ranks,
        group: optional_row_number(collective.group),
    }
}

pub(super) fn of_nodes(workloads: &Workloads) -> Vec<u32> {
    workloads.of_nodes.iter().copied().map(optional_row_number).collect()
}

pub(super) fn of_step(workloads: &Workloads) -> Vec<proto::summary::CountedWorkload> {
    let mut stored = Vec::new();
    for counted in &workloads.of_step {
        stored.push(proto::summary::CountedWorkload { workload: row_number(counted.workload), count: counted.count });
    }
    stored
}
