//! Finds attention that is written out as separate ops: a product, a softmax over its result, and a second product.

use super::calls::{CallGroup, TimedCalls};
use super::roofline;
use crate::recording::{Category, Operand};
use hashbrown::HashSet;

pub(crate) struct UnfusedAttention<'a> {
    /// The costliest matrix of scores, as in `float32[8, 12, 1024, 1024]`.
    pub(crate) scores: String,
    /// The products that write or read scores, forward and backward.
    pub(crate) products: Vec<&'a CallGroup<'a>>,
    /// The other ops that pass over scores: the softmax, scaling, masks and dropout.
    pub(crate) passes: Vec<&'a CallGroup<'a>>,
}

/// The size of a batch of matrices. Ops see the same batch with its leading dimensions merged in different ways.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MatrixBatch {
    count: u64,
    rows: u64,
    columns: u64,
}

impl MatrixBatch {
    fn of(operand: &Operand) -> Option<Self> {
        let dims: Vec<u64> = operand.shape.dims().collect::<Option<_>>()?;
        let [first, others @ .., rows, columns] = &dims[..] else { return None };
        Some(Self { count: others.iter().copied().fold(*first, u64::saturating_mul), rows: *rows, columns: *columns })
    }

    /// The result of a product of two batches.
    fn written_by(group: &CallGroup) -> Option<Self> {
        let workload = group.workload?;
        let size = workload.product?;
        Some(Self { count: Self::of(workload.inputs.last()?)?.count, rows: size.rows, columns: size.columns })
    }

    fn read_by<'a>(group: &CallGroup<'a>) -> impl Iterator<Item = Self> + use<'a> {
        group.workload.into_iter().flat_map(|workload| &workload.inputs).filter_map(Self::of)
    }
}

fn is_softmax(group: &CallGroup) -> bool {
    let name = group.name.to_lowercase();
    name.contains("softmax") && !name.contains("log")
}

pub(crate) fn find<'a>(calls: &'a TimedCalls<'a>) -> Option<UnfusedAttention<'a>> {
    let products = || calls.groups.iter().filter(|group| group.category == Category::Matmul);
    let written: HashSet<MatrixBatch> = products().filter_map(MatrixBatch::written_by).collect();
    let read: HashSet<MatrixBatch> = products().flat_map(MatrixBatch::read_by).collect();

    let mut all_scores = HashSet::new();
    let mut costliest_scores = None;
    for softmax in calls.groups.iter().filter(|group| is_softmax(group)) {
        if let Some(input) = softmax.workload.and_then(|workload| workload.inputs.first())
            && let Some(scores) = MatrixBatch::of(input)
            && written.contains(&scores)
            && read.contains(&scores)
        {
            all_scores.insert(scores);
            costliest_scores = costliest_scores.or(Some(input));
        }
    }

    let scores = roofline::describe(costliest_scores?);
    let mut attention = UnfusedAttention { scores, products: Vec::new(), passes: Vec::new() };
    for group in &calls.groups {
        if !MatrixBatch::read_by(group).chain(MatrixBatch::written_by(group)).any(|batch| all_scores.contains(&batch)) {
            continue;
        }
        if group.category.is_product() { attention.products.push(group) } else { attention.passes.push(group) }
    }
    Some(attention)
}
