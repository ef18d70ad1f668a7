//! The tree of scopes that node names spell out, shaped so that any one scope is quick to lay out and to read.

use crate::graph::{Graph, NodeId};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

/// A scope with more children is cut into runs of `RUN` neighbours.
const MAX_CHILDREN: usize = 60;
const RUN: usize = 30;
const MAX_NAME_PARTS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Item {
    Node(u32),
    Scope(u32),
}

pub(super) struct Scope {
    /// The whole name, from the root.
    pub(super) path: String,
    pub(super) children: Vec<Item>,
}

pub(super) struct Scopes {
    /// Children come before their parents, so the root is last.
    pub(super) scopes: Vec<Scope>,
    labels: HashMap<Item, String>,
    parents: HashMap<Item, u32>,
}

/// A node, and the parts of its name that lie below the scope being built.
type Member<'a> = (NodeId, &'a [&'a str]);

impl Scopes {
    pub(super) fn of(graph: &Graph) -> Self {
        let names: Vec<(NodeId, Vec<&str>)> = graph
            .ops()
            .map(|(id, node)| (id, node.name.trim_start_matches('/').splitn(MAX_NAME_PARTS, '/').collect()))
            .collect();
        let mut scopes = Self { scopes: Vec::new(), labels: HashMap::new(), parents: HashMap::new() };
        scopes.build("", "", names.iter().map(|(id, parts)| (*id, parts.as_slice())).collect());
        scopes
    }

    pub(super) fn root(&self) -> u32 {
        self.scopes.len() as u32 - 1
    }

    pub(super) fn label(&self, item: Item) -> &str {
        &self.labels[&item]
    }

    pub(super) fn contains(&self, item: Item) -> bool {
        self.labels.contains_key(&item)
    }

    /// The scopes around an item, innermost first.
    pub(super) fn ancestors(&self, item: Item) -> impl Iterator<Item = u32> {
        std::iter::successors(self.parents.get(&item).copied(), |scope| self.parents.get(&Item::Scope(*scope)).copied())
    }

    fn build(&mut self, path: &str, label: &str, members: Vec<Member>) -> Item {
        let (mut groups, mut positions) = (Vec::<Vec<Member>>::new(), HashMap::new());
        for member in members {
            let next = groups.len();
            // A node named like its scope stands alone inside it.
            let position = member.1.first().map_or(next, |first| *positions.entry(*first).or_insert(next));
            groups.resize_with(groups.len().max(position + 1), Vec::new);
            groups[position].push(member);
        }
        let mut children: Vec<Item> = groups.into_iter().map(|group| self.child(path, label, group)).collect();
        while children.len() > MAX_CHILDREN {
            children = children.chunks(RUN).map(|run| self.run(path, run)).collect();
        }
        self.add(path, label.to_owned(), children)
    }

    fn child(&mut self, path: &str, scope_label: &str, group: Vec<Member>) -> Item {
        let (id, first) = group[0];
        if group.len() == 1 {
            self.labels
                .insert(Item::Node(id.0), if first.is_empty() { scope_label.to_owned() } else { first.join("/") });
            return Item::Node(id.0);
        }
        // Scopes that hold only one another become one.
        let is_shared = |depth: &usize| group.iter().all(|(_, parts)| parts.get(*depth) == Some(&first[*depth]));
        let shared = (0..first.len()).take_while(is_shared).count();
        let label = first[..shared].join("/");
        let path = if path.is_empty() { label.clone() } else { format!("{path}/{label}") };
        self.build(&path, &label, group.iter().map(|(id, parts)| (*id, &parts[shared..])).collect())
    }

    fn run(&mut self, path: &str, run: &[Item]) -> Item {
        let [first, .., last] = run else { return run[0] };
        let first = self.label(*first).split(" … ").next().unwrap_or_default();
        let last = self.label(*last).rsplit(" … ").next().unwrap_or_default();
        self.add(path, format!("{first} … {last}"), run.to_vec())
    }

    fn add(&mut self, path: &str, label: String, children: Vec<Item>) -> Item {
        let id = self.scopes.len() as u32;
        self.parents.extend(children.iter().map(|child| (*child, id)));
        self.labels.insert(Item::Scope(id), label);
        self.scopes.push(Scope { path: path.to_owned(), children });
        Item::Scope(id)
    }
}
