//! The questions of `highwater report`.

use super::{Gate, OpenRecording, Refusal};
use crate::Recording;
use crate::analysis::survival::survived_count;
use crate::report::{At, Memory, Options, Report, Reports};
use crate::units::{format_count, format_ns};
use crate::view::{Overview, OverviewOptions};
use serde::Serialize;

const MAX_LISTED_PHASES: usize = 20;

/// What `highwater report --json` prints.
#[derive(Debug, Serialize)]
pub struct ReportAnswer {
    #[serde(flatten)]
    pub reports: Reports,
    /// The verdict on `--max-peak`, if that was given.
    pub gate: Option<Gate>,
}

impl ReportAnswer {
    pub fn new(reports: impl IntoIterator<Item = Report>, gate: Option<Gate>) -> Self {
        Self { reports: reports.into_iter().collect(), gate }
    }
}

impl OpenRecording {
    pub fn overview(&self, options: &OverviewOptions) -> Overview {
        Overview::of(self.recording(), self.report(), options)
    }

    /// The figure that [`Self::check_peak`] compares with its limit.
    pub fn peak_bytes(&self) -> Option<u64> {
        Gate::tested_peak_bytes(self.report())
    }

    /// Checks every device's peak against a limit. A limit that cannot be checked is refused, so that it never passes.
    pub fn check_peak(&self, limit_bytes: u64) -> Result<Gate, Refusal> {
        if self.recording().is_list_of_live_arrays() {
            return Err(
                self.refuse("this file shows one moment and no peak, so --max-peak cannot be checked".to_owned())
            );
        }
        Gate::on_peak(self.report(), limit_bytes).ok_or_else(|| {
            let reasons = self.why_no_memory();
            self.refuse(format!("this file records no allocations, so --max-peak cannot be checked{reasons}"))
        })
    }

    /// Refuses if the report's options name a moment that this device does not have.
    pub fn check_moment(&self, device: Option<usize>) -> Result<(), Refusal> {
        self.check_moment_in(self.report(), &self.report_options, device)
    }

    fn check_moment_in(&self, report: &Report, options: &Options, device: Option<usize>) -> Result<(), Refusal> {
        if options.at.is_none() && options.phase.is_none() {
            return Ok(());
        }
        let Some(device) = device else {
            return Err(self.refuse("this file records no allocations, so --at has nothing to show"));
        };
        let memory = &report.memory[device];
        if memory.at.is_some() {
            return Ok(());
        }
        Err(self.refuse(match options.at {
            Some(moment) => why_no_such_moment(moment, memory),
            None => why_no_such_phase(options.phase.as_deref().unwrap_or_default(), memory, report),
        }))
    }

    /// The report for an answer that shows every device. It is refused if none has the moment that the options name.
    pub fn report_with(&self, options: &Options) -> Result<Report, Refusal> {
        let report = if *options == self.report_options {
            self.report().clone()
        } else {
            Report::from_analysis(self.analysis(), options)
        };
        if !report.memory.iter().any(|memory| memory.at.is_some()) {
            self.check_moment_in(&report, options, report.main_device())?;
        }
        Ok(report)
    }
}

fn why_no_such_phase(name: &str, memory: &Memory, report: &Report) -> String {
    if let Some(device) = report.device_with_phase(name) {
        return format!(
            "{} does not show the phase \"{name}\", but {} does",
            memory.device, report.memory[device].device
        );
    }
    let moments = "peak, end, oom, backward, a number of events, or a time such as 250ms";
    let lists = report.memory.iter().map(|memory| &memory.phases[..]);
    let phases = lists.max_by_key(|phases| phases.len()).unwrap_or_default();
    if phases.is_empty() {
        return format!("\"{name}\" is not a moment, and this recording has no phases; write {moments}");
    }
    let names: Vec<&str> = phases.iter().take(MAX_LISTED_PHASES).map(|phase| phase.name.as_str()).collect();
    let more = if phases.len() > names.len() { " and more, which --json lists" } else { "" };
    format!("there is no phase named \"{name}\"; the phases are {}{more}. --at also takes {moments}", names.join(", "))
}

fn why_no_such_moment(moment: At, memory: &Memory) -> String {
    match moment {
        At::Oom => "no request in it failed, so --at oom has nothing to show".to_owned(),
        At::BackwardEnd => "no backward pass was found in it, so --at backward has nothing to show".to_owned(),
        At::TimeNs(_) => match memory.end.time_ns {
            Some(end_ns) => format!("--at is past the end of the recording, which is at {}", format_ns(end_ns)),
            None => "this recording has no timestamps, so give --at a number of events".to_owned(),
        },
        At::Peak | At::End | At::Events(_) => {
            format!("--at is past the end of the recording, which is at event {}", format_count(memory.end.events))
        }
    }
}

/// Whether a device ran out of memory, and the program did not catch that and go on.
pub fn has_fatal_failure(recording: &Recording) -> bool {
    recording.memory.iter().any(|memory| survived_count(recording, memory) < memory.ooms.len())
}
