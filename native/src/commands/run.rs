use super::{Device, Dims, Outcome, tune};
use crate::{files, terminal};
use anyhow::{Context, Result};
use highwater::alloc::AllocError;
use highwater::exec::{HostData, Model, Plan, Session, Settings, feeds};
use highwater_core::memory_types::DeviceKind;
use highwater_core::report::{Report, Reports};
use highwater_core::units::parse_size;
use highwater_core::view::tables::Grouping;
use indicatif::ProgressBar;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  highwater run model.onnx --dim batch_size=8\n  \
    highwater run model.onnx --device cuda --input image.pb --outputs results -o gpu.highwater")]
pub(crate) struct Args {
    /// An ONNX model
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    dims: Dims,
    /// An input, as an ONNX TensorProto; may be repeated, in the graph's order. The rest are random
    #[arg(long = "input", value_name = "TENSOR")]
    inputs: Vec<PathBuf>,
    /// The seed of the random inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Write the last step's outputs here, as output_0.pb and so on
    #[arg(long, value_name = "DIR")]
    outputs: Option<PathBuf>,
    /// How many steps to measure
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// How many steps to run before those, whose times do not count
    #[arg(long, value_name = "N", default_value_t = 1)]
    warm_up: u32,
    /// Take at most this much memory from the device; exit with 1 if that is too little
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    #[command(flatten)]
    tuning: tune::Options,
    /// Tune nothing, and use this algorithm wherever it applies; may be repeated, the preferred one first
    #[arg(long = "algorithm", value_name = "NAME")]
    algorithms: Vec<String>,
    /// Where to write the recording [default: the model's name with .highwater, in this folder]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    args.device.with_threads(|| execute(args))
}

fn execute(args: &Args) -> Result<Outcome> {
    let name = args.model.display().to_string();
    let model = Model::read(&args.model, files::reader(&args.model)?)?;
    let given =
        |path: &PathBuf| HostData::decode(&files::read_bytes(path)?).with_context(|| path.display().to_string());
    let given = args.inputs.iter().map(given).collect::<Result<Vec<_>>>()?;
    // What cannot be run at all is said first, as no flag would mend it.
    let inputs = feeds(&model, given, &args.dims.options().dims, args.seed);
    let kind = if args.device.is_gpu() { DeviceKind::Gpu } else { DeviceKind::Cpu };
    let plan = Plan::new(model, kind).with_context(|| name.clone())?;
    let (inputs, gpu) = (inputs.with_context(|| name.clone())?, args.device.open()?);

    let output = args.output.clone().unwrap_or_else(|| default_output(&args.model));
    let sources = [std::slice::from_ref(&args.model), &args.inputs, plan.weight_files()].concat();
    let sink = Some(files::growing_output(&output, &sources)?);
    if let Some(folder) = &args.outputs {
        std::fs::create_dir_all(folder).with_context(|| format!("{}: cannot be created", folder.display()))?;
    }

    let settings = Settings { gpu, sink, capacity: args.capacity, ..Settings::default() };
    let (mut chooser, progress) = (args.tuning.chooser(&sources)?, terminal::progress("First step", plan.products()));
    let bar = progress.clone();
    chooser.forced.clone_from(&args.algorithms);
    chooser.observer = Box::new(move |problem| match problem {
        Some(problem) => bar.set_message(format!("tuning {problem}")),
        None if bar.is_finished() => {}
        None => bar.inc(1),
    });
    let mut session = Session::new(plan, settings, chooser)?;
    let results = run_steps(args, &mut session, &inputs, &progress).with_context(|| name.clone());
    let ran_out = results.as_ref().is_err_and(|error| matches!(error.downcast_ref(), Some(AllocError::OutOfMemory(_))));
    // A run that ran out of memory is worth reading.
    let results = if ran_out { results } else { Ok(results?) };
    let recording = session.finish(&output.to_string_lossy())?.context("nothing was recorded")?;

    for (folder, results) in args.outputs.iter().zip(&results) {
        for (index, result) in results.iter().enumerate() {
            files::write_output(&folder.join(format!("output_{index}.pb")), &result.clone().encode(), &sources)?;
        }
    }
    let report = Report::of(&recording);
    let offered = || report.tuning.iter().flat_map(|tuning| &tuning.candidates);
    for name in args.algorithms.iter().filter(|name| offered().all(|candidate| candidate.name != **name)) {
        terminal::complain(&format!(
            "{name} applies to nothing in this model; `highwater tune show` lists the recording's algorithms"
        ));
    }
    if args.json && !files::is_standard(&output) {
        files::write_json(&Reports::from_iter([report]))?;
    } else if !files::is_standard(&output) {
        // The device that ran it comes first, however much was pinned on the way.
        let shown = if ran_out { report.main_device() } else { Some(0) };
        files::write_stdout(terminal::report(&recording, &report, shown, Grouping::Line, None).as_bytes())?;
    }
    match results {
        Err(error) if args.capacity.is_some() => {
            terminal::complain(&format!("{error:#}"));
            Ok(Outcome::LimitBroken)
        }
        results => results.map(|_| Outcome::Done),
    }
}

fn default_output(model: &Path) -> PathBuf {
    let stem = model.file_stem().filter(|_| !files::is_standard(model)).unwrap_or("model".as_ref());
    Path::new(stem).with_added_extension("highwater")
}

/// The first step does the tuning, and has a bar of its own.
fn run_steps(args: &Args, session: &mut Session, inputs: &[HostData], first: &ProgressBar) -> Result<Vec<HostData>> {
    let results = session.load().and_then(|()| session.step(inputs, args.warm_up > 0));
    first.finish_and_clear();
    let total = u64::from(args.warm_up) + u64::from(args.steps);
    let progress = terminal::progress("Steps", total);
    (1..total).try_fold(results?, |_, step| {
        progress.set_position(step);
        session.step(inputs, step < args.warm_up.into())
    })
}
