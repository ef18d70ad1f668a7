use crate::support::{assert_says, fixture, recording, report};
use crate::traces::{span, trace};
use highwater_core::diff::{Diff, Tally};
use highwater_core::export::tables::{FlatTables, FlatValue};
use highwater_core::facade::OpenRecording;
use highwater_core::import;
use highwater_core::report::{FindingKind, MissingKind, Options, Report, TimedOn};
use highwater_core::view::{Breakdown, Grouping, Medium, Overview, OverviewOptions};
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

pub(crate) const MS: u64 = 1_000_000;

pub(crate) fn host_span(category: &str, name: &str, start_ms: u64, duration_ms: u64) -> Value {
    span(category, name, [1, start_ms * 1000, duration_ms * 1000], json!({}))
}

pub(crate) fn step(start_ms: u64, duration_ms: u64) -> Value {
    host_span("user_annotation", &format!("ProfilerStep#{start_ms}"), start_ms, duration_ms)
}

/// A kernel whose launch is not in the trace.
fn kernel(name: &str, device: u64, start_ms: u64, duration_ms: u64) -> Value {
    span(
        "kernel",
        name,
        [70 + device, start_ms * 1000, duration_ms * 1000],
        json!({"device": device, "correlation": 999}),
    )
}

/// A kernel on the first GPU, and its launch.
pub(crate) fn launched(name: &str, launch_ms: u64, start_ms: u64, duration_ms: u64) -> [Value; 2] {
    let args = json!({"device": 0, "correlation": launch_ms + 1});
    [
        span("cuda_runtime", "cudaLaunchKernel", [1, launch_ms * 1000, 5], args.clone()),
        span("kernel", name, [70, start_ms * 1000, duration_ms * 1000], args),
    ]
}

pub(crate) fn overview(events: &[Value]) -> Overview {
    let medium = Medium::Terminal { grouping: Grouping::Line, rows: None };
    OpenRecording::new(recording(trace(events))).overview(&OverviewOptions { device: None, medium })
}

fn rows(table: &Breakdown) -> Vec<(&str, u64, Option<f64>)> {
    table.parts.iter().map(|part| (part.name.as_str(), part.amount / MS, part.share)).collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn the_critical_path_takes_the_slower_branch() {
    let node = |id, name, cost, inputs: &[u32]| {
        let inputs: String = inputs.iter().map(|id| format!("input_info {{ preceding_node: {id} }}")).collect();
        format!(r#"node {{ name: "{name}" id: {id} {inputs} output_info {{ size: 4 }} compute_cost: {cost} }}"#)
    };
    let graph = [
        node(1, "in", 1, &[]),
        node(2, "fast", 3, &[1]),
        node(3, "slow", 10, &[1]),
        node(4, "out", 2, &[2, 3]),
        node(5, "aside", 4, &[]),
    ];
    let time = report(graph.join("\n")).time;
    let path = time.critical_path.unwrap();
    assert_eq!((path.length_ns, path.all_nodes_ns), (13_000, 20_000));
    assert!(path.nodes.iter().map(|node| &node.name).eq(["in", "slow", "out"]));
    let slack: Vec<_> = time.top_nodes.iter().map(|node| (node.name.as_str(), node.slack_ns.unwrap())).collect();
    assert_eq!(slack, [("slow", 0), ("aside", 9_000), ("fast", 7_000), ("out", 0), ("in", 0)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_graph_with_loops_has_a_path_through_their_bodies() {
    let mut options = Options::default();
    options.rows = usize::MAX;
    let time = Report::with(&recording(fixture!("tensorflow/while_cond.runmeta.pb.gz")), &options).time;
    let path = time.critical_path.unwrap();
    assert_eq!(path.nodes.iter().map(|node| node.total_ns).sum::<u64>(), path.length_ns);
    let is_on_path = |name: &str| path.nodes.iter().any(|node| node.name == name);
    let on_path: Vec<_> = time.top_nodes.iter().filter(|node| is_on_path(&node.name)).collect();
    assert!(on_path.iter().any(|node| node.count > Some(1)));
    assert!(on_path.iter().all(|node| node.slack_ns == Some(0)));
}

#[wasm_bindgen_test(unsupported = test)]
fn the_gpus_time_is_busy_or_idle_and_communication_may_hide_behind_kernels() {
    let kernel = |name, times| span("kernel", name, times, json!({"correlation": 1}));
    let report = report(trace(&[
        span("user_annotation", "ProfilerStep#1", [1, 0, 30_000], json!({})),
        span("user_annotation", "next batch", [1, 6_500, 14_000], json!({})),
        span("cpu_op", "aten::stack", [1, 7_000, 9_000], json!({})),
        span("cpu_op", "aten::cat", [1, 7_100, 100], json!({})),
        kernel("gemm", [7, 1_000, 3_000]),
        kernel("ncclDevKernel_AllReduce", [8, 3_000, 4_000]),
        span("gpu_memcpy", "Memcpy HtoD", [9, 5_000, 1_000], json!({})),
        kernel("relu", [7, 20_000, 1_000]),
    ]));
    let gpu = report.time.gpu.unwrap();
    let figures = [gpu.busy_ns, gpu.idle_ns, gpu.communication_ns, gpu.exposed_communication_ns];
    assert_eq!(figures, [7_000_000, 13_000_000, 4_000_000, 3_000_000]);
    assert_eq!(gpu.copy_ns, MS);
    let [gap] = &gpu.gaps[..] else { panic!() };
    assert_eq!((gap.start_ns, gap.host.as_deref(), &*gap.next_kernel), (7_000_000, Some("aten::stack"), "relu"));
    let kinds: Vec<_> = report.findings.iter().map(|finding| finding.kind).collect();
    assert_eq!(kinds, [FindingKind::IdleGpu, FindingKind::ExposedCommunication]);
    assert_says(&report.findings[0].message, "65% of the time");
    assert!(report.missing.iter().map(|missing| &missing.code).eq(["memory", "shapes", "critical-path"]));
    assert!(report.missing[0].is(MissingKind::Memory) && !report.missing[1].is(MissingKind::Memory));
}

#[wasm_bindgen_test(unsupported = test)]
fn each_gpu_has_its_own_times_and_findings() {
    let events = [kernel("gemm", 0, 0, 100), kernel("gemm", 1, 0, 20), kernel("ncclKernel_AllReduce", 1, 60, 30)];
    let report = report(trace(&events));
    let figures: Vec<_> = report
        .time
        .devices
        .iter()
        .map(|device| [device.busy_ns, device.idle_ns, device.exposed_communication_ns].map(|ns| ns / MS))
        .collect();
    assert_eq!(figures, [[100, 0, 0], [50, 40, 30]]);
    assert_eq!(report.time.gpu.unwrap().device.as_deref(), Some("cuda:0"));
    let findings: Vec<_> = report.findings.iter().map(|finding| (finding.kind, finding.device.as_deref())).collect();
    assert_eq!(findings, [(FindingKind::IdleGpu, Some("cuda:1")), (FindingKind::ExposedCommunication, Some("cuda:1"))]);
    assert_says(&report.findings[0].message, "cuda:1 is idle for 44% of the time");

    let tables = overview(&events).tables;
    assert_eq!(rows(&tables[1]), [("gemm", 120, Some(0.8)), ("ncclKernel_AllReduce", 30, Some(0.2))]);
    assert_says(&tables[2].title, "cuda:1's longest idle gaps");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_problem_that_many_gpus_share_is_stated_once() {
    let events: Vec<_> = (0..4).flat_map(|gpu| [kernel("a", gpu, 0, 1), kernel("b", gpu, 10 + gpu, 1)]).collect();
    assert_eq!(report(trace(&events)).findings.len(), 4);
    let [idle] = &overview(&events).findings[..] else { panic!() };
    assert_says(&idle.text, "cuda:3 is idle");
    assert_says(&idle.text, "the same problem: cuda:2, cuda:1, cuda:0.");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_tpu_is_not_called_a_gpu_and_its_loops_hide_no_collective() {
    let instruction = |name, start_us: u64, duration_us: u64| json!({"ph": "X", "name": name, "pid": 3, "tid": 1, "ts": start_us, "dur": duration_us});
    let overview = overview(&[
        json!({"ph": "M", "name": "process_name", "pid": 3, "args": {"name": "/device:TPU:0"}}),
        json!({"ph": "M", "name": "thread_name", "pid": 3, "tid": 1, "args": {"name": "XLA Ops"}}),
        instruction("while.1", 0, 4_000),
        instruction("all-reduce.2", 1_000, 2_000),
        instruction("fusion.3", 9_000, 1_000),
    ]);
    assert_eq!(overview.findings[0].title, "Idle TPU");
    assert_says(&overview.findings[1].text, "The TPU spends 20% of the time");
    let shown = format!("{:?}", (overview.findings, overview.facts, overview.tables));
    assert!(!shown.contains("GPU"), "{shown}");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_step_lasts_until_the_gpu_has_finished_it() {
    // The host enqueues each step in 2 ms, and waits for all of them in the last.
    let mut events =
        vec![step(0, 2), step(2, 2), step(4, 26), host_span("cuda_runtime", "cudaDeviceSynchronize", 5, 25)];
    events.extend((0..3).flat_map(|number| launched("gemm", 2 * number, 10 * number, 10)));
    let recording = recording(trace(&events));
    let steps = Report::of(&recording).time.steps.unwrap();
    assert_eq!([steps.fastest_ns, steps.host_median_ns], [10 * MS, 2 * MS]);
    assert!(steps.slowest_ns < 11 * MS, "{steps:?}");
    assert_says(&overview(&events).facts[0].text, "runs ahead of the GPU, and enqueues a step in 2.00 ms");

    let tally = Tally::of(&recording, None);
    assert_eq!(Diff::of(&tally, &tally).old.step_ns, Some(10 * MS));
    let tables = FlatTables::of(&recording);
    let first_step = tables.all().into_iter().find(|table| table.name == "steps").unwrap().rows.next().unwrap();
    let duration = first_step.iter().find(|cell| cell.column == "duration_ns").unwrap();
    assert!(matches!(duration.value, FlatValue::Integer(Some(ns)) if ns == 10 * MS));
}

#[wasm_bindgen_test(unsupported = test)]
fn kernels_without_launches_go_to_the_steps_only_if_they_repeat_with_them() {
    let median_ms = |kernel_count: u64| {
        let mut events = vec![step(0, 2), step(2, 2), step(4, 2)];
        events.extend((0..kernel_count).map(|number| kernel("fusion", 0, 5 * number, 5)));
        report(trace(&events)).time.steps.unwrap().median_ns / MS
    };
    assert_eq!([median_ms(6), median_ms(7)], [10, 2]);
}

#[wasm_bindgen_test(unsupported = test)]
fn work_from_before_the_recording_is_shown_apart() {
    let mut events = vec![kernel("old", 0, 0, 20), kernel("gemm", 0, 20, 10), step(1, 3)];
    events.extend(launched("gemm", 2, 30, 10));
    let time = report(trace(&events)).time;
    let gpu = time.gpu.unwrap();
    assert_eq!([gpu.busy_ns, gpu.left_over_ns, time.steps.unwrap().median_ns], [40 * MS, 30 * MS, 10 * MS]);
    let overview = overview(&events);
    assert_says(&overview.facts[1].text, "30.0 ms is left over");
    assert_eq!(rows(&overview.tables[1]), [("gemm", 10, Some(1.0))]);

    // Where later launches are missing too, a kernel that starts after the first launch may be the recording's own.
    events.push(kernel("triton", 0, 40, 1));
    assert_eq!(report(trace(&events)).time.gpu.unwrap().left_over_ns, 20 * MS);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_critical_path_of_a_compiled_program_is_for_one_step() {
    let time = report(fixture!("xla/mlp.xplane.pb.gz")).time;
    let path = time.critical_path.unwrap();
    assert!(path.length_ns < time.steps.unwrap().slowest_ns);
    let slowest = &time.top_nodes[0];
    let on_path = path.nodes.iter().find(|node| node.name == slowest.name).unwrap();
    assert_eq!((on_path.total_ns, on_path.timed_on), (slowest.total_ns / 3, Some(TimedOn::Host)));
}

#[wasm_bindgen_test(unsupported = test)]
fn the_critical_path_of_an_execution_trace_is_the_median_steps_and_tells_host_from_kernels() {
    let mut events = Vec::new();
    let mut nodes = Vec::new();
    let tensor =
        |id: u64| json!({"values": [[id, id, 0, 1, 4, "cuda:0"]], "shapes": [[1]], "types": ["Tensor(float)"]});
    for (number, kernel_ms) in (0..).zip([9, 7, 5]) {
        let start_ms = 20 * number;
        events.push(step(start_ms, 20));
        events.extend(launched("gemm", start_ms + 4, start_ms + 5, kernel_ms));
        for (id, name, offset_ms) in [(2 * number + 2, "aten::view", 1), (2 * number + 3, "aten::mm", 3)] {
            events.push(span(
                "cpu_op",
                name,
                [1, (start_ms + offset_ms) * 1000, 2000],
                json!({"Record function id": id}),
            ));
            let attrs = json!([{"name": "rf_id", "value": id}, {"name": "op_schema", "value": name}]);
            nodes.push(json!({"id": id, "name": name, "ctrl_deps": 1, "inputs": tensor(id - 1), "outputs": tensor(id), "attrs": attrs}));
        }
    }
    let execution_trace = format!(r#"{{"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": {}}}"#, json!(nodes));
    let [joined] = import::join(vec![recording(trace(&events)), recording(execution_trace)]).try_into().unwrap();
    let path = Report::of(&joined).time.critical_path.unwrap();
    let times: Vec<_> = path.nodes.iter().map(|node| (node.total_ns / MS, node.timed_on)).collect();
    assert_eq!(times, [(2, Some(TimedOn::Host)), (7, Some(TimedOn::Device))]);
    assert_eq!([path.length_ns, path.all_nodes_ns], [9 * MS; 2]);
}

#[wasm_bindgen_test(unsupported = test)]
fn collectives_of_many_libraries_are_known_and_local_kernels_are_not() {
    let communicates = |name| report(trace(&[kernel(name, 0, 0, 1)])).time.gpu.unwrap().communication_ns > 0;
    for name in [
        "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>) [clone .kd]",
        "rcclGenericKernel<1, false>",
        "mscclKernel_Sum_half_Simple_false(ncclDevComm*, mscclAlgo*, mscclWork*)",
        "void deep_ep::internode_ll::dispatch<true, 7168>(void*)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        "nvshmemi_proxy_rma_entrypoint",
        "_ZN4vllm26cross_device_reduce_2stageI6__halfLi8EEEvPNS_8RankDataE",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)",
        "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<8>()",
        "collective-permute-done.4",
        "%psum.1 = (f32[8]{0:T(256)}, f32[8]{0:T(256)}) all-reduce(%fusion.2, %fusion.3)",
    ] {
        assert!(communicates(name), "{name}");
    }
    for name in [
        "void at::native::reduce_kernel<512, 1>(at::native::ReduceOp<float>)",
        "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)",
        "void cutlass::device_kernel<cutlass::gemm::collective::CollectiveMma<AllReduce>>()",
        "void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)",
        "triton_poi_fused_all_gather_into_tensor_mul_3",
        "small_gather",
        "broadcast.7",
        "%fusion.3 = f32[8]{0:T(256)} fusion(%all-reduce.1)",
    ] {
        assert!(!communicates(name), "{name}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_gap_goes_to_the_programs_own_function_before_a_built_in_or_a_waiting_thread() {
    let time = report(trace(&[
        kernel("gemm", 0, 0, 1),
        kernel("gemm", 0, 50, 1),
        kernel("gemm", 0, 90, 1),
        host_span("cpu_op", "aten::mm", 89, 1),
        host_span("python_function", "train.py:3 main", 0, 51),
        host_span("python_function", "loader.py:12 next_batch", 2, 46),
        host_span("python_function", "time sleep", 3, 44),
        span("python_function", "threading.py:320 wait", [2, 5_000, 30_000], json!({})),
    ]))
    .time;
    let hosts: Vec<_> = time.gpu.unwrap().gaps.into_iter().map(|gap| gap.host).collect();
    assert_eq!(hosts, [Some("loader.py:12 next_batch".to_owned()), None]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_slow_runtime_call_is_among_the_costs() {
    let events = [
        host_span("cpu_op", "aten::empty", 0, 42),
        host_span("cuda_runtime", "cudaMalloc", 1, 39),
        host_span("cuda_runtime", "cudaFree", 50, 1),
        kernel("gemm", 0, 60, 5),
    ];
    let time = report(trace(&events)).time;
    assert_eq!([time.op_ns, time.runtime_call_ns], [Some(3 * MS), Some(40 * MS)]);
    assert_eq!(rows(&overview(&events).tables[2]), [("cudaMalloc", 39, Some(0.975))]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_gap_in_which_the_host_waits_for_the_gpu_comes_with_a_caveat() {
    let has_caveat = |call| {
        let events = [kernel("a", 0, 0, 1), host_span("cuda_runtime", call, 1, 48), kernel("b", 0, 50, 1)];
        report(trace(&events)).findings[0].message.contains("may hide work")
    };
    assert_eq!(["hipMemcpyWithStream", "cudaStreamSynchronize", "cudaMalloc"].map(has_caveat), [true, true, false]);
}
