//! Host syncs, the causes of idle time, data loading and collectives.

use crate::support::{assert_says, report};
use crate::time::{MS, host_span, launched, overview, step};
use crate::traces::{span, trace};
use highwater_core::report::{FindingKind, IdleCause, Report, Reports};
use highwater_core::view;
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

const LOADER: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";

/// Four steps, whose events are given by the start of each.
fn steps(step_ms: u64, events_at: impl Fn(u64) -> Vec<Value>) -> Vec<Value> {
    // Without an op, a trace is not known to be PyTorch's.
    let mut events = vec![host_span("cpu_op", "aten::empty", 0, 0)];
    for start_ms in (0..4).map(|number| number * step_ms) {
        events.push(step(start_ms, step_ms));
        events.extend(events_at(start_ms));
    }
    events
}

fn item(start_ms: u64, duration_ms: u64) -> [Value; 4] {
    let nested = |category, name, depth: u64| {
        span(category, name, [1, start_ms * 1000 + depth, duration_ms * 1000 - 2 * depth], json!({}))
    };
    [
        nested("python_function", "train.py(31): log", 0),
        nested("cpu_op", "aten::item", 1),
        nested("cpu_op", "aten::_local_scalar_dense", 2),
        nested("cuda_runtime", "hipStreamSynchronize", 3),
    ]
}

/// The findings that name a cause, with their costs in whole milliseconds.
fn causes(report: &Report) -> Vec<(FindingKind, u64)> {
    let findings = report.findings.iter().filter(|finding| finding.kind != FindingKind::IdleGpu);
    findings.map(|finding| (finding.kind, (finding.cost_ns.unwrap() + MS / 2) / MS)).collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_sync_costs_the_idle_time_after_it() {
    let events = steps(50, |at| [&launched("gemm", at + 20, at + 20, 30)[..], &item(at + 21, 29)].concat());
    let report = report(trace(&events));
    let [sync] = &report.time.syncs[..] else { panic!() };
    assert_eq!((&*sync.op, sync.site.as_deref(), sync.count), ("aten::item", Some("train.py:31"), 4));
    assert_eq!(sync.idle_ns, 60 * MS);
    assert_eq!(causes(&report), [(FindingKind::HostSync, 20)]);
    assert_eq!(report.time.gpu.unwrap().gaps[0].cause, Some(IdleCause::Sync));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_sync_costs_no_more_than_it_waits() {
    let events = steps(50, |at| [&launched("gemm", at + 46, at + 46, 4)[..], &item(at + 47, 3)].concat());
    let report = report(trace(&events));
    let idle = report.time.gpu.as_ref().unwrap().idle.unwrap();
    assert_eq!((idle.sync_ns, idle.other_ns), (3 * 2_994_000, 3 * (46 * MS - 2_994_000)));
    assert_eq!(causes(&report), []);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_busy_gpu_has_no_findings_however_long_the_host_waits() {
    let mut events = steps(50, |at| {
        let waits = [host_span("user_annotation", LOADER, at + 2, 20)];
        [&launched("gemm", at, at + 45, 49)[..], &waits, &item(at + 23, 21)].concat()
    });
    events.extend(launched("gemm", 1, 1, 44));
    events.push(host_span("cuda_runtime", "cudaDeviceSynchronize", 200, 44));
    let report = report(trace(&events));
    assert_eq!(report.findings, []);
    assert!(report.time.syncs.iter().map(|sync| (sync.count, sync.idle_ns)).eq([(4, 0), (1, 0)]));
    assert!(overview(&events).tables.iter().any(|table| table.title.contains("longest idle gaps")));
}

#[wasm_bindgen_test(unsupported = test)]
fn an_asynchronous_copy_is_a_sync_only_if_its_memory_is_pageable() {
    let syncs = |copy: &str| {
        let events = [
            span("cuda_runtime", "cudaMemcpyAsync", [1, 0, 90], json!({"correlation": 1})),
            span("gpu_memcpy", copy, [7, 10, 70], json!({"correlation": 1})),
        ];
        report(trace(&events)).time.syncs.len()
    };
    assert_eq!([syncs("Memcpy DtoH (Device -> Pageable)"), syncs("Memcpy DtoH (Device -> Pinned)")], [1, 0]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_slow_loader_is_found_with_and_without_a_gpu() {
    let loading = |at| vec![host_span("user_annotation", LOADER, at, 30)];
    let on_cpu = report(trace(&steps(50, loading)));
    assert_eq!(causes(&on_cpu), [(FindingKind::DataLoading, 30)]);
    assert_says(on_cpu.findings[0].remedy.as_ref().unwrap(), "num_workers");

    let on_gpu = report(trace(&steps(50, |at| [&loading(at)[..], &launched("gemm", at + 30, at + 30, 20)].concat())));
    assert_eq!(causes(&on_gpu), [(FindingKind::DataLoading, 30)]);
    assert_eq!(on_gpu.time.gpu.unwrap().idle.unwrap().data_loading_ns, 90 * MS);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_slow_first_batch_is_no_slow_loader() {
    let events = steps(50, |at| vec![host_span("user_annotation", LOADER, at, if at == 0 { 45 } else { 1 })]);
    assert_eq!(report(trace(&events)).findings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn short_gaps_are_launch_bound_only_if_the_launches_come_late() {
    let causes_with_launches_every = |launch_us: u64| {
        let mut events = Vec::new();
        for number in 0..51 {
            let args = json!({"correlation": number + 1});
            events.push(span("cuda_runtime", "cudaLaunchKernel", [1, number * launch_us, 1], args.clone()));
            events.push(span("kernel", "add", [7, 10 + number * 100, 20], args));
        }
        causes(&report(trace(&events)))
    };
    assert_eq!(causes_with_launches_every(100), [(FindingKind::LaunchBound, 4)]);
    assert_eq!(causes_with_launches_every(2), []);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_median_of_two_steps_lies_between_them() {
    let events = [step(0, 10), step(10, 20), host_span("cpu_op", "aten::mm", 1, 1)];
    assert_eq!(report(trace(&events)).time.steps.unwrap().median_ns, 15 * MS);
}

#[wasm_bindgen_test(unsupported = test)]
fn each_collective_waits_for_the_rank_whose_run_is_shortest() {
    let rank = |number: u32, runs_ms: &[u64]| {
        let mut events = vec![step(0, 100)];
        for (position, run_ms) in (0..).zip(runs_ms) {
            events.extend(launched("ncclKernel_AllReduce", position * 20, position * 20, *run_ms));
        }
        report(json!({"distributedInfo": {"rank": number, "world_size": 128}, "traceEvents": events}).to_string())
    };
    let job = Reports::from_iter([rank(0, &[10, 3]), rank(1, &[2, 7])]).job.unwrap();
    assert_eq!(view::job::title(&job), "A job of 128 ranks, of which 2 are here");
    let wait = job.collective_wait.unwrap();
    assert_eq!((wait.count, wait.total_ns, wait.waiting_ns), (2, 11 * MS, 6 * MS));
    assert!(job.ranks.iter().map(|rank| rank.waiting_ns).eq([Some(8 * MS), Some(4 * MS)]));
    assert_eq!(Reports::from_iter([rank(0, &[10, 3]), rank(1, &[2])]).job.unwrap().collective_wait, None);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_bus_bandwidth_counts_what_each_rank_must_send() {
    let collective = |name: &str, input_count: u64, start_us: u64, duration_us: u64| {
        let args = json!({
            "correlation": 1, "Collective name": name, "dtype": "Float", "Group size": 4,
            "In msg nelems": input_count, "Out msg nelems": 1_000_000,
        });
        span("kernel", "ncclDevKernel_Generic", [7, start_us, duration_us], args)
    };
    let events = [collective("allreduce", 1_000_000, 0, 2000), collective("_allgather_base", 250_000, 2000, 1000)];
    let collectives = report(trace(&events)).time.communication.unwrap().collectives;
    let rates: Vec<_> =
        collectives.iter().map(|one| (&*one.name, one.bytes_per_second, one.bus_bytes_per_second)).collect();
    let gigabytes = |count: u64| Some(count * 1_000_000_000);
    assert_eq!(rates, [("all-reduce", gigabytes(2), gigabytes(3)), ("all-gather", gigabytes(4), gigabytes(3))]);
}
