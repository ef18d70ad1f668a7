use super::{Dims, Outcome, device_trace};
use crate::{files, terminal};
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// TensorFlow's CostGraphDef
    CostGraph,
    /// Lines of allocations and frees, for replaying
    AllocTrace,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Tensorflow,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let steps =
        args.files.iter().map(|path| files::read_recording(path, &args.dims.options())).collect::<Result<Vec<_>>>()?;
    let compat = args.compat.map_or(export::Compat::None, |Tool::Tensorflow| export::Compat::Tensorflow);
    let bytes = match args.to {
        Target::CostGraph => {
            ensure!(args.device.is_none(), "--device applies only to --to alloc-trace");
            export::cost_graph(&steps, compat)?
        }
        Target::AllocTrace => {
            ensure!(args.compat.is_none(), "--compat applies only to --to cost-graph");
            let traces = steps.iter().map(|step| Ok(device_trace(step, args.device.as_deref())?.1));
            export::alloc_trace(&traces.collect::<Result<Vec<_>>>()?).into_bytes()
        }
    };
    files::write_output(&args.output, &bytes, &args.files)?;
    for step in &steps {
        // A file that has no step stats lacks nothing that was asked for here.
        let relevant = step.warnings().iter().filter(|warning| warning.code != "no-step-stats");
        relevant.for_each(|warning| terminal::complain(&format!("{}: {warning}", step.file())));
    }
    Ok(Outcome::Done)
}
