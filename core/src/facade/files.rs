//! From files to open recordings: which files belong together, and joining them.

use super::OpenRecording;
use crate::import;
use crate::{Format, Recording};
use hashbrown::HashMap;

/// Sorts files into groups that must be read together because they may join, and returns each group's positions.
///
/// A file that has no possible partner is a group of its own. The others form one group for each rank if all their
/// names give a rank, and one group in all otherwise. Groups come in the order of their first files.
pub fn group_files(names: &[String], formats: &[Option<Format>]) -> Vec<Vec<usize>> {
    let may_join = import::may_join(formats);
    let ranks: Vec<Option<u32>> = names.iter().map(|name| import::rank_in_name(name)).collect();
    let all_have_ranks = may_join.iter().zip(&ranks).all(|(may_join, rank)| !may_join || rank.is_some());

    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut group_of_rank: HashMap<Option<u32>, usize> = HashMap::new();
    for position in 0..names.len() {
        let mut group = groups.len();
        if may_join[position] {
            let rank = if all_have_ranks { ranks[position] } else { None };
            group = *group_of_rank.entry(rank).or_insert(group);
        }
        if group == groups.len() {
            groups.push(Vec::new());
        }
        groups[group].push(position);
    }
    groups
}

/// Whether the files' names alone show that they are of two or more ranks.
pub fn are_named_as_ranks(names: &[String]) -> bool {
    let mut ranks = names.iter().filter_map(|name| import::rank_in_name(name));
    let first = ranks.next();
    ranks.any(|rank| Some(rank) != first)
}

/// Joins the recordings of one group that complement each other, and opens the results for questions.
pub fn join(recordings: Vec<Recording>) -> Vec<OpenRecording> {
    import::join(recordings).into_iter().map(OpenRecording::new).collect()
}
