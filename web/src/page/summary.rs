//! The first view: the peak, what holds it, where the time goes, and what is wrong.

use super::document::Document;
use super::select;
use super::timeline::MemoryTimeline;
use highwater_core::Warning;
use highwater_core::report::{Memory, Oom, Report};
use highwater_core::units::{format_bytes, format_count, format_plural};
use highwater_core::view::tables::{self, Peak, Row, Table};
use leptos::prelude::*;
use std::sync::Arc;

const ROWS: usize = 10;
const OOMS: usize = 3;

#[component]
pub(super) fn Summary(document: Document, report: Arc<Report>) -> impl IntoView {
    let device = RwSignal::new(report.main_device().unwrap_or(0));
    let name = |memory: &Memory| format!("{}: {}", memory.device, format_bytes(memory.peak.in_use().unwrap_or(0)));
    let devices = (report.memory.len() > 1).then(|| select("Device", report.memory.iter().map(name).collect(), device));
    let times = tables::times(&report).into_iter().map(table).collect_view();
    let costs = tables::overview(&report).map(|costs| view! { <section>{costs}</section> }).collect_view();
    let memory = move || {
        let memory = report.memory.get(device.get());
        let warnings =
            report.warnings.iter().filter(|warning| warning.applies_to(memory.map(|memory| &*memory.device)));
        (warnings.map(warning).collect_view(), memory.map(|memory| memory_section(document, memory, device.get())))
    };
    view! { <main class="summary">{devices} {costs} {memory} <div class="tables">{times}</div></main> }
}

fn memory_section(document: Document, memory: &Memory, device: usize) -> impl IntoView + use<> {
    let later = memory.ooms.len().checked_sub(OOMS).filter(|later| *later > 0);
    view! {
        {memory.ooms.iter().take(OOMS).map(oom).collect_view()}
        {later.map(|later| view! { <p class="problem">{format_plural(later as u64, "more request")} " failed."</p> })}
        <section>
            <h2>"Peak on " {memory.device.clone()} <span class="quiet">" " {tables::moment(memory, memory.peak_at)}</span></h2>
            <div class="peaks">{tables::peaks(memory).into_iter().map(peak).collect_view()}</div>
            <MemoryTimeline document device />
        </section>
        <div class="tables">{table(tables::holders(&memory.live_at_peak, "at the peak", tables::Grouping::Line, ROWS))} {table(tables::largest_blocks(&memory.live_at_peak, "at the peak"))}</div>
    }
}

fn oom(oom: &Oom) -> impl IntoView + use<> {
    let site = oom.site.as_ref().map(|site| format!(" It came from {site}."));
    view! { <p class="problem"><strong>"Out of memory. "</strong> {oom.to_string()} {site}</p> }
}

fn warning(warning: &Warning) -> impl IntoView + use<> {
    view! { <p class="warning">{warning.to_string()}</p> }
}

fn peak(peak: Peak) -> impl IntoView {
    view! {
        <div class="peak" data-kind=peak.kind title=format!("{} bytes", format_count(peak.bytes))>
            <strong>{format_bytes(peak.bytes)}</strong>
            " "
            {peak.kind}
            <small>{peak.meaning} "; " {peak.basis.to_string()}</small>
        </div>
    }
}

fn table(table: Table) -> impl IntoView {
    let row = |row: Row| {
        let percent = row.share.map(|share| format!("{:.0}%", share * 100.0));
        view! {
            <tr>
                <td class="number">{row.amount}</td>
                <td class="share" style=("--share", percent.clone().unwrap_or_default())>{percent.clone()}</td>
                <td class="name" title=row.full_name>{row.name} <span class="quiet">" " {row.note}</span></td>
                <td class="number quiet">{row.count}</td>
            </tr>
        }
    };
    let rows = table.rows.into_iter().take(ROWS).map(row).collect_view();
    view! { <section><h2>{table.title}</h2> <table><tbody>{rows}</tbody></table></section> }
}
