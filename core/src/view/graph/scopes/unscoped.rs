//! Groups the ops that lie in a scope by themselves, where they are so many that they would hide its structure.

use super::{GraphItem, MAX_CHILDREN, ScopeTree};
use crate::view::graph::repeats::find_repeated_blocks;

const OTHER_OPS: &str = "other ops";

impl ScopeTree {
    /// `children` must be in order of depth, and so is the result.
    pub(super) fn group_unscoped_ops(&mut self, path: &str, children: Vec<GraphItem>) -> Vec<GraphItem> {
        if children.len() <= MAX_CHILDREN {
            return children;
        }
        let children = self.fold_repeated_blocks(path, children);
        let scope_count = children.iter().filter(|child| !is_node(child)).count();
        if children.len() <= MAX_CHILDREN || !(1..MAX_CHILDREN).contains(&scope_count) {
            return children;
        }

        // The ops between two scopes stay between them if there is room, so that the data still flows down the page.
        let stretches: Vec<&[GraphItem]> = children.chunk_by(|a, b| is_node(a) && is_node(b)).collect();
        if stretches.len() <= MAX_CHILDREN {
            return self.group_stretches(path, &stretches);
        }
        let (nodes, mut scopes): (Vec<GraphItem>, Vec<GraphItem>) = children.into_iter().partition(is_node);
        scopes.push(self.group_as(OTHER_OPS.to_owned(), path, &nodes));
        self.sort_by_depth(&mut scopes);
        scopes
    }

    /// Several groups are numbered, so that they can be told apart.
    fn group_stretches(&mut self, path: &str, stretches: &[&[GraphItem]]) -> Vec<GraphItem> {
        let group_count = stretches.iter().filter(|stretch| stretch.len() > 1).count();
        let mut number = 0;
        let mut groups = Vec::new();
        for stretch in stretches {
            number += usize::from(stretch.len() > 1);
            let label = if group_count > 1 { format!("{OTHER_OPS} {number}") } else { OTHER_OPS.to_owned() };
            groups.push(self.group_as(label, path, stretch));
        }
        groups
    }

    /// A single item needs no box around it.
    fn group_as(&mut self, label: String, path: &str, items: &[GraphItem]) -> GraphItem {
        if let [only] = items {
            return *only;
        }
        let children = self.group_into_ranges(path, items.to_vec());
        self.add_scope(path, label, children, 1)
    }

    fn fold_repeated_blocks(&mut self, path: &str, children: Vec<GraphItem>) -> Vec<GraphItem> {
        let (mut nodes, mut folded): (Vec<GraphItem>, Vec<GraphItem>) = children.iter().copied().partition(is_node);
        // Sources list their nodes in the order in which these ran, or could run.
        nodes.sort_unstable();
        let ops: Vec<u64> = nodes.iter().map(|node| self.items[node].summary.ops_hash).collect();
        let repeated = find_repeated_blocks(&ops);
        if repeated.is_empty() {
            return children;
        }

        let mut next = 0;
        for blocks in repeated {
            folded.extend(&nodes[next..blocks.positions.start]);
            next = blocks.positions.end;
            folded.push(self.add_fold(path, &nodes[blocks.positions], blocks.block_length));
        }
        folded.extend(&nodes[next..]);
        self.sort_by_depth(&mut folded);
        folded
    }

    fn add_fold(&mut self, path: &str, nodes: &[GraphItem], block_length: usize) -> GraphItem {
        let mut blocks = Vec::new();
        for (index, block) in nodes.chunks(block_length).enumerate() {
            let mut block = block.to_vec();
            self.sort_by_depth(&mut block);
            let block = self.group_into_ranges(path, block);
            blocks.push(self.add_scope(path, format!("block {}", index + 1), block, 1));
        }
        let repeats = blocks.len() as u32;
        let blocks = self.group_into_ranges(path, blocks);
        self.add_scope(path, format!("block of {block_length} ops"), blocks, repeats)
    }
}

fn is_node(item: &GraphItem) -> bool {
    matches!(item, GraphItem::Node(_))
}
