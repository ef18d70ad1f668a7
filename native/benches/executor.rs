//! What recording adds to a step, on one thread. `tools/benchmark_run.py` gives it a model and then its inputs.

use anyhow::{Context, Result};
use highwater::exec::{HostData, Model, Plan, Session, Settings, Sink};
use highwater::tune::Chooser;
use highwater_core::memory_types::DeviceKind;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

const ROUNDS: usize = 60;

fn session(path: &Path, sink: Option<Sink>) -> Result<Session> {
    let plan = Plan::new(Model::read(path, File::open(path)?)?, DeviceKind::Cpu)?;
    let mut session = Session::new(plan, Settings { sink, ..Settings::default() }, Chooser::default())?;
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
    let mut files = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let model = files.next().context("name a model, and then its inputs")?;
    let inputs = files.map(|file| HostData::decode(&fs::read(file)?)).collect::<Result<Vec<_>>>()?;

    let mut file = tempfile::tempfile()?;
    let mut recorded = session(model.as_ref(), Some(Box::new(move |bytes| Ok(file.write_all(bytes)?))))?;
    let added = ratio([&mut recorded, &mut session(model.as_ref(), None)?], &inputs)? - 1.0;
    println!("  recording adds {:.1}%", added * 100.0);
    Ok(())
}
