//! Writes a file whole or not at all, and leaves no draft behind on a full disk or at Ctrl-C.
#![allow(missing_docs)]

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{PoisonError, RwLock};

static WRITING: RwLock<()> = RwLock::new(());

pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Renaming over a device or a pipe would remove it.
    if path.exists() && !path.is_file() {
        return std::fs::write(path, bytes);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let _writing = WRITING.read().unwrap_or_else(PoisonError::into_inner);
    let mut draft =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |draft| File::create_new(draft))?;
    // A network file system may tell only on syncing that it is full.
    draft.as_file_mut().write_all(bytes).and_then(|()| draft.as_file().sync_data())?;
    Ok(draft.persist(&path).map(drop)?)
}

/// Makes the signals that end the process wait for the files that are being written.
#[cfg(unix)]
pub fn finish_before_signals() -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
    use std::sync::{Arc, atomic::AtomicBool};
    // A file past the limit on size then fails like any other, and its draft is removed.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
    let endings = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = signal_hook::iterator::Signals::new(endings)?;
    let end = move || {
        for signal in signals.forever() {
            let _alone = WRITING.write();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(end).map(drop)
}

/// One that is ignored, as under nohup, must stay so.
#[cfg(unix)]
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: Zeros are a valid `sigaction`, and with no new action the call only writes the present one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
