//! Makes the dry runs of `highwater plan`. `highwater_core::plan` decides which.

mod command_template;
mod kept;
mod runner;
mod trial;

pub(crate) use command_template::CommandTemplate;
pub(crate) use kept::TrialFolder;
pub(crate) use runner::DryRunner;
pub(crate) use trial::TrialSetup;
