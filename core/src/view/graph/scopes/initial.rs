//! Chooses the scopes that are open at first, so that the graph opens on the model and not on what wraps it.

use super::{GraphItem, ScopeTree};
use crate::frameworks::{Phase, phase_of_scope};

/// Once this many boxes are in sight, no further scope is opened.
const ENOUGH_BOXES: usize = 8;

impl ScopeTree {
    /// Goes down from the root, each time into the scope that most likely holds the model.
    pub(in crate::view::graph) fn initially_open(&self) -> Vec<u32> {
        let mut open = Vec::new();
        let mut scope = self.root();
        let mut box_count = self.scope(scope).children.len();
        while box_count < ENOUGH_BOXES
            && let Some(inner) = self.scope_of_model(scope)
        {
            open.push(inner);
            box_count += self.scope(inner).children.len() - 1;
            scope = inner;
        }
        open
    }

    /// A forward pass if there is one, and else the largest scope that is neither a backward pass nor an optimizer.
    fn scope_of_model(&self, outer: u32) -> Option<u32> {
        let mut best = None;
        for child in &self.scope(outer).children {
            let GraphItem::Scope(id) = *child else { continue };
            let phases = self.label(*child).split('/').map(phase_of_scope);
            let phase = phases.fold(Phase::Other, |outer, inner| inner.within(outer));
            if self.scope(id).is_named && !matches!(phase, Phase::Backward | Phase::Optimizer) {
                best = best.max(Some((phase == Phase::Forward, self.items[child].summary.nodes, id)));
            }
        }
        best.map(|(_, _, id)| id)
    }
}
