use super::{Dims, Outcome};
use crate::recordings::Inputs;
use crate::viewer::{Served, Viewer, single_page};
use crate::{files, terminal};
use anyhow::{Context, Result};
use highwater_core::{Recording, export, import};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
                        highwater view snapshot.pickle\n  \
                        highwater view before.json after.json -o page.html\n\n\
                        On a remote machine, forward the port and open the printed address:\n  \
                        ssh -L 8123:127.0.0.1:8123 HOST highwater view run.pb --port 8123 --no-open")]
pub(crate) struct Args {
    /// Recordings, or folders of them; - is standard input. More can be dropped on the page
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    dims: Dims,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// Write the viewer and the recordings as one page that opens offline, instead of serving them
    #[arg(short, long, value_name = "PAGE.html", conflicts_with = "port")]
    output: Option<PathBuf>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let options = args.dims.options();
    let inputs = Inputs::find(&args.files, &options)?;
    if let Some(output) = &args.output {
        // Our own format leaves out a model's weights and a profile's dump of the environment.
        let pack = |it: Recording| Ok((it.file().to_owned(), export::highwater(&it)));
        let packed = if args.files.is_empty() { Vec::new() } else { inputs.map(pack)? };
        files::write_output(output, &single_page(&packed)?, &inputs.paths)?;
        return Ok(Outcome::Done);
    }
    // Each of a job's files is held open. If the limit cannot be raised, opening one too many says so.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let groups = inputs.groups().into_iter().map(|group| group.into_iter().map(served).collect());
    let viewer = Viewer::bind(args.port.unwrap_or(0), groups.collect::<Result<_>>()?)?;
    let mut address = viewer.address();
    if !options.dims.is_empty() {
        address +=
            &format!("#{}", serde_urlencoded::to_string([("dims", serde_urlencoded::to_string(&options.dims)?)])?);
    }
    files::write_stdout(format!("{address}\n").as_bytes())?;
    if !args.no_open && open::that_detached(&address).is_err() {
        terminal::complain("no browser could be started; open the address above in one");
    }
    terminal::complain("serving to this machine only; Ctrl-C stops it");
    viewer.serve().map(|()| Outcome::Done)
}

/// Checks the file's format now, so that a wrong file is refused before a browser opens.
fn served(path: &Path) -> Result<Served> {
    let name = path.to_string_lossy().into_owned();
    // A pipe can be read only once, and the page may be loaded many times.
    let mut file = if files::is_standard(path) {
        spool(io::stdin().lock())?
    } else if path.is_file() {
        files::open(path)?
    } else {
        spool(files::open(path)?)?
    };
    file.rewind()?;
    import::format_of(&name, &file)?;
    Ok(Served::new(name, file))
}

fn spool(mut pipe: impl io::Read) -> Result<std::fs::File> {
    let mut file = tempfile::tempfile().context("no temporary file could be made")?;
    io::copy(&mut pipe, &mut file).context("the input could not be copied to a temporary file")?;
    Ok(file)
}
