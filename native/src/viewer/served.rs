//! A file that was named on the command line. It is held open, and only another recording can take its place.

use highwater_core::import;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

pub(crate) struct ServedFile {
    name: String,
    /// It is `None` for the copy of a pipe.
    path: Option<PathBuf>,
    /// A download that is under way keeps its own file when this one is replaced.
    current: Mutex<Arc<Mutex<File>>>,
}

pub(super) struct Contents {
    pub(super) length: u64,
    /// Changes when the file is rewritten.
    pub(super) version: String,
    /// It has a position of its own, so that requests can overlap.
    pub(super) reader: Box<dyn Read + Send>,
}

impl ServedFile {
    pub(crate) fn new(name: String, path: Option<PathBuf>, file: File) -> Self {
        Self { name, path, current: Mutex::new(Arc::new(Mutex::new(file))) }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Fails if something other than a recording has been put in the file's place.
    pub(super) fn contents(&self) -> io::Result<Contents> {
        let mut current = lock(&self.current);
        let replacement = self.replacement(&lock(&current))?;
        if let Some(replacement) = replacement {
            *current = Arc::new(Mutex::new(replacement));
        }
        let metadata = lock(&current).metadata()?;
        let length = metadata.len();
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(Contents {
            length,
            version: format!("{length}-{}", modified.unwrap_or_default().as_nanos()),
            reader: Box::new(PositionedReader { file: Arc::clone(&current), position: 0 }.take(length)),
        })
    }

    /// The file that now has this one's path, as after a program has renamed its new output over the old.
    fn replacement(&self, held: &File) -> io::Result<Option<File>> {
        // A file that was only deleted is still served, and opening a pipe would wait for a writer.
        let Some(path) = self.path.as_ref().filter(|path| path.is_file()) else { return Ok(None) };
        let file = File::open(path)?;
        if highwater_files::paths::is_same_file(held, &file)? {
            return Ok(None);
        }
        import::format_of(&self.name, &file).map_err(io::Error::other)?;
        Ok(Some(file))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct PositionedReader {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = lock(&self.file);
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
