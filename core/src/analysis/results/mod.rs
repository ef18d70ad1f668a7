//! What the analyses find, as plain data. `report` makes these types public.

mod memory;
mod problems;
mod roles;
mod time;
mod waits;
mod work;

pub use crate::recording::Role;
pub use memory::{Block, Bytes, Holder, Live, Moment, Phase, Share};
pub use problems::{Leak, LeakKind, Oom, OomCause, PinnedSegment, StepSource, StepsFound};
pub(crate) use roles::Clue;
pub use roles::{Evidence, RoleShare};
pub use time::{
    Communication, CriticalPath, Gap, GpuTime, NodeTime, OpTime, PathNode, Steps, Time, TimedOn, TotalTime,
};
pub(crate) use waits::{CollectiveSeries, SeriesKey};
pub use waits::{CollectiveTime, DataLoading, HostSync, IdleCause, IdleTime, Loader};
pub use work::{Bound, CategoryTime, ModuleTime, OpShapeTime, Ratio, Roofline};
