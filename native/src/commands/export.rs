use super::{CommandOutcome, Dims};
use crate::recordings::{self, Inputs};
use crate::{files, parquet, terminal};
use anyhow::{Result, bail, ensure};
use highwater_core::{Recording, WarningKind, export};
use std::path::{Path, PathBuf};

const AFTER_HELP: &str = "\
Examples:
  highwater export step1.pb step2.pb --to cost-graph -o costs.pb
  highwater export job/ --to parquet --run baseline -o tables/";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Recordings. Several are consecutive steps of one program, or for parquet the ranks of a job
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    dims: Dims,
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: ExportFormat,
    /// Follow another tool's rules exactly, its defects included
    #[arg(long, value_name = "TOOL")]
    compat: Option<Tool>,
    /// For alloc-trace: the device to write, instead of the one with the highest peak
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// For parquet: the partition's name [default: the name of the first FILE]
    #[arg(long, value_name = "NAME", value_parser = parse_run)]
    run: Option<String>,
    /// Where to write; - is standard output. For parquet, a folder
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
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
    /// Tables for Spark or DuckDB, partitioned by run and rank
    Parquet,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Tensorflow,
}

fn is_safe_in_folder_name(character: char) -> bool {
    character.is_alphanumeric() || "._-".contains(character)
}

fn parse_run(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || !name.chars().all(is_safe_in_folder_name) {
        return Err("it names a folder, so use only letters, digits, '.', '_' and '-'");
    }
    Ok(name.to_owned())
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let options = args.dims.options();
    let inputs = recordings::find(&args.files, &options)?;
    ensure!(args.device.is_none() || args.to == ExportFormat::AllocTrace, "--device applies only to --to alloc-trace");
    ensure!(args.compat.is_none() || args.to == ExportFormat::CostGraph, "--compat applies only to --to cost-graph");
    ensure!(args.run.is_none() || args.to == ExportFormat::Parquet, "--run applies only to --to parquet");
    let compat = match args.compat {
        Some(Tool::Tensorflow) => export::Compat::Tensorflow,
        None => export::Compat::None,
    };
    match args.to {
        ExportFormat::Parquet => write_tables(args, &inputs)?,
        ExportFormat::AllocTrace => write_alloc_trace(args, &inputs)?,
        ExportFormat::CostGraph => write_steps(args, &inputs, |steps| Ok(export::cost_graph(steps, compat)?))?,
        ExportFormat::Chrome => write_steps(args, &inputs, |steps| Ok(export::chrome(steps)?.into_bytes()))?,
        ExportFormat::RunMetadata => write_steps(args, &inputs, |steps| Ok(export::run_metadata(steps)?))?,
        ExportFormat::Highwater => write_steps(args, &inputs, |steps| match steps {
            [only] => Ok(export::highwater(only)),
            _ => bail!("--to highwater takes one recording, and these are {}", steps.len()),
        })?,
    }
    Ok(CommandOutcome::Done)
}

/// Writes one file, which `encode` makes of all the recordings.
fn write_steps(args: &Args, inputs: &Inputs, encode: impl FnOnce(&[Recording]) -> Result<Vec<u8>>) -> Result<()> {
    let steps = inputs.map(|step| Ok(step.into_recording()))?;
    files::write_output(&args.output, &encode(&steps)?, &inputs.paths)?;
    for step in &steps {
        print_warnings(step);
    }
    Ok(())
}

fn write_alloc_trace(args: &Args, inputs: &Inputs) -> Result<()> {
    let steps = inputs.map(Ok)?;
    let mut traces = Vec::new();
    for step in &steps {
        traces.push(step.trace(args.device.as_deref())?);
    }
    files::write_output(&args.output, export::alloc_trace(&traces).as_bytes(), &inputs.paths)?;
    for step in &steps {
        print_warnings(step.recording());
    }
    Ok(())
}

/// A job's ranks are written one by one, so they need not all be in memory.
fn write_tables(args: &Args, inputs: &Inputs) -> Result<()> {
    ensure!(!files::is_standard(&args.output), "--to parquet writes several files, so -o needs a folder");
    let run = match &args.run {
        Some(run) => run.clone(),
        None => default_run_name(&args.files[0])?,
    };
    inputs.map(|rank| parquet::write(rank.recording(), &args.output, &run))?;
    Ok(())
}

fn default_run_name(first_file: &Path) -> Result<String> {
    Ok(match std::path::absolute(first_file)?.file_name() {
        Some(name) => name.to_string_lossy().replace(|character| !is_safe_in_folder_name(character), "_"),
        None => "run".to_owned(),
    })
}

fn print_warnings(recording: &Recording) {
    for warning in recording.warnings() {
        // A file without step stats lacks nothing that an export needs.
        if !warning.is(WarningKind::NoStepStats) {
            terminal::complain(&format!("{}: {warning}", recording.file()));
        }
    }
}
