use super::Outcome;
use crate::{files, terminal};
use anyhow::Result;
use highwater_core::export;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater export step1.pb step2.pb --to cost-graph -o costs.pb")]
pub(crate) struct Args {
    /// Recordings; several are steps of one program, in order
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Target,
    /// Follow another tool's rules exactly, its defects included
    #[arg(long, value_name = "TOOL")]
    compat: Option<Tool>,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// TensorFlow's CostGraphDef
    CostGraph,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Tensorflow,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let steps = args.files.iter().map(|path| files::read_recording(path)).collect::<Result<Vec<_>>>()?;
    let compat = args.compat.map_or(export::Compat::None, |Tool::Tensorflow| export::Compat::Tensorflow);
    let bytes = match args.to {
        Target::CostGraph => export::cost_graph(&steps, compat)?,
    };
    files::write_output(&args.output, &bytes, &args.files)?;
    for step in &steps {
        step.warnings().iter().for_each(|warning| terminal::complain(&format!("{}: {}", step.file(), warning.message)));
    }
    Ok(Outcome::Done)
}
