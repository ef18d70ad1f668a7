//! Turns the flags of `highwater plan` into a question, and prints the answer.

use super::{Args, CommandOutcome, Result, Training};
use crate::plan::{CommandTemplate, DryRunner, TrialFolder, TrialSetup};
use crate::{files, terminal};
use anyhow::ensure;
use highwater_core::plan::{self, BATCH, Placeholder, PlanError, Question, SEQUENCE};
use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};

/// Each trial holds about a gigabyte, and a plan seldom has more to try at once.
const MAX_DEFAULT_JOBS: usize = 4;
const DEFAULT_SEQUENCE_TOKENS: u64 = 2048;
const MODEL_SCRIPT: &str = "highwater_hook.model_script";
const FULL_TRAINING_NOTE: &str = "\
    The weights, gradients and optimizer state have the type that the config names. If that has 16 bits and you train in \
    float32 or mixed precision, they take twice as much.";
/// So much of what a failed program printed is shown.
const SHOWN_OUTPUT_LINES: usize = 30;

pub(in crate::commands) fn run(args: &Args) -> Result<CommandOutcome> {
    let (command, placeholder) = if args.model.model.is_some() { model_command(args)? } else { own_command(args)? };
    let question = Question { card: args.card.gpu, placeholder };
    let setup = TrialSetup {
        card: args.card.gpu,
        capacity_bytes: args.card.capacity,
        gpus: args.card.gpus,
        max_steps: args.card.steps.max_steps,
        command,
    };
    let folder = TrialFolder::create(args.output.as_deref())?;
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let jobs = args.jobs.map_or(cores.min(MAX_DEFAULT_JOBS), NonZeroUsize::get);

    let mut runner = DryRunner::new(setup, &folder, varied_name(args), jobs)?;
    let answer = plan::plan(&question, &mut runner);
    let failure_output = runner.failure_output.take();
    drop(runner);
    if let (Err(PlanError::ProgramFails(_)), Some(output)) = (&answer, failure_output) {
        terminal::show_end_of_output(&output, SHOWN_OUTPUT_LINES);
    }
    let mut answer = answer?;
    if args.model.model.is_some() && matches!(args.model.train, None | Some(Training::Full)) {
        answer.notes.push(FULL_TRAINING_NOTE.to_owned());
    }

    // The answer took minutes, so it is shown even if the trials cannot be kept.
    let kept = folder.keep(&mut answer);
    if args.json {
        files::write_json(&answer)?;
    } else {
        terminal::tell("");
        files::write_stdout(terminal::plan(&answer, args.lines).as_bytes())?;
    }
    if let Some(path) = kept? {
        let folder = path.with_file_name("");
        terminal::complain(&format!("the trials are kept. To explore them, run: highwater view {}", folder.display()));
    }
    ensure!(answer.fits || !answer.is_interrupted, "the plan was stopped before it had found anything that fits");
    Ok(if answer.fits { CommandOutcome::Done } else { CommandOutcome::LimitBroken })
}

fn varied_name(args: &Args) -> &str {
    args.vary.as_ref().map_or(BATCH, |varied| &varied.name)
}

fn placeholder(args: &Args, default: Option<NonZeroU64>) -> Placeholder {
    let wanted = args.vary.as_ref().and_then(|varied| varied.wanted).or(default);
    Placeholder { name: varied_name(args).to_owned(), wanted: wanted.map(NonZeroU64::get) }
}

fn own_command(args: &Args) -> Result<(CommandTemplate, Option<Placeholder>)> {
    let name = varied_name(args);
    let batched = CommandTemplate::new(args.command.clone(), BATCH);
    ensure!(batched.has_placeholder() || args.batch.is_none(), "--batch needs {{batch}} in the command");
    if name == BATCH && args.vary.is_none() {
        let placeholder = if batched.has_placeholder() { Some(placeholder(args, args.batch)) } else { None };
        return Ok((batched, placeholder));
    }

    let mut words = args.command.clone();
    if name != BATCH && batched.has_placeholder() {
        ensure!(args.batch.is_some(), "only {{{name}}} is searched, so give {{batch}} its value with --batch");
        words = batched.fill(args.batch.map(NonZeroU64::get));
    }
    let command = CommandTemplate::new(words, name);
    ensure!(command.has_placeholder(), "--vary {name} needs {{{name}}} in the command");
    Ok((command, Some(placeholder(args, args.batch.filter(|_| name == BATCH)))))
}

fn model_command(args: &Args) -> Result<(CommandTemplate, Option<Placeholder>)> {
    let name = varied_name(args);
    ensure!([BATCH, SEQUENCE].contains(&name), "with --model, --vary takes {BATCH} or {SEQUENCE}");
    let batch = args.batch.map_or(1, NonZeroU64::get);
    let tokens = args.model.seq.map_or(DEFAULT_SEQUENCE_TOKENS, NonZeroU64::get);
    let value_of =
        |own_name: &str, value: u64| if own_name == name { format!("{{{name}}}") } else { value.to_string() };
    let training = match args.model.train.unwrap_or(Training::Full) {
        Training::Full => "full",
        Training::Lora => "lora",
        Training::None => "none",
    };

    let mut words = vec![args.model.python.clone().unwrap_or_else(|| "python3".into())];
    let options = [
        "-m",
        MODEL_SCRIPT,
        "--train",
        training,
        "--batch",
        &value_of(BATCH, batch),
        "--seq",
        &value_of(SEQUENCE, tokens),
        "--",
    ];
    words.extend(options.map(OsString::from));
    words.extend(args.model.model.clone());
    let wanted = if name == BATCH { NonZeroU64::new(batch) } else { args.model.seq };
    Ok((CommandTemplate::new(words, name), Some(placeholder(args, wanted))))
}
