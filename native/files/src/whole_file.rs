//! Writes a file whole or not at all, and leaves no temporary file behind on a full disk or at Ctrl-C.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{PoisonError, RwLock};

/// Each write shares this lock. A signal takes it exclusively before it ends the process.
static WRITES_IN_PROGRESS: RwLock<()> = RwLock::new(());

/// Writes a temporary file beside `path`, and then renames it to `path`.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Renaming over a device or a pipe would remove it.
    if path.exists() && !path.is_file() {
        return std::fs::write(path, bytes);
    }
    // A link is followed, so that its target is replaced and the link is kept.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);

    let _in_progress = WRITES_IN_PROGRESS.read().unwrap_or_else(PoisonError::into_inner);
    let mut temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    temporary.as_file_mut().write_all(bytes)?;
    // A network file system may report a full disk only when the file is synced.
    temporary.as_file().sync_data()?;
    temporary.persist(&path)?;
    Ok(())
}

/// Makes the signals that end the process wait for the files that are being written.
#[cfg(unix)]
pub fn finish_before_signals() -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
    use std::sync::{Arc, atomic::AtomicBool};

    // With SIGXFSZ caught, a write past the file size limit fails like any other, and its temporary file is removed.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;

    // A signal that is ignored, as under nohup, must stay ignored.
    let fatal_signals = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = signal_hook::iterator::Signals::new(fatal_signals)?;
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            let _no_writes = WRITES_IN_PROGRESS.write();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// Whether the process ignores this signal.
#[cfg(unix)]
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: All zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: With no new action, the call only writes the current one to `action`.
    let status = unsafe { libc::sigaction(signal, std::ptr::null(), &mut action) };
    status == 0 && action.sa_sigaction == libc::SIG_IGN
}
