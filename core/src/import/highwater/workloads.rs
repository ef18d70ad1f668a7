//! Turns stored workloads back into those of a recording.

use super::rows::{KnownRows, missing_row};
use crate::import::Cause;
use crate::recording::{Category, Collective, CountedWorkload, Operand, ProductSize, Workload};
use crate::tensor::{DataType, Shape};
use highwater_proto::highwater as proto;

pub(super) fn workload(stored: proto::Workload, rows: &KnownRows) -> Result<Workload, Cause> {
    let collective = match stored.collective {
        Some(collective) => Some(Collective {
            name: rows.string(collective.name)?,
            bytes: collective.bytes,
            ranks: collective.ranks,
            group: rows.optional_string(collective.group)?,
        }),
        None => None,
    };
    Ok(Workload {
        op: rows.string(stored.op)?,
        inputs: stored.inputs.into_iter().map(operand).collect(),
        category: category(stored.category),
        flops: stored.flops,
        is_causal: stored.is_causal,
        bytes: stored.bytes,
        dtype: DataType::from_tensorflow(stored.dtype),
        product: stored.product.map(|size| ProductSize { rows: size.rows, columns: size.columns, depth: size.depth }),
        collective,
    })
}

/// A category that a later release introduced counts as unknown.
fn category(number: u32) -> Option<Category> {
    Category::ALL.get(number.checked_sub(1)? as usize).copied()
}

fn operand(stored: proto::node::Output) -> Operand {
    Operand { dtype: DataType::from_tensorflow(stored.dtype), shape: Shape::new(stored.shape.unwrap_or_default().dims) }
}

pub(super) fn counted(stored: &proto::summary::CountedWorkload, rows: &KnownRows) -> Result<CountedWorkload, Cause> {
    let workload = rows.optional_workload(stored.workload)?.ok_or_else(missing_row)?;
    Ok(CountedWorkload { workload, count: stored.count })
}
