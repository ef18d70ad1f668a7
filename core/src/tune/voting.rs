//! TensorFlow's way: each trial is a vote, and a configuration is accepted once it leads by enough.

use hashbrown::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// When voting ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VotingRule {
    threshold: u64,
    most_votes: u64,
}

impl VotingRule {
    /// A leader is accepted when its score reaches `threshold`, which is at least 1, or when it has stood through more
    /// votes than both `min_warm_up` and five times the threshold's square. After twice that many votes on one key, the
    /// next decides.
    pub fn new(threshold: u32, min_warm_up: u32) -> Self {
        let threshold = u64::from(threshold.max(1));
        Self { threshold, most_votes: (threshold * threshold).saturating_mul(5).max(min_warm_up.into()) }
    }
}

/// TensorFlow's: the first vote decides.
impl Default for VotingRule {
    fn default() -> Self {
        Self::new(1, 10)
    }
}

/// What a vote did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum VoteAction {
    /// It made its configuration the leader of a key that had none.
    Create,
    /// It raised the leader's score.
    Promote,
    /// It lowered the leader's score.
    Demote,
    /// It took the leader's last point.
    Erase,
    /// It ended the voting.
    Accept,
}

impl fmt::Display for VoteAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "creates",
            Self::Promote => "promotes",
            Self::Demote => "demotes",
            Self::Erase => "erases",
            Self::Accept => "accepts",
        })
    }
}

/// One entry of a map's log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vote<K, C> {
    /// What was done.
    pub action: VoteAction,
    /// For which key.
    pub key: K,
    /// To which configuration.
    pub config: C,
}

struct Leader<C> {
    config: C,
    score: u64,
    votes: u64,
}

struct Ballot<C> {
    leader: Option<Leader<C>>,
    /// Unlike the leader's own count, it outlives erasing, so that no key is voted on for ever.
    votes: u64,
    is_accepted: bool,
}

struct State<K, C> {
    ballots: HashMap<K, Ballot<C>>,
    log: Vec<Vote<K, C>>,
}

/// The votes on each key. Any number of threads may share it.
pub struct VotingMap<K, C> {
    rule: VotingRule,
    state: Mutex<State<K, C>>,
}

/// A panic in a key's `Hash` or `Clone` leaves at worst one vote half counted.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Clone + Eq + Hash, C: Clone + PartialEq> VotingMap<K, C> {
    /// An empty map.
    pub fn new(rule: VotingRule) -> Self {
        Self { rule, state: Mutex::new(State { ballots: HashMap::new(), log: Vec::new() }) }
    }

    /// The configuration that was accepted. Until there is one, run another trial and [`insert`](Self::insert) its winner.
    pub fn find(&self, key: &K) -> Option<C> {
        let state = lock(&self.state);
        Some(state.ballots.get(key).filter(|ballot| ballot.is_accepted)?.leader.as_ref()?.config.clone())
    }

    /// Casts a vote. Once a configuration is accepted, votes change nothing.
    pub fn insert(&self, key: &K, config: C) {
        let State { ballots, log } = &mut *lock(&self.state);
        let ballot = ballots.entry(key.clone()).or_insert(Ballot { leader: None, votes: 0, is_accepted: false });
        if ballot.is_accepted {
            return;
        }
        let mut note = |action, config: &C| log.push(Vote { action, key: key.clone(), config: config.clone() });
        ballot.votes += 1;
        let gives_up = ballot.votes > self.rule.most_votes.saturating_mul(2);

        if let Some(leader) = &mut ballot.leader {
            let agrees = leader.config == config;
            note(if agrees { VoteAction::Promote } else { VoteAction::Demote }, &leader.config);
            (leader.score, leader.votes) = (if agrees { leader.score + 1 } else { leader.score - 1 }, leader.votes + 1);
            if leader.score == 0 {
                note(VoteAction::Erase, &leader.config);
                ballot.leader = None;
                if !gives_up {
                    return;
                }
            }
        }
        let leader = ballot.leader.get_or_insert_with(|| {
            note(VoteAction::Create, &config);
            Leader { config, score: 1, votes: 1 }
        });
        ballot.is_accepted = leader.score >= self.rule.threshold || leader.votes > self.rule.most_votes || gives_up;
        if ballot.is_accepted {
            note(VoteAction::Accept, &leader.config);
        }
    }

    /// Every action since the last call, in order.
    pub fn take_log(&self) -> Vec<Vote<K, C>> {
        std::mem::take(&mut lock(&self.state).log)
    }
}

/// A map for each name, so that ops with the same kind of key do not share their votes.
pub struct VotingGroups<K, C> {
    rule: VotingRule,
    maps: Mutex<HashMap<String, Arc<VotingMap<K, C>>>>,
}

impl<K: Clone + Eq + Hash, C: Clone + PartialEq> VotingGroups<K, C> {
    /// All the maps follow one rule.
    pub fn new(rule: VotingRule) -> Self {
        Self { rule, maps: Mutex::default() }
    }

    /// The one map of this name.
    pub fn group(&self, name: &str) -> Arc<VotingMap<K, C>> {
        lock(&self.maps).entry_ref(name).or_insert_with(|| Arc::new(VotingMap::new(self.rule))).clone()
    }
}
