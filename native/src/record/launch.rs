//! Stands between the program and whoever started us, so that its signals and its end pass through.

use anyhow::{Context, Result};
use highwater::whole_file::is_ignored;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithOrigin};
use signal_hook::low_level::{self, siginfo::Cause};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(20);

/// Runs it to its end. `meanwhile` is called often, and told whether SIGUSR2 has come.
pub(crate) fn run(command: &mut Command, mut meanwhile: impl FnMut(bool)) -> Result<ExitStatus> {
    // Catching one that is ignored, as under nohup, would stop the program from inheriting that.
    let caught = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = SignalsInfo::<WithOrigin>::new(caught.chain([SIGUSR2]))?;
    let mut child = command.spawn().with_context(|| format!("{}: cannot be run", command.get_program().display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let mut is_asked = false;
        for origin in signals.pending() {
            is_asked |= origin.signal == SIGUSR2;
            // A terminal's signals reach the program without us.
            if origin.signal != SIGUSR2 && (origin.signal == SIGHUP || matches!(origin.cause, Cause::Sent(_))) {
                // SAFETY: It takes no pointers, and the id is still the child's, which has not been waited for.
                unsafe { libc::kill(child.id() as libc::pid_t, origin.signal) };
            }
        }
        meanwhile(is_asked);
        std::thread::sleep(POLL);
    }
}

/// Dies of the signal that ended the program, so that a shell stops its loop; else gives the code that a shell would.
pub(crate) fn end_like(status: ExitStatus) -> u8 {
    if let Some(signal @ (SIGHUP | SIGINT | SIGTERM)) = status.signal() {
        let _ = low_level::emulate_default_handler(signal);
    }
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
