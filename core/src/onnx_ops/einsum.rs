//! `Einsum`'s equations.

use super::op::Op;
use super::tensor::Tensor;
use super::{Computed, checked_product};
use std::collections::{BTreeMap, BTreeSet};

const ELLIPSIS: &str = "...";
/// The axes that an ellipsis stands for count down from this label, from the last one. No letter has such a label.
const LAST_ELLIPSIS_LABEL: u8 = b'A' - 1;

/// An equation with a label for every axis. Axes with the same label have the same size, or a size of 1.
struct Equation {
    inputs: Vec<Vec<u8>>,
    output: Vec<u8>,
    sizes: BTreeMap<u8, i64>,
}

impl Equation {
    fn of(op: &Op) -> Option<Self> {
        let text = str::from_utf8(op.string_attribute("equation")).ok()?.replace(' ', "");
        let (input_terms, output_term) = match text.split_once("->") {
            Some((input_terms, output_term)) => (input_terms, Some(output_term)),
            None => (text.as_str(), None),
        };
        let mut inputs = Vec::new();
        let mut sizes = BTreeMap::new();
        for (position, term) in input_terms.split(',').enumerate() {
            let dims = &op.input(position)?.dims;
            let labels = labels_of(term, dims.len().checked_sub(term.replace(ELLIPSIS, "").len())?)?;
            if labels.len() != dims.len() {
                return None;
            }
            for (label, dim) in labels.iter().zip(dims) {
                let size = sizes.entry(*label).or_insert(1);
                *size = super::broadcast(&[*size], &[*dim])?[0];
            }
            inputs.push(labels);
        }

        let is_of_ellipsis = |label: &u8| *label <= LAST_ELLIPSIS_LABEL;
        let output = match output_term {
            Some(term) => labels_of(term, sizes.keys().copied().filter(is_of_ellipsis).count())?,
            None => {
                let appears_once = |label: &u8| inputs.iter().flatten().filter(|other| *other == label).count() == 1;
                sizes.keys().copied().filter(|label| is_of_ellipsis(label) || appears_once(label)).collect()
            }
        };
        let is_valid = inputs.len() == op.inputs.len() && output.iter().all(|label| sizes.contains_key(label));
        if is_valid { Some(Self { inputs, output, sizes }) } else { None }
    }

    /// The multiply-adds if the inputs are multiplied from left to right, and each label is summed as soon as it can be.
    fn macs(&self) -> Option<u64> {
        let mut last_uses = BTreeMap::new();
        for (position, labels) in self.inputs.iter().chain([&self.output]).enumerate() {
            last_uses.extend(labels.iter().map(|label| (*label, position)));
        }
        let mut macs = 0u64;
        let mut open_labels = BTreeSet::new();
        for (position, labels) in self.inputs.iter().enumerate() {
            open_labels.extend(labels.iter().copied());
            if position > 0 {
                let sizes: Vec<i64> = open_labels.iter().map(|label| self.sizes[label]).collect();
                macs = macs.checked_add(checked_product(&sizes)?)?;
            }
            open_labels.retain(|label| last_uses[label] > position);
        }
        Some(macs)
    }
}

fn labels_of(term: &str, ellipsis_rank: usize) -> Option<Vec<u8>> {
    let (before, after, ellipsis_rank) = match term.split_once(ELLIPSIS) {
        Some((before, after)) => (before, after, ellipsis_rank as u8),
        None => (term, "", 0),
    };
    if !before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic()) {
        return None;
    }
    let ellipsis = (0..ellipsis_rank).rev().map(|from_end| LAST_ELLIPSIS_LABEL - from_end);
    Some(before.bytes().chain(ellipsis).chain(after.bytes()).collect())
}

pub(super) fn einsum(op: &Op) -> Option<Computed> {
    let equation = Equation::of(op)?;
    let dims = equation.output.iter().map(|label| equation.sizes[label]).collect();
    Some(Computed { outputs: vec![Tensor::new(op.input(0)?.dtype, dims)?], macs: equation.macs()? })
}
