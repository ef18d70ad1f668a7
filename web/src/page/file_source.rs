//! Where one file comes from: the user's disk, or the site that serves the page.

use super::host::{Engine, LoadedFile, error_message, host};
use highwater_core::units::format_plural;
use js_sys::Array;
use wasm_bindgen::JsCast;
use web_sys::File;

#[derive(Clone)]
pub(super) enum FileSource {
    /// A file that the user has dropped or chosen.
    Local(File),
    /// A file on the site that serves the page.
    Served { address: String, name: String },
}

pub(super) struct FetchedFile {
    pub(super) file: File,
    /// What the server calls this state of the file.
    pub(super) version: Option<String>,
}

impl FileSource {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Local(file) => file.name(),
            Self::Served { name, .. } => name.clone(),
        }
    }

    /// What the URL calls the file. A dropped file has no folder, so its size helps to tell it from its namesakes.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Local(file) => format!("{} ({})", file.name(), format_plural(file.size() as u64, "byte")),
            Self::Served { name, .. } => name.clone(),
        }
    }

    pub(super) async fn fetch(&self, engine: &Engine) -> Result<FetchedFile, String> {
        match self {
            Self::Local(file) => Ok(FetchedFile { file: file.clone(), version: None }),
            Self::Served { address, name } => {
                let loaded = host().load(address, name, engine).await.map_err(error_message)?;
                let loaded: LoadedFile = loaded.unchecked_into();
                Ok(FetchedFile { file: loaded.file(), version: loaded.version() })
            }
        }
    }

    /// `version` is the one that [`Self::fetch`] gave.
    pub(super) async fn has_changed(&self, version: Option<&str>) -> bool {
        match (self, version) {
            (Self::Local(file), _) => host().has_local_file_changed(file).await.is_truthy(),
            (Self::Served { address, .. }, Some(version)) => {
                host().has_served_file_changed(address, version).await.is_truthy()
            }
            (Self::Served { .. }, None) => false,
        }
    }
}

/// The files that the command was given, in groups that may join.
pub(super) async fn served_groups() -> Result<Vec<Vec<FileSource>>, String> {
    let listed = host().served().await.map_err(error_message)?;
    let mut groups = Vec::new();
    // The server numbers its files through all the groups.
    let mut file_number = 0;
    for names in Array::from(&listed) {
        let mut sources = Vec::new();
        for name in Array::from(&names) {
            let name = name.as_string().unwrap_or_default();
            sources.push(FileSource::Served { address: format!("files/{file_number}"), name });
            file_number += 1;
        }
        groups.push(sources);
    }
    Ok(groups)
}

/// Sorts the files into groups that may join, such as a profile and its graph.
pub(super) async fn group_files(files: Vec<File>) -> Vec<Vec<FileSource>> {
    let each_alone = || (0..files.len()).map(|position| vec![position]).collect();
    let groups = if files.len() > 1 { ask_worker_for_groups(&files).await } else { None };
    let sources =
        |positions: Vec<usize>| positions.iter().map(|index| FileSource::Local(files[*index].clone())).collect();
    groups.unwrap_or_else(each_alone).into_iter().map(sources).collect()
}

/// Returns the positions of each group's files. Only a worker can look into a file without waiting.
async fn ask_worker_for_groups(files: &[File]) -> Option<Vec<Vec<usize>>> {
    let engine = host().engine();
    let reply = engine.call("group_files", &Array::of1(&Array::from_iter(files))).await;
    engine.close();
    serde_wasm_bindgen::from_value(reply.ok()?).ok()
}
