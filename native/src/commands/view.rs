use super::{CommandOutcome, Dims};
use crate::recordings::{self, Inputs};
use crate::viewer::{PackedRecording, ServedFile, ViewerServer, single_page};
use crate::{files, terminal};
use anyhow::{Context, Result};
use highwater_core::facade::OpenRecording;
use highwater_core::import;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

const ANY_FREE_PORT: u16 = 0;

const AFTER_HELP: &str = "\
Examples:
  highwater view snapshot.pickle
  highwater view before.json after.json -o page.html

On a remote machine, forward the port and open the printed address:
  ssh -L 8123:127.0.0.1:8123 HOST highwater view run.pb --port 8123 --no-open";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Recordings, or folders of them; - is standard input. More can be dropped on the page
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    dims: Dims,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print the address without opening a browser
    #[arg(long)]
    no_open: bool,
    /// Write the viewer and the recordings as one page that opens offline, instead of serving them
    #[arg(short, long, value_name = "PAGE.html", conflicts_with = "port")]
    output: Option<PathBuf>,
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let options = args.dims.options();
    let inputs = recordings::find(&args.files, &options)?;
    match &args.output {
        Some(output) => write_page(&inputs, output)?,
        None => serve(args, &inputs, &options)?,
    }
    Ok(CommandOutcome::Done)
}

fn write_page(inputs: &Inputs, output: &Path) -> Result<()> {
    let mut packed = Vec::new();
    if !inputs.paths.is_empty() {
        packed = inputs.map(|open| pack(&open, inputs))?;
    }
    files::write_output(output, &single_page(&packed)?, &inputs.paths)
}

fn pack(open: &OpenRecording, inputs: &Inputs) -> Result<PackedRecording> {
    let name = open.recording().file().to_owned();
    // A model is read a second time, which a pipe cannot be. Its dimensions then keep the sizes that they have now.
    let is_own_file = |path: &&PathBuf| path.to_string_lossy() == name && !files::is_standard(path) && path.is_file();
    let bytes = match inputs.paths.iter().find(is_own_file) {
        Some(path) if open.is_resizable_model() => open.pack_model(files::open(path)?)?,
        _ => open.pack(),
    };
    Ok(PackedRecording { name, bytes })
}

fn serve(args: &Args, inputs: &Inputs, options: &import::Options) -> Result<()> {
    // Each of a job's files is held open. If the limit cannot be raised, opening one too many says so.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let mut groups = Vec::new();
    for paths in inputs.groups() {
        groups.push(paths.into_iter().map(open_for_serving).collect::<Result<_>>()?);
    }
    let server = ViewerServer::bind(args.port.unwrap_or(ANY_FREE_PORT), groups)?;

    let mut address = server.address();
    if !options.dims.is_empty() {
        let dims = serde_urlencoded::to_string(&options.dims)?;
        address += &format!("#{}", serde_urlencoded::to_string([("dims", dims)])?);
    }
    files::write_stdout(format!("{address}\n").as_bytes())?;
    if !args.no_open && open::that_detached(&address).is_err() {
        terminal::complain("no browser could be started, so open the address above yourself");
    }
    terminal::complain("serving to this machine only; Ctrl-C stops it");
    server.serve()
}

/// Checks the file's format now, so that a wrong file is refused before a browser opens.
fn open_for_serving(path: &Path) -> Result<ServedFile> {
    let name = path.to_string_lossy().into_owned();
    // A pipe can be read only once, and the page may be loaded many times.
    let is_pipe = files::is_standard(path) || !path.is_file();
    let mut file = if files::is_standard(path) {
        copy_to_temporary_file(io::stdin().lock())?
    } else if is_pipe {
        copy_to_temporary_file(files::open(path)?)?
    } else {
        files::open(path)?
    };
    file.rewind()?;
    import::format_of(&name, &file)?;
    Ok(ServedFile::new(name, if is_pipe { None } else { Some(path.to_owned()) }, file))
}

fn copy_to_temporary_file(mut pipe: impl io::Read) -> Result<std::fs::File> {
    let mut file = tempfile::tempfile().context("no temporary file could be made")?;
    io::copy(&mut pipe, &mut file).context("the input could not be copied to a temporary file")?;
    Ok(file)
}
