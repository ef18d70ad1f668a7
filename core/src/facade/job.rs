//! The questions about a job, for a front end that holds each rank in a worker of its own.

use super::{OpenRecording, ReportAnswer};
use crate::report::{Job, Rank, RankSeries, Report, Reports};
use crate::view::job::JobSummary;
use serde::{Deserialize, Serialize};

/// All that a job needs of one recording. Its serialized form is no stable format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobPart {
    report: Report,
    /// A report leaves these out when it is serialized.
    series: Vec<RankSeries>,
}

impl JobPart {
    fn rank(&self) -> Option<Rank> {
        let mut rank = Rank::of(&self.report)?;
        rank.series.clone_from(&self.series);
        Some(rank)
    }
}

impl OpenRecording {
    pub fn job_part(&self) -> JobPart {
        JobPart { report: self.report().clone(), series: RankSeries::of(self.report()) }
    }
}

/// What `highwater report --json` prints for these recordings together.
pub fn job_report(parts: Vec<JobPart>) -> ReportAnswer {
    let job = Job::of(parts.iter().filter_map(JobPart::rank));
    let recordings = parts.into_iter().map(|part| part.report).collect();
    ReportAnswer { reports: Reports { recordings, job }, gate: None }
}

/// Returns `None` unless the recordings are of two or more ranks.
pub fn job_summary(parts: Vec<JobPart>) -> Option<JobSummary> {
    let Reports { recordings, job } = job_report(parts).reports;
    Some(JobSummary::of(&job?, &recordings))
}
