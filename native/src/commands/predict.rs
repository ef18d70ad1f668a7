use super::{Outcome, parse_capacity, require_device};
use crate::{files, recordings, terminal};
use anyhow::Result;
use highwater_core::import;
use highwater_core::predict::{Predictor, Sample};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("question").required(true),
    after_help = "The size may be any one quantity, such as the sequence length.\n\nExamples:\n  \
    highwater predict --sample 2=b2.pickle --sample 4=b4.pickle --batch 32\n  \
    highwater predict --sample 2=b2.pickle --sample 4=b4.pickle --capacity 23GiB"
)]
pub(crate) struct Args {
    /// A batch size and a recording made with it. Give two, or three for growth with the square
    #[arg(long = "sample", required = true, value_name = "N=FILE", value_parser = parse_sample)]
    samples: Vec<(u64, PathBuf)>,
    /// Predict the peak at this batch size
    #[arg(long, value_name = "N", group = "question", value_parser = clap::value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// Find the largest batch that fits in this much; exit with 1 if none does
    #[arg(long, value_name = "SIZE", group = "question", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// Use this device of each recording, instead of the one with the highest peak
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

fn parse_sample(text: &str) -> Result<(u64, PathBuf), &'static str> {
    let parsed = text.split_once('=').and_then(|(batch, path)| Some((batch.parse::<u32>().ok()?.into(), path.into())));
    parsed.ok_or("write a whole number and a file, as in 4=batch4.pickle")
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let read = |(batch, path): &(u64, PathBuf)| Ok((*batch, recordings::read_one(path, &import::Options::default())?));
    let mut recordings = args.samples.iter().map(read).collect::<Result<Vec<_>>>()?;
    // In a small run the host may hold more than the GPU, so the largest chooses the device.
    recordings.sort_by_key(|(batch, _)| std::cmp::Reverse(*batch));
    let (_, name) = require_device(&recordings[0].1, args.device.as_deref())?;
    let mut samples = Vec::new();
    for (batch, recording) in &recordings {
        let found =
            require_device(recording, Some(&name)).or_else(|_| require_device(recording, args.device.as_deref()));
        samples.push(Sample::new(*batch, recording, found?.0));
    }

    let predictor = Predictor::new(&samples)?;
    let prediction = match args.capacity {
        Some(capacity) => predictor.largest_within(capacity),
        None => predictor.at(args.batch.map_or(1, u64::from)),
    };
    if args.json {
        files::write_json(&prediction)?;
    } else {
        files::write_stdout(terminal::predict(&prediction).as_bytes())?;
    }
    Ok(if prediction.batch > 0 { Outcome::Done } else { Outcome::LimitBroken })
}
