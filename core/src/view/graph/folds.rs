//! Finds the layers that a model repeats.

use crate::analysis::Groups;

const LEAST_REPEATS: usize = 3;
/// A box this many times smaller than the layers may lie between them.
const SMALLER: u64 = 8;

/// What is compared of a box.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Build {
    pub(super) nodes: u64,
    /// The same for boxes with the same ops, in any order.
    pub(super) signature: u64,
    pub(super) depth: u32,
}

impl Build {
    pub(super) fn and(self, other: Self) -> Self {
        let signature = self.signature.wrapping_add(other.signature);
        Self { nodes: self.nodes + other.nodes, signature, depth: self.depth.max(other.depth) }
    }
}

/// The name without its numbers, which a model's layers share.
pub(super) fn stem(label: &str) -> String {
    label.chars().filter(|character| !character.is_ascii_digit() && !"_.#".contains(*character)).collect()
}

/// The runs of scopes that follow one another, have the same ops, and are named alike. `boxes` are in order of depth.
pub(super) fn folds(boxes: &[(&str, Build)]) -> Vec<Vec<usize>> {
    let mut alike = Groups::<_, Vec<usize>>::default();
    for (at, (label, build)) in boxes.iter().enumerate().filter(|(_, (_, build))| build.nodes > 1) {
        alike.entry((stem(label), build.nodes, build.signature)).push(at);
    }
    let follows = |a: &usize, b: &usize| {
        let (earlier, later) = (boxes[*a].1, boxes[*b].1);
        let is_between = |other: &Build| earlier.depth < other.depth && other.depth < later.depth;
        !boxes[a + 1..*b].iter().any(|(_, other)| other.nodes * SMALLER > earlier.nodes && is_between(other))
    };
    let groups = alike.rows.iter().map(|(_, members)| members).filter(|members| members.len() >= LEAST_REPEATS);
    groups
        .flat_map(|members| members.chunk_by(follows))
        .filter(|run| run.len() >= LEAST_REPEATS)
        .map(<[_]>::to_vec)
        .collect()
}
