//! What recording adds to a step on one thread or, after `--tuned CACHE`, what tuning gains.
//!
//! `tools/benchmark_run.py` gives it a model and then its inputs.

use anyhow::{Context, Result};
use highwater::exec::{HostData, Model, Plan, Session, Settings, Sink};
use highwater::tune::{CacheFile, Chooser};
use highwater_core::memory_types::DeviceKind;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

const ROUNDS: usize = 60;
/// Each falls back on the default where it does not apply. Direct convolution is many times slower than these.
const SINGLE_ALGORITHMS: [&[&str]; 3] =
    [&["im2col-gemm", "pointwise-gemm"], &["im2col-rten", "pointwise-rten"], &["winograd"]];

fn session(path: &Path, sink: Option<Sink>, chooser: Chooser) -> Result<Session> {
    let plan = Plan::new(Model::read(path, File::open(path)?)?, DeviceKind::Cpu)?;
    let mut session = Session::new(plan, Settings { sink, ..Settings::default() }, chooser)?;
    session.load().map(|()| session)
}

/// The median of one session's time over another's. They take turns, and swap places each round.
fn ratio(sessions: [&mut Session; 2], inputs: &[HostData]) -> Result<f64> {
    let mut ratios = Vec::new();
    for round in 0..=ROUNDS {
        let mut seconds = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            let started = Instant::now();
            sessions[side].step(inputs, false)?;
            seconds[side] = started.elapsed().as_secs_f64();
        }
        ratios.extend((round > 0).then_some(seconds[0] / seconds[1]));
    }
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[ROUNDS / 2])
}

fn main() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    let mut words = std::env::args().skip(1).filter(|argument| argument != "--bench").peekable();
    let cache = words.next_if_eq("--tuned").and_then(|_| words.next());
    let model = words.next().context("name a model, and then its inputs")?;
    let inputs = words.map(|file| HostData::decode(&fs::read(file)?)).collect::<Result<Vec<_>>>()?;
    let untuned = |sink| session(model.as_ref(), sink, Chooser::default());

    let Some(cache) = cache else {
        let mut file = tempfile::tempfile()?;
        let mut recorded = untuned(Some(Box::new(move |bytes| Ok(file.write_all(bytes)?))))?;
        println!("  recording adds {:.1}%", (ratio([&mut recorded, &mut untuned(None)?], &inputs)? - 1.0) * 100.0);
        return Ok(());
    };
    let mut frozen = Chooser::default();
    frozen.open_cache(CacheFile::new(cache.as_ref()))?;
    let mut tuned = session(model.as_ref(), None, frozen)?;
    for algorithms in SINGLE_ALGORITHMS {
        let mut chooser = Chooser::default();
        chooser.forced = algorithms.iter().map(|name| (*name).to_owned()).collect();
        let part = ratio([&mut tuned, &mut session(model.as_ref(), None, chooser)?], &inputs)?;
        println!("  tuned, it takes {part:.3} of the time with {}", algorithms[0]);
    }
    Ok(())
}
