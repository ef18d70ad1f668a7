//! The settings that come from the environment. Those of voting and redzones have TensorFlow's names.

use anyhow::{Context, Result};
use highwater_core::tune::VotingRule;
use std::env;
use std::path::PathBuf;

fn number(name: &str, default: u32) -> Result<u32> {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(default) };
    let number = text.to_str().and_then(|text| text.trim().parse::<i32>().ok());
    Ok(number.with_context(|| format!("{name} must be a whole number, and is {text:?}"))?.max(0) as u32)
}

pub fn voting_rule() -> Result<VotingRule> {
    Ok(VotingRule::new(number("TF_AUTOTUNE_THRESHOLD", 1)?, number("TF_AUTOTUNE_MIN_WARMUP_ITERATIONS", 10)?))
}

pub fn checks_redzones() -> bool {
    !env::var("TF_DISABLE_RZ_CHECK").is_ok_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

pub fn cache_path() -> Option<PathBuf> {
    let named = env::var_os("HIGHWATER_TUNE_CACHE").filter(|path| !path.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("highwater/tuning.json")))
}
