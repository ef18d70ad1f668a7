use super::{Dims, Outcome, device_trace};
use crate::{files, recordings, terminal};
use anyhow::{Result, ensure};
use highwater_core::export;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater export step1.pb step2.pb --to cost-graph -o costs.pb")]
pub(crate) struct Args {
    /// Recordings; several are steps of one program, in order
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    dims: Dims,
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Target,
    /// Follow another tool's rules exactly, its defects included
    #[arg(long, value_name = "TOOL")]
    compat: Option<Tool>,
    /// For alloc-trace: the device to write, instead of the one with the highest peak
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// TensorFlow's CostGraphDef
    CostGraph,
    /// Lines of allocations and frees, for replaying
    AllocTrace,
    /// TensorFlow's RunMetadata: the last step's stats, and the cost graph
    RunMetadata,
    /// Highwater's own format, which keeps everything
    Highwater,
    /// Trace events with a memory curve, for Perfetto
    Chrome,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Tensorflow,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let paths = recordings::expand(&args.files)?;
    let steps = recordings::read_all(&paths, &args.files, &args.dims.options()).collect::<Result<Vec<_>>>()?;
    ensure!(!steps.is_empty(), "nothing in the folder could be read");
    let compat = args.compat.map_or(export::Compat::None, |Tool::Tensorflow| export::Compat::Tensorflow);
    ensure!(args.device.is_none() || args.to == Target::AllocTrace, "--device applies only to --to alloc-trace");
    ensure!(args.compat.is_none() || args.to == Target::CostGraph, "--compat applies only to --to cost-graph");
    let bytes = match args.to {
        Target::CostGraph => export::cost_graph(&steps, compat)?,
        Target::Chrome => export::chrome(&steps)?.into_bytes(),
        Target::RunMetadata => export::run_metadata(&steps)?,
        Target::Highwater => {
            ensure!(steps.len() == 1, "--to highwater takes one recording, and these are {}", steps.len());
            export::highwater(&steps[0])
        }
        Target::AllocTrace => {
            let traces = steps.iter().map(|step| Ok(device_trace(step, args.device.as_deref())?.1));
            export::alloc_trace(&traces.collect::<Result<Vec<_>>>()?).into_bytes()
        }
    };
    files::write_output(&args.output, &bytes, &paths)?;
    for step in &steps {
        // A file that has no step stats lacks nothing that was asked for here.
        let relevant = step.warnings().iter().filter(|warning| warning.code != "no-step-stats");
        relevant.for_each(|warning| terminal::complain(&format!("{}: {warning}", step.file())));
    }
    Ok(Outcome::Done)
}
