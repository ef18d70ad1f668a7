//! The Job page: how the ranks differ, and a way into each.

use super::controls::facts;
use super::file_group::Survey;
use super::host::{error_message, host};
use super::loading::{busy_sign, problem, warnings};
use super::open_recordings::OpenRecordings;
use super::ranks_table::{rank_button, ranks_table};
use super::recording::RecordingHandle;
use super::stale_files::stale_notice;
use super::surveys::Surveys;
use super::worker_task::WorkerTask;
use crate::questions::decode;
use highwater_core::view::job::JobSummary;
use js_sys::{Array, Uint8Array};
use leptos::prelude::*;

const NO_JOB: &str = "A job needs recordings of two or more ranks. PyTorch's profiler and highwater record note the \
                      rank. For other files, put it in the name, as in rank3.pickle.";

/// The recordings that could be read, and what a worker needs of each.
struct JobInput {
    members: Vec<RecordingHandle>,
    parts: Array,
}

impl JobInput {
    fn of(recordings: OpenRecordings) -> Self {
        let mut input = Self { members: Vec::new(), parts: Array::new() };
        for recording in recordings.listed.get() {
            if let Survey::Done(surveyed) = recording.group.survey.get()
                && let Some(own) = surveyed.get(recording.place.index_in_group)
            {
                input.members.push(recording);
                input.parts.push(&Uint8Array::from(&own.job_part[..]));
            }
        }
        input
    }
}

struct JobAnswer {
    /// The summary's links are positions in this list.
    members: Vec<RecordingHandle>,
    summary: Option<JobSummary>,
}

pub(super) fn job(recordings: OpenRecordings) -> impl IntoView {
    let groups = Memo::new(move |_| recordings.groups());
    let surveys = Surveys::of(recordings.navigator, groups);
    let task = WorkerTask::<JobAnswer>::new();
    Effect::new(move || {
        if !surveys.are_finished.get() {
            task.cancel();
            return;
        }
        let JobInput { members, parts } = JobInput::of(recordings);
        task.start(async move |engine| {
            let reply = engine.call("job_summary", &Array::of1(&parts)).await.map_err(error_message)?;
            Ok(JobAnswer { members, summary: decode(&Uint8Array::new(&reply).to_vec()) })
        });
    });

    let content = move || match task.result.get() {
        None if surveys.are_finished.get() => busy_sign("Comparing the ranks…").into_any(),
        None => surveys.progress().into_any(),
        Some(Err(message)) => problem(message).into_any(),
        Some(Ok(answer)) => match &answer.summary {
            Some(summary) => summary_view(recordings, &answer.members, summary).into_any(),
            None => view! { <div class="notice"><h2>"These are not the ranks of a job"</h2> <p>{NO_JOB}</p></div> }
                .into_any(),
        },
    };
    view! {
        {move || stale_notice(recordings, &groups.read())}
        <main class="page job">{move || surveys.failures()} {content}</main>
    }
}

fn summary_view(
    recordings: OpenRecordings,
    members: &[RecordingHandle],
    summary: &JobSummary,
) -> impl IntoView + use<> {
    let shortcuts = summary.shortcuts.iter().map(|link| rank_button(recordings, members, link)).collect_view();
    view! {
        <section aria-label="The job">
            <div class="head"><h2>{summary.title.clone()}</h2> {download_button(recordings)}</div>
            {facts(&summary.facts)}
            <p class="links">{shortcuts}</p>
            {warnings(&summary.warnings)}
        </section>
        {ranks_table(recordings, members, summary)}
    }
}

fn download_button(recordings: OpenRecordings) -> impl IntoView {
    let task = WorkerTask::<()>::new();
    let download = move |_| {
        let parts = untrack(|| JobInput::of(recordings)).parts;
        task.start(async move |engine| {
            let json = engine.call("job_report_text", &Array::of1(&parts)).await.map_err(error_message)?;
            host().download("highwater-report.json", &json);
            Ok(())
        });
    };
    view! {
        {move || task.result.get()?.err().map(problem)}
        <button on:click=download>"Download JSON"</button>
    }
}
