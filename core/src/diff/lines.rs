//! Which source line of one recording is which of another, after files have moved and lines have shifted.

use super::{Change, Figures};
use crate::analysis::contexts::file_name;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A function with more pairs of lines than this has them paired in order.
const MAX_PAIRS: usize = 1 << 20;
/// How many files of one name are compared with each other; any more pair only by their whole paths.
const MAX_NAMESAKES: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Line {
    pub(super) file: String,
    pub(super) function: String,
    pub(super) number: u32,
    /// In order.
    pub(super) ops: Vec<String>,
}

type Row<'a> = (&'a Line, Figures);
/// By file and function, in order of number.
type Files<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Vec<Row<'a>>>>;

fn files(rows: &[(Option<Line>, Figures)]) -> Files<'_> {
    let mut files = Files::new();
    for (line, figures) in rows.iter().filter_map(|(line, figures)| Some((line.as_ref()?, *figures))) {
        files.entry(&line.file).or_default().entry(&line.function).or_default().push((line, figures));
    }
    files.values_mut().flat_map(BTreeMap::values_mut).for_each(|rows| rows.sort_by_key(|(line, _)| line.number));
    files
}

pub(super) fn pair(old: &[(Option<Line>, Figures)], new: &[(Option<Line>, Figures)]) -> Vec<Change> {
    let unnamed = |rows: &[(Option<Line>, Figures)]| {
        rows.iter().find(|(line, _)| line.is_none()).map(|row| row.1).unwrap_or_default()
    };
    let mut changes = vec![Change { name: None, old_name: None, old: unnamed(old), new: unnamed(new) }];
    let (mut old, new) = (files(old), files(new));
    let earlier = earlier_paths(&old, &new);
    for (path, functions) in new {
        let mut before = earlier.get(path).and_then(|path| old.remove(path)).unwrap_or_default();
        for (function, rows) in functions {
            align(&before.remove(function).unwrap_or_default(), &rows, &mut changes);
        }
        before.values().for_each(|rows| align(rows, &[], &mut changes));
    }
    old.values().flat_map(BTreeMap::values).for_each(|rows| align(rows, &[], &mut changes));
    changes
}

/// Pairs the files of one name by how much of their paths' ends they share.
fn earlier_paths<'a>(old: &Files<'a>, new: &Files<'a>) -> BTreeMap<&'a str, &'a str> {
    let mut pairs: BTreeMap<_, _> =
        new.keys().filter(|path| old.contains_key(*path)).map(|path| (*path, *path)).collect();
    let mut namesakes = BTreeMap::<&str, [Vec<&str>; 2]>::new();
    for (side, path) in old.keys().map(|path| (0, path)).chain(new.keys().map(|path| (1, path))) {
        let paths = &mut namesakes.entry(file_name(path)).or_default()[side];
        paths.extend((!pairs.contains_key(path) && paths.len() < MAX_NAMESAKES).then_some(path));
    }
    let parts = |path: &'a str| path.rsplit(['/', '\\']);
    for [mut old, new] in namesakes.into_values() {
        let mut all: Vec<_> = new.iter().flat_map(|new| old.iter().map(move |old| (*new, *old))).collect();
        all.sort_by_key(|(new, old)| std::cmp::Reverse(parts(new).zip(parts(old)).take_while(|(a, b)| a == b).count()));
        for (new, earlier) in all {
            if !pairs.contains_key(new) && old.contains(&earlier) {
                old.retain(|path| *path != earlier);
                pairs.insert(new, earlier);
            }
        }
    }
    pairs
}

/// How much alike two lines of one function are; 0 if they are not the same line.
fn likeness((old, before): &Row, (new, after): &Row) -> u32 {
    let shares_op =
        old.ops.is_empty() || new.ops.is_empty() || old.ops.iter().any(|op| new.ops.binary_search(op).is_ok());
    let signs = [
        (old.ops == new.ops, 8),
        (before.allocations == after.allocations, 3),
        (before.peak_bytes == after.peak_bytes, 3),
        (old.number == new.number, 2),
        (shares_op, 1),
    ];
    let score = signs.iter().filter(|(holds, _)| *holds).map(|(_, weight)| weight).sum();
    if shares_op || old.number == new.number { score } else { 0 }
}

/// Lines keep their order, so this is the common subsequence with the most likeness.
fn align(old: &[Row], new: &[Row], changes: &mut Vec<Change>) {
    let mut push = |old: Option<&Row>, new: Option<&Row>| {
        let [old_name, name] = [old, new].map(|row| row.map(|(line, _)| format!("{}:{}", line.file, line.number)));
        let [old, new] = [old, new].map(|row| row.map(|(_, figures)| *figures).unwrap_or_default());
        changes.push(Change {
            old_name: old_name.clone().filter(|old| name.as_ref().is_some_and(|new| new != old)),
            name: name.or(old_name),
            old,
            new,
        });
    };
    if old.len().saturating_mul(new.len()) > MAX_PAIRS {
        return (0..old.len().max(new.len())).for_each(|at| push(old.get(at), new.get(at)));
    }
    // The best score of what is left from these two positions on.
    let mut best = vec![vec![0; new.len() + 1]; old.len() + 1];
    for (i, j) in (0..old.len()).rev().flat_map(|i| (0..new.len()).rev().map(move |j| (i, j))) {
        best[i][j] = (best[i + 1][j + 1] + likeness(&old[i], &new[j])).max(best[i + 1][j]).max(best[i][j + 1]);
    }
    let (mut i, mut j) = (0, 0);
    while i < old.len() || j < new.len() {
        let score = old.get(i).zip(new.get(j)).map_or(0, |(old, new)| likeness(old, new));
        let is_pair = score > 0 && best[i][j] == best[i + 1][j + 1] + score;
        let takes_old = is_pair || (i < old.len() && best[i][j] == best[i + 1][j]);
        let takes_new = is_pair || !takes_old;
        push(old.get(i).filter(|_| takes_old), new.get(j).filter(|_| takes_new));
        (i, j) = (i + usize::from(takes_old), j + usize::from(takes_new));
    }
}

/// A module that goes by the line that calls it is known by the rank of that line among its like, which a shift keeps.
pub(super) fn module_keys(paths: &[(Option<String>, Figures)]) -> Vec<Option<String>> {
    fn parts(path: &str) -> impl Iterator<Item = (&str, Option<u32>)> {
        path.split('/')
            .map(|part| part.rsplit_once(".py:").map_or((part, None), |(file, line)| (file, line.parse().ok())))
    }
    let mut lines = BTreeMap::<(usize, &str), Vec<u32>>::new();
    for (depth, (file, line)) in
        paths.iter().filter_map(|(path, _)| path.as_deref()).flat_map(|path| parts(path).enumerate())
    {
        lines.entry((depth, file)).or_default().extend(line);
    }
    for numbers in lines.values_mut() {
        numbers.sort_unstable();
        numbers.dedup();
    }
    let key = |(depth, (file, line)): (usize, (&str, Option<u32>))| {
        format!("{file}#{:?}/", line.map(|line| lines[&(depth, file)].partition_point(|it| *it < line)))
    };
    paths.iter().map(|(path, _)| path.as_deref().map(|path| parts(path).enumerate().map(key).collect())).collect()
}
