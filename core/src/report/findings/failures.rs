//! The finding that a request for memory failed.

use super::{Finding, FindingKind};
use crate::report::{Memory, Oom};
use crate::units::{format_plural, short_path};

impl Memory {
    /// The first failed request that the program did not survive.
    pub(crate) fn fatal_failure(&self) -> Option<&Oom> {
        self.ooms.iter().find(|oom| !oom.survived)
    }
}

pub(super) fn out_of_memory(memory: &Memory) -> Option<Finding> {
    // The last failure matters most. A program may survive earlier ones, as in a search for the fastest convolution.
    let (oom, earlier) = memory.ooms.split_last()?;
    let outcome = if oom.survived { "The program caught this error and went on. " } else { "" };
    let mut message = format!("{outcome}{oom}");
    if let Some(site) = &oom.site {
        let pass = if oom.is_in_backward_of_site { "the backward pass of " } else { "" };
        let module = oom.module.as_ref().map(|module| format!(", in {module}")).unwrap_or_default();
        message += &format!(" The request came from {pass}{}{module}.", short_path(site));
    }
    if !earlier.is_empty() {
        message += &format!(" {} also failed.", format_plural(earlier.len() as u64, "earlier request"));
    }
    Some(Finding::new(FindingKind::OutOfMemory, Some(memory.device.clone()), message, oom.basis))
}
