//! How the URL names its recording. A position alone would mean another recording once the open files are different.
//!
//! The name is written as `POSITION:IDENTITY`. A user who edits the URL's `file` means another recording, so a name
//! that was written for a different position does not count.

use super::recording::RecordingHandle;
use super::url_state::UrlState;
use highwater_core::view::Tab;
use leptos::prelude::untrack;

/// The identity of the recording that the URL names.
pub(super) fn named_identity(state: &UrlState) -> Option<String> {
    let (position, identity) = state.recording_name.as_ref()?.split_once(':')?;
    let position: usize = position.parse().ok()?;
    if state.file.is_none_or(|file| file == position) { Some(identity.to_owned()) } else { None }
}

/// Returns `None` until the recording's files have been sorted into recordings.
pub(super) fn name_for(recording: RecordingHandle) -> Option<String> {
    Some(format!("{}:{}", recording.place.position, recording.identity()?))
}

/// Makes the state show another recording. The sizes that were given for a prediction are kept.
pub(super) fn show_in(state: &mut UrlState, recording: RecordingHandle, tab: Option<Tab>) {
    let sizes = state.sizes.take();
    state.switch_file(recording.place.position, tab);
    state.recording_name = untrack(|| name_for(recording));
    state.sizes = sizes;
}
