use super::Outcome;
use crate::files;
use crate::terminal::Screen;
use anyhow::Result;
use highwater::cuda::CudaError;
use highwater::doctor::CHECKS;
use highwater::exec::{GpuDevice, libraries};
use highwater_core::units::format_bytes;
use serde::Serialize;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  highwater doctor --json\n\nExit status: 1 if a check fails. Without a GPU there is nothing to check, and it is 0."
)]
pub(crate) struct Args {
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Missing,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    status: Status,
    detail: String,
}

#[derive(Serialize)]
struct Findings {
    checks: Vec<Finding>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut checks = Vec::new();
    // Each line is printed as it is known, so that a hang or a crash shows where it was.
    let mut note = |name, result: Result<String>, otherwise| {
        let (status, detail) =
            result.map_or_else(|error| (otherwise, format!("{error:#}")), |found| (Status::Ok, found));
        let word = [(Status::Ok, "ok"), (Status::Missing, "missing")].into_iter().find(|(it, _)| *it == status);
        let mut screen = Screen::new();
        screen.paragraph(&format!("{:<8} {name:<17} ", word.map_or("FAILED", |(_, word)| word)), &detail);
        checks.push(Finding { name, status, detail });
        if args.json { Ok(()) } else { files::write_stdout(screen.finish().as_bytes()) }
    };

    let found = [("cuBLASLt", libraries::cublaslt()), ("cuDNN", libraries::cudnn())];
    let device = GpuDevice::open();
    let mut versions = device.as_ref().map(|device| Vec::from(device.versions())).unwrap_or_default();
    let mut version =
        |name| versions.extract_if(.., |(it, _)| *it == name).next().map(|(_, it)| it.map_err(anyhow::Error::msg));
    version("CUDA driver").into_iter().try_for_each(|driver| note("CUDA driver", driver, Status::Failed))?;
    for (name, found) in found {
        let otherwise = if found.is_ok() { Status::Failed } else { Status::Missing };
        let usable = found.and_then(|(number, place)| version(name).transpose().map(|_| format!("{number}, {place}")));
        note(name, usable, otherwise)?;
    }
    match device {
        Ok(device) => {
            note(
                "GPU",
                Ok(format!("{}, {}", device.gpu().name(), format_bytes(device.gpu().total_bytes()))),
                Status::Failed,
            )?;
            CHECKS.iter().try_for_each(|(name, check)| note(name, check(&device), Status::Failed))?;
        }
        Err(error) => {
            const NO_DEVICE: u32 = 100;
            let is_absent = matches!(
                error.downcast_ref(),
                Some(CudaError::NoDriver | CudaError::NoDevice(..) | CudaError::Call { code: NO_DEVICE, .. })
            );
            note("GPU", Err(error), if is_absent { Status::Missing } else { Status::Failed })?;
        }
    }
    let has_failed = checks.iter().any(|check| check.status == Status::Failed);
    if args.json {
        files::write_json(&Findings { checks })?;
    }
    Ok(if has_failed { Outcome::LimitBroken } else { Outcome::Done })
}
