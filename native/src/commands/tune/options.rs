//! The flags that `run` and `tune` share.

use crate::files;
use anyhow::Result;
use highwater::tune::{CacheFile, Chooser, environment};
use highwater_core::tune::Method;
use highwater_core::units::parse_size;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How to choose among algorithms
    #[arg(long = "tune", value_name = "MODE", default_value = "race")]
    mode: Mode,
    /// The tuning cache [default: $HIGHWATER_TUNE_CACHE, or highwater/tuning.json in the user's cache folder]
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// Neither read nor write a cache
    #[arg(long, conflicts_with = "cache")]
    no_cache: bool,
    /// The most scratch memory that an algorithm may need
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "4GiB")]
    scratch_limit: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// Candidates take turns, and clear losers leave early
    Race,
    /// TensorFlow's voting, as TF_AUTOTUNE_THRESHOLD and TF_AUTOTUNE_MIN_WARMUP_ITERATIONS set it
    Vote,
    /// Use the cache, and the default algorithm for what it lacks
    Frozen,
    /// Always use the default algorithm
    Off,
}

impl Options {
    /// The cache may not be one of the `others`, since it would be set aside as damaged.
    pub(crate) fn chooser(&self, others: &[PathBuf]) -> Result<Chooser> {
        let mut chooser = Chooser::default();
        (chooser.tuner.scratch_limit, chooser.checks_redzones) = (self.scratch_limit, environment::checks_redzones());
        chooser.tuner.method = match self.mode {
            Mode::Race => Method::Race,
            Mode::Vote => Method::Vote(environment::voting_rule()?),
            Mode::Frozen | Mode::Off => Method::Frozen,
        };
        if self.mode == Mode::Frozen {
            // A mistyped name would silently give the defaults.
            self.cache.iter().try_for_each(|named| files::open(named).map(drop))?;
        }
        if let Some(path) =
            self.cache.clone().or_else(environment::cache_path).filter(|_| !self.no_cache && self.mode != Mode::Off)
        {
            files::check_not_input(&path, others)?;
            chooser.open_cache(CacheFile::new(&path))?;
        }
        Ok(chooser)
    }
}
