//! A tuning cache on disk, which any number of processes may share.

use anyhow::{Context, Result};
use highwater_core::tune::{Cache, CacheError, Tuning};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub struct CacheFile {
    path: PathBuf,
}

impl CacheFile {
    /// The file need not exist yet.
    pub fn new(path: &Path) -> Self {
        // A link is followed, so that it is not replaced and all its names share one lock.
        Self { path: if path.is_symlink() { path.canonicalize().unwrap_or(path.to_owned()) } else { path.to_owned() } }
    }

    /// A write replaces the whole file at once, so a read needs no lock.
    pub fn read(&self) -> Result<Cache> {
        let read = || match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Cache::default()),
            Ok(found) if !found.is_file() => anyhow::bail!("it is not a file"),
            _ => Ok(Cache::from_json(&fs::read(&self.path)?)?),
        };
        read().with_context(|| self.path.display().to_string())
    }

    /// A damaged cache is renamed, and what is said of it comes with an empty one.
    pub(super) fn read_or_set_aside(&self) -> Result<(Cache, Option<String>)> {
        match self.read() {
            Err(error) if is_damage(&error) => self.locked(|| self.read_while_locked()),
            read => Ok((read?, None)),
        }
    }

    /// Gives what is to be said of a damaged cache.
    pub(super) fn add(&self, tuning: &Tuning) -> Result<Option<String>> {
        self.locked(|| {
            let (mut cache, complaint) = self.read_while_locked()?;
            tuning.candidates.iter().for_each(|candidate| cache.insert(&tuning.problem, candidate.clone()));
            self.write(&cache).map(|()| complaint)
        })
    }

    /// Gives the result.
    pub fn merge(&self, other: &Cache) -> Result<Cache> {
        // This leaves no lock beside a file that is something else.
        self.read()?;
        self.locked(|| {
            let mut cache = self.read()?;
            cache.merge(other);
            self.write(&cache).map(|()| cache)
        })
    }

    fn read_while_locked(&self) -> Result<(Cache, Option<String>)> {
        match self.read() {
            Err(error) if is_damage(&error) => {
                let mut names = (1..).map(|number| self.path.with_added_extension(format!("damaged-{number}")));
                let aside = names.find(|name| !name.exists()).unwrap_or_default();
                fs::rename(&self.path, &aside).with_context(|| format!("{error:#}, and cannot be set aside"))?;
                Ok((Cache::default(), Some(format!("{error:#}. It was set aside as {}.", aside.display()))))
            }
            read => Ok((read?, None)),
        }
    }

    /// The lock is on another file, since the cache itself is replaced.
    fn locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let lock = || {
            fs::create_dir_all(self.folder()?)?;
            let file = File::options().append(true).create(true).open(self.path.with_added_extension("lock"))?;
            file.lock().map(|()| file)
        };
        let _held = lock().with_context(|| self.unwritable())?;
        work()
    }

    fn write(&self, cache: &Cache) -> Result<()> {
        crate::whole_file::replace(&self.path, cache.to_json().as_bytes()).with_context(|| self.unwritable())
    }

    fn folder(&self) -> io::Result<PathBuf> {
        Ok(std::path::absolute(&self.path)?.with_file_name(""))
    }

    fn unwritable(&self) -> String {
        format!("{}: cannot be written", self.path.display())
    }
}

fn is_damage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(CacheError::Damaged(_)))
}
