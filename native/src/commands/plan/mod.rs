#[cfg(target_os = "linux")]
mod linux;

use super::CommandOutcome;
use super::dry_run::CardArgs;
use anyhow::Result;
use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  highwater plan --gpu rtx4090 -- python train.py --batch-size {batch}
  highwater plan --gpu l4 --vary seq=8192 -- python train.py --tokens {seq}
  highwater plan --gpu a100-80gb --gpus 8 --model ./llama/config.json --train lora --seq 4096

Each remedy is tried in a dry run, which needs Linux and a CUDA build of PyTorch, but no GPU. Ctrl-C keeps the trials \
that have finished. The exit status is 1 if nothing fits, and 2 if the program fails for another reason.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    card: CardArgs,
    /// The batch size that you want. Without it, the remedies are tried on the first {batch} that does not fit
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroU64>,
    /// Search for the largest value of {NAME} instead of {batch}. N is the value that you want
    #[arg(long, value_name = "NAME[=N]", value_parser = parse_varied)]
    vary: Option<Varied>,
    #[command(flatten)]
    model: ModelArgs,
    /// How many trials run at once [default: the number of cores, up to 4]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Keep the trials as recordings in this folder, for `highwater view`
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Print the lines to paste for every option, and not only for the cheapest
    #[arg(long, conflicts_with = "json")]
    lines: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// A Python program, or any command that starts one. {batch} in it is searched over
    #[arg(
        required_unless_present = "model",
        conflicts_with = "model",
        trailing_var_arg = true,
        value_name = "COMMAND"
    )]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Without a program")]
struct ModelArgs {
    /// Plan for a Transformers model: its config.json, its folder or its name on the Hub. No weights are read
    #[arg(long, value_name = "MODEL")]
    model: Option<OsString>,
    /// How the model is trained [default: full]
    #[arg(long, value_name = "HOW", requires = "model", conflicts_with = "command")]
    train: Option<Training>,
    /// The length of a sequence in tokens, which for inference is that of the KV cache [default: 2048]
    #[arg(long, value_name = "N", requires = "model", conflicts_with = "command")]
    seq: Option<NonZeroU64>,
    /// The Python that has PyTorch and Transformers [default: python3]
    #[arg(long, value_name = "PATH", requires = "model", conflicts_with = "command")]
    python: Option<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Training {
    /// Fine-tune every weight
    Full,
    /// Train LoRA adapters
    Lora,
    /// Only run inference
    #[value(alias = "inference")]
    None,
}

#[derive(Clone)]
struct Varied {
    name: String,
    wanted: Option<NonZeroU64>,
}

fn parse_varied(text: &str) -> Result<Varied, &'static str> {
    let (name, wanted) = match text.split_once('=') {
        Some((name, number)) => (name, Some(number.parse().map_err(|_| "write a number from 1 up after the =")?)),
        None => (text, None),
    };
    Ok(Varied { name: name.trim_matches(['{', '}']).to_owned(), wanted })
}

#[cfg(target_os = "linux")]
pub(super) use linux::run;

#[cfg(not(target_os = "linux"))]
pub(super) fn run(_args: &Args) -> Result<CommandOutcome> {
    anyhow::bail!(super::dry_run::NEEDS_LINUX)
}
