//! One holder of memory, such as a source line, as a link names it. The page can show its blocks alone.

use super::{NO_MODULE, NO_OP, OwnerName, is_older, owner_name};
use crate::analysis::module_paths::rolled_up;
use crate::analysis::origins::DeviceAnalysis;
use crate::recording::AllocationId;
use crate::report::{Holder, Leak, Role};
use crate::view::selection::stable_hash;
use hashbrown::HashMap;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::view) enum HolderKind {
    Role,
    Module,
    /// The same module of every repeated block, as in `layers.*.mlp`.
    ModuleGroup,
    /// A source line, or else an op.
    Line,
    /// An op in one module, which is how a leak is told apart where there are no source lines.
    OpInModule,
    Op,
}

impl HolderKind {
    const ALL: [Self; 6] = [Self::Role, Self::Module, Self::ModuleGroup, Self::Line, Self::OpInModule, Self::Op];

    fn url_name(self) -> &'static str {
        match self {
            Self::Role => "role",
            Self::Module => "module",
            Self::ModuleGroup => "modules",
            Self::Line => "line",
            Self::OpInModule => "place",
            Self::Op => "op",
        }
    }
}

/// A holder goes by the hash of its name, which keeps a link short, and means the same on every device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HolderId {
    pub(super) kind: HolderKind,
    name_hash: u64,
}

impl HolderId {
    pub(in crate::view) fn new(kind: HolderKind, full_name: &str) -> Self {
        Self { kind, name_hash: stable_hash(full_name) }
    }

    pub(in crate::view) fn of_line(holder: &Holder) -> Self {
        Self::new(HolderKind::Line, &owner_name(holder.site.as_ref(), holder.op.as_ref(), is_older(holder)).full)
    }

    pub(in crate::view) fn of_leak(leak: &Leak) -> Self {
        let owner = owner_name(leak.site.as_ref(), leak.op.as_ref(), false).full;
        match (&leak.site, &leak.module) {
            (None, Some(module)) => Self::new(HolderKind::OpInModule, &in_module(&owner, module)),
            _ => Self::new(HolderKind::Line, &owner),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (kind, hash) = text.split_once('-')?;
        let kind = HolderKind::ALL.into_iter().find(|known| known.url_name() == kind)?;
        Some(Self { kind, name_hash: u64::from_str_radix(hash, 16).ok()? })
    }

    /// The holder's short name, if the block is one of its own.
    fn name_if_holding(self, device: DeviceAnalysis, block: AllocationId) -> Option<String> {
        let origin = device.origin(block);
        // The report lists a block that has no op under the op of its stack, unless its group has other blocks too.
        for op in [origin.op, origin.op_of_stack] {
            let name = self.name_of(device, block, op.map(|op| device.text(op)));
            if stable_hash(&name.full) == self.name_hash {
                return Some(name.short);
            }
        }
        None
    }

    /// The name of a block's holder of this kind.
    fn name_of(self, device: DeviceAnalysis, block: AllocationId, op: Option<String>) -> OwnerName {
        let is_older = device.memory.allocations[block].born.is_none();
        let owner = || owner_name(device.site(block).as_ref(), op.as_ref(), is_older);
        let module = device.module(block).unwrap_or(NO_MODULE);
        let name = match self.kind {
            HolderKind::Line => return owner(),
            HolderKind::Role => device.clue(block).role().to_string(),
            HolderKind::Module => module.to_owned(),
            HolderKind::ModuleGroup => rolled_up(module),
            HolderKind::OpInModule => in_module(&owner().full, module),
            HolderKind::Op => device.op(block).unwrap_or(NO_OP).to_owned(),
        };
        OwnerName { short: name.clone(), full: name }
    }
}

impl fmt::Display for HolderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.kind.url_name(), self.name_hash)
    }
}

fn in_module(op: &str, module: &str) -> String {
    format!("{op} in {module}")
}

/// Blocks that agree in all of this have the same holders.
#[derive(PartialEq, Eq, Hash)]
struct AlikeBlocks {
    origin: usize,
    is_older: bool,
    role: Role,
}

/// Tells which blocks are one holder's. Millions of blocks share a few origins, so each name is composed only once.
pub(in crate::view) struct HolderMatcher<'a> {
    device: DeviceAnalysis<'a>,
    holder: HolderId,
    verdicts: HashMap<AlikeBlocks, bool>,
    /// The holder's short name, once one of its blocks has been met.
    pub(in crate::view) name: Option<String>,
}

impl<'a> HolderMatcher<'a> {
    pub(in crate::view) fn new(device: DeviceAnalysis<'a>, holder: HolderId) -> Self {
        Self { device, holder, verdicts: HashMap::new(), name: None }
    }

    pub(in crate::view) fn holds(&mut self, block: AllocationId) -> bool {
        let device = self.device;
        let key = AlikeBlocks {
            origin: device.attribution.origins.position(block),
            is_older: device.memory.allocations[block].born.is_none(),
            role: device.clue(block).role(),
        };
        *self.verdicts.entry(key).or_insert_with(|| {
            let Some(name) = self.holder.name_if_holding(device, block) else { return false };
            self.name = Some(name);
            true
        })
    }
}
