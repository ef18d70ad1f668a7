//! How a stored recording holds what only `highwater record` knows: its coverage, and the keepers of leaks.

use crate::recording::{Coverage, Keeper, KeeperKind, KeptStack, MemoryCoverage, PhaseMark, StackId};
use highwater_proto::highwater::{self as proto, summary};

pub(super) fn encode_coverage(coverage: &Coverage) -> summary::Coverage {
    use summary::coverage::Memory;
    let memory = match coverage.memory {
        MemoryCoverage::WholeRun => Memory::WholeRun,
        MemoryCoverage::PeakAndLatest => Memory::PeakAndLatest,
        MemoryCoverage::AroundPeak => Memory::AroundPeak,
        MemoryCoverage::BetweenSteps => Memory::BetweenSteps,
        MemoryCoverage::Latest => Memory::Latest,
        MemoryCoverage::WhileProfiled => Memory::WhileProfiled,
    };
    summary::Coverage {
        memory: memory as i32,
        higher_peak_bytes: coverage.higher_peak_bytes,
        steps: coverage.steps,
        has_time: coverage.has_time,
        first_timed_step: coverage.first_timed_step,
        last_timed_step: coverage.last_timed_step,
        unprofiled_step_ns: coverage.unprofiled_step_ns,
    }
}

pub(crate) fn decode_coverage(stored: summary::Coverage) -> Coverage {
    use summary::coverage::Memory;
    let memory = match stored.memory() {
        Memory::WholeRun => MemoryCoverage::WholeRun,
        Memory::PeakAndLatest => MemoryCoverage::PeakAndLatest,
        Memory::AroundPeak => MemoryCoverage::AroundPeak,
        Memory::BetweenSteps => MemoryCoverage::BetweenSteps,
        Memory::Latest => MemoryCoverage::Latest,
        Memory::WhileProfiled => MemoryCoverage::WhileProfiled,
    };
    Coverage {
        memory,
        higher_peak_bytes: stored.higher_peak_bytes,
        steps: stored.steps,
        has_time: stored.has_time,
        first_timed_step: stored.first_timed_step,
        last_timed_step: stored.last_timed_step,
        unprofiled_step_ns: stored.unprofiled_step_ns,
    }
}

pub(super) fn encode_keeper(kept: &KeptStack) -> proto::Keeper {
    use proto::keeper::Kind;
    let kind = match kept.keeper.kind {
        KeeperKind::Variable => Kind::Variable,
        KeeperKind::Attribute => Kind::Attribute,
        KeeperKind::Container => Kind::Container,
        KeeperKind::AutogradGraph => Kind::AutogradGraph,
        KeeperKind::Cycle => Kind::Cycle,
    };
    proto::Keeper { stack: super::encode::row_number(kept.stack), kind: kind as i32, name: kept.keeper.name.clone() }
}

/// `None` for a kind of keeper that only a later release knows.
pub(crate) fn decode_keeper(stored: proto::Keeper, stack: StackId) -> Option<KeptStack> {
    use proto::keeper::Kind;
    let kind = match stored.kind() {
        Kind::Unknown => return None,
        Kind::Variable => KeeperKind::Variable,
        Kind::Attribute => KeeperKind::Attribute,
        Kind::Container => KeeperKind::Container,
        Kind::AutogradGraph => KeeperKind::AutogradGraph,
        Kind::Cycle => KeeperKind::Cycle,
    };
    Some(KeptStack { stack, keeper: Keeper { kind, name: stored.name } })
}

pub(super) fn encode_phase_mark(mark: &PhaseMark) -> proto::PhaseMark {
    proto::PhaseMark { name: mark.name.clone(), events: mark.events }
}

pub(crate) fn decode_phase_mark(stored: proto::PhaseMark) -> PhaseMark {
    PhaseMark { name: stored.name, events: stored.events }
}
