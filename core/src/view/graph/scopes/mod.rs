//! The tree of scopes that the nodes' names spell out, such as `encoder/layer_0/matmul`.
//!
//! Repeated layers and long lists of children get extra scopes, so that any one scope is quick to lay out and to read.

mod initial;
mod unscoped;

use super::folds::{BoxSummary, FoldCandidate, find_repeated_layers};
use crate::graph::{Graph, NodeId};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// A scope that has more children than this has them grouped into ranges of neighbours.
const MAX_CHILDREN: usize = 40;
/// The most boxes in one such range, and the most ranges in the scope.
const MAX_RANGE_LENGTH: usize = 16;
/// Any further parts of a name stay together, which bounds the depth of the recursion.
const MAX_NAME_PARTS: usize = 16;
/// This separates the first and the last name in the label of a range.
const RANGE_SEPARATOR: &str = " … ";

/// What a box in the cost graph stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GraphItem {
    Node(u32),
    Scope(u32),
}

pub(super) struct NameScope {
    /// The whole name, from the root. A range of neighbours has the path of the scope around it.
    pub(super) path: String,
    pub(super) children: Vec<GraphItem>,
    /// How many repeated layers the scope stands for. It is 1 for any other scope.
    pub(super) repeats: u32,
    /// Whether the nodes' names have this scope. Otherwise it only groups the children of one that they have.
    pub(super) is_named: bool,
}

/// What the tree keeps about each node and each scope.
struct TreeItem {
    label: String,
    summary: BoxSummary,
    parent: Option<u32>,
}

pub(super) struct ScopeTree {
    /// Children come before their parents, so the root is last.
    scopes: Vec<NameScope>,
    items: HashMap<GraphItem, TreeItem>,
}

/// A node inside the scope that is being built.
#[derive(Clone, Copy)]
struct ScopeMember<'a> {
    node: NodeId,
    /// The parts of the node's name that follow the scope's own name.
    name_parts: &'a [&'a str],
}

impl ScopeTree {
    /// `depths` has an entry for each node.
    pub(super) fn of(graph: &Graph, depths: &[u32]) -> Self {
        let mut tree = Self { scopes: Vec::new(), items: HashMap::new() };
        let mut nodes = Vec::new();
        let mut split_names: Vec<Vec<&str>> = Vec::new();
        for (id, node) in graph.iter_ops() {
            let ops_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(node.op);
            let summary = BoxSummary { nodes: 1, ops_hash, depth: depths[id.index()] };
            tree.items.insert(GraphItem::Node(id.0), TreeItem { label: String::new(), summary, parent: None });
            nodes.push(id);
            split_names.push(node.name.trim_start_matches('/').splitn(MAX_NAME_PARTS, '/').collect());
        }
        let members = nodes.into_iter().zip(&split_names).map(|(node, name_parts)| ScopeMember { node, name_parts });
        tree.build_scope("", "", members.collect());
        tree
    }

    pub(super) fn root(&self) -> u32 {
        self.scopes.len() as u32 - 1
    }

    /// Every scope in the order of the ids, which puts children before their parents.
    pub(super) fn all(&self) -> &[NameScope] {
        &self.scopes
    }

    pub(super) fn scope(&self, id: u32) -> &NameScope {
        &self.scopes[id as usize]
    }

    pub(super) fn label(&self, item: GraphItem) -> &str {
        &self.items[&item].label
    }

    pub(super) fn contains(&self, item: GraphItem) -> bool {
        self.items.contains_key(&item)
    }

    /// The scopes around an item, innermost first.
    pub(super) fn ancestors(&self, item: GraphItem) -> impl Iterator<Item = u32> {
        std::iter::successors(self.parent(item), |scope| self.parent(GraphItem::Scope(*scope)))
    }

    fn parent(&self, item: GraphItem) -> Option<u32> {
        self.items.get(&item)?.parent
    }

    /// The smallest box that holds all of these nodes. Returns `None` if there are none, or if only the root does.
    pub(super) fn smallest_box_around(&self, nodes: &[NodeId]) -> Option<GraphItem> {
        let (first, others) = nodes.split_first()?;
        let mut item = GraphItem::Node(first.0);
        for node in others {
            while !self.ancestors(GraphItem::Node(node.0)).any(|scope| GraphItem::Scope(scope) == item) {
                item = GraphItem::Scope(self.parent(item)?);
            }
        }
        if item == GraphItem::Scope(self.root()) { None } else { Some(item) }
    }

    /// Every node inside a scope, at any depth.
    pub(super) fn nodes_in(&self, scope: u32) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        let mut unvisited = vec![scope];
        while let Some(scope) = unvisited.pop() {
            for child in &self.scope(scope).children {
                match *child {
                    GraphItem::Node(id) => nodes.push(NodeId(id)),
                    GraphItem::Scope(id) => unvisited.push(id),
                }
            }
        }
        nodes
    }

    /// Adds a scope, and all the scopes inside it.
    fn build_scope(&mut self, path: &str, label: &str, members: Vec<ScopeMember>) -> GraphItem {
        let mut children = Vec::new();
        for group in group_by_first_part(members) {
            children.push(match group[..] {
                [only] => self.label_node(only, label),
                _ => self.build_inner_scope(path, group),
            });
        }
        self.sort_by_depth(&mut children);
        let children = self.fold_repeated_layers(path, children);
        let children = self.group_unscoped_ops(path, children);
        let children = self.group_into_ranges(path, children);
        let scope = self.add_scope(path, label.to_owned(), children, 1);
        self.scopes.last_mut().expect("a scope has just been added").is_named = true;
        scope
    }

    fn sort_by_depth(&self, items: &mut [GraphItem]) {
        items.sort_by_cached_key(|item| self.items[item].summary.depth);
    }

    /// Labels a node with the rest of its name. A node that has the same name as its scope gets the scope's label.
    fn label_node(&mut self, member: ScopeMember, scope_label: &str) -> GraphItem {
        let item = GraphItem::Node(member.node.0);
        let label = if member.name_parts.is_empty() { scope_label.to_owned() } else { member.name_parts.join("/") };
        self.item_mut(item).label = label;
        item
    }

    /// Builds the scope of members whose names begin alike. It takes every part that they share, so that no scope holds
    /// nothing but another scope.
    fn build_inner_scope(&mut self, outer_path: &str, mut members: Vec<ScopeMember>) -> GraphItem {
        let first_name = members[0].name_parts;
        let is_shared =
            |index: &usize| members.iter().all(|member| member.name_parts.get(*index) == Some(&first_name[*index]));
        let shared_parts = (0..first_name.len()).take_while(is_shared).count();
        for member in &mut members {
            member.name_parts = &member.name_parts[shared_parts..];
        }
        let label = first_name[..shared_parts].join("/");
        let path = if outer_path.is_empty() { label.clone() } else { format!("{outer_path}/{label}") };
        self.build_scope(&path, &label, members)
    }

    /// Replaces each run of repeated layers with one scope, which takes the position of the last of them.
    fn fold_repeated_layers(&mut self, path: &str, children: Vec<GraphItem>) -> Vec<GraphItem> {
        let candidates: Vec<FoldCandidate> = children
            .iter()
            .map(|child| FoldCandidate { label: self.label(*child), summary: self.items[child].summary })
            .collect();
        let runs = find_repeated_layers(&candidates);

        let mut slots: Vec<Option<GraphItem>> = children.into_iter().map(Some).collect();
        for run in runs {
            let layers: Vec<GraphItem> = run.iter().filter_map(|position| slots[*position].take()).collect();
            let label = self.range_label(&layers);
            let layers = self.group_into_ranges(path, layers);
            let last_position = run[run.len() - 1];
            slots[last_position] = Some(self.add_scope(path, label, layers, run.len() as u32));
        }
        slots.into_iter().flatten().collect()
    }

    /// Groups too many children into ranges of about equal length, and those into further ranges if need be.
    fn group_into_ranges(&mut self, path: &str, mut children: Vec<GraphItem>) -> Vec<GraphItem> {
        if children.len() <= MAX_CHILDREN {
            return children;
        }
        while children.len() > MAX_RANGE_LENGTH {
            let range_count = children.len().div_ceil(MAX_RANGE_LENGTH);
            let range_length = children.len().div_ceil(range_count);
            let mut ranges = Vec::with_capacity(range_count);
            for range in children.chunks(range_length) {
                ranges.push(match range {
                    [only] => *only,
                    _ => self.add_scope(path, self.range_label(range), range.to_vec(), 1),
                });
            }
            children = ranges;
        }
        children
    }

    /// An example is "layer_0 … layer_23". If the ends are ranges themselves, their outer names are used.
    fn range_label(&self, range: &[GraphItem]) -> String {
        let first = self.label(range[0]).split(RANGE_SEPARATOR).next().unwrap_or_default();
        let last = self.label(range[range.len() - 1]).rsplit(RANGE_SEPARATOR).next().unwrap_or_default();
        format!("{first}{RANGE_SEPARATOR}{last}")
    }

    fn add_scope(&mut self, path: &str, label: String, children: Vec<GraphItem>, repeats: u32) -> GraphItem {
        let id = self.scopes.len() as u32;
        let mut summary = BoxSummary::default();
        for child in &children {
            let child = self.item_mut(*child);
            child.parent = Some(id);
            summary.add(child.summary);
        }
        self.items.insert(GraphItem::Scope(id), TreeItem { label, summary, parent: None });
        self.scopes.push(NameScope { path: path.to_owned(), children, repeats, is_named: false });
        GraphItem::Scope(id)
    }

    fn item_mut(&mut self, item: GraphItem) -> &mut TreeItem {
        self.items.get_mut(&item).expect("an item is added before its scope is built")
    }
}

/// Groups members by the next part of their names, in order of first sight. One that has no parts left stays alone.
fn group_by_first_part(members: Vec<ScopeMember<'_>>) -> Vec<Vec<ScopeMember<'_>>> {
    let mut groups: Vec<Vec<ScopeMember>> = Vec::new();
    let mut group_of_part = HashMap::new();
    for member in members {
        let new_group = groups.len();
        let group = match member.name_parts.first() {
            Some(part) => *group_of_part.entry(*part).or_insert(new_group),
            None => new_group,
        };
        if group == new_group {
            groups.push(Vec::new());
        }
        groups[group].push(member);
    }
    groups
}
