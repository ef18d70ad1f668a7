use super::CommandOutcome;
use crate::{files, recordings, terminal};
use anyhow::Result;
use highwater_core::facade::{self, PredictQuestion, SampleRun};
use highwater_core::import;
use highwater_core::units::parse_capacity;
use std::path::PathBuf;

const AFTER_HELP: &str = "\
The samples may vary another quantity instead of the batch size, such as the sequence length.

Examples:
  highwater predict --sample 2=b2.pickle --sample 4=b4.pickle --batch 32
  highwater predict --sample 2=b2.pickle --sample 4=b4.pickle --capacity 23GiB";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("question").required(true), after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// A batch size and a recording made with it. Give two samples, or three if memory grows quadratically
    #[arg(long = "sample", required = true, value_name = "N=FILE", value_parser = parse_sample)]
    samples: Vec<SampleFile>,
    /// Predict the peak at this batch size
    #[arg(long, value_name = "N", group = "question", value_parser = clap::value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// Find the largest batch that fits in this much memory; exit with 1 if none does
    #[arg(long, value_name = "SIZE", group = "question", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// Use this device of each recording, instead of the one with the highest peak
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct SampleFile {
    batch: u64,
    path: PathBuf,
}

fn parse_sample(text: &str) -> Result<SampleFile, &'static str> {
    const HOW_TO_WRITE: &str = "write a whole number and a file, as in 4=batch4.pickle";
    let (batch, path) = text.split_once('=').ok_or(HOW_TO_WRITE)?;
    let batch: u32 = batch.parse().map_err(|_| HOW_TO_WRITE)?;
    Ok(SampleFile { batch: batch.into(), path: path.into() })
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let mut opened = Vec::new();
    for sample in &args.samples {
        opened.push(recordings::open_one(&sample.path, &import::Options::default())?);
    }
    let mut runs = Vec::new();
    for (sample, recording) in args.samples.iter().zip(&opened) {
        runs.push(SampleRun { batch: sample.batch, recording });
    }
    let question = match args.capacity {
        Some(capacity_bytes) => PredictQuestion::LargestBatchWithin { capacity_bytes },
        None => PredictQuestion::PeakAtBatch(args.batch.map_or(1, u64::from)),
    };
    let device = args.device.as_deref();
    let prediction =
        terminal::searching("Predicting", |watch| facade::predict_watching(&runs, device, question, watch))?;
    if args.json {
        files::write_json(&prediction)?;
    } else {
        files::write_stdout(terminal::predict(&prediction).as_bytes())?;
    }
    Ok(if prediction.batch > 0 { CommandOutcome::Done } else { CommandOutcome::LimitBroken })
}
