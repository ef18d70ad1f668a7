//! XLA's programs and profiles from GPUs and TPUs.

use crate::support::{assert_says, fixture, report, warning_codes};
use highwater_core::report::{Finding, FindingKind, Report};
use highwater_proto::xla::buffer_assignment::heap_trace::Event as HeapEvent;
use highwater_proto::xla::buffer_assignment::{Allocation, HeapTrace, LogicalBuffer, allocation::Assigned};
use highwater_proto::xla::x_stat::Value::{self, BytesValue, Int64Value, StrValue};
use highwater_proto::xla::{
    EventMetadataEntry, HloProto, StatMetadataEntry, XEvent, XLine, XPlane, XSpace, XStat, event_metadata_entry,
    stat_metadata_entry,
};
use prost::Message;
use wasm_bindgen_test::wasm_bindgen_test;

const PS_PER_NS: i64 = 1_000;

/// Builds a plane in which each event and each stat has metadata of its own.
struct Plane(XPlane);

impl Plane {
    fn named(name: &str) -> Self {
        Self(XPlane { name: name.into(), ..XPlane::default() })
    }

    fn line(mut self, name: &str) -> Self {
        self.0.lines.push(XLine { name: name.into(), ..XLine::default() });
        self
    }

    /// `names` is the event's name, and after a bar the name that is displayed.
    fn event(mut self, names: &str, [start_ns, duration_ns]: [i64; 2], stats: &[(&str, Value)]) -> Self {
        let (name, display_name) = names.split_once('|').unwrap_or((names, ""));
        let stats = self.stats(stats);
        let key = self.0.event_metadata.len() as i64;
        let value = event_metadata_entry::Value { name: name.into(), display_name: display_name.into(), stats };
        self.0.event_metadata.push(EventMetadataEntry { key, value: Some(value) });
        let offset_ps = start_ns * PS_PER_NS;
        let event = XEvent { metadata_id: key, offset_ps, duration_ps: duration_ns * PS_PER_NS, stats: Vec::new() };
        self.0.lines.last_mut().unwrap().events.push(event);
        self
    }

    fn stats(&mut self, stats: &[(&str, Value)]) -> Vec<XStat> {
        let mut stored = Vec::new();
        for (name, value) in stats {
            let key = self.0.stat_metadata.len() as i64;
            let metadata = stat_metadata_entry::Value { name: (*name).into() };
            self.0.stat_metadata.push(StatMetadataEntry { key, value: Some(metadata) });
            stored.push(XStat { metadata_id: key, value: Some(value.clone()) });
        }
        stored
    }
}

fn profile(planes: impl IntoIterator<Item = Plane>) -> Report {
    report(XSpace { planes: planes.into_iter().map(|plane| plane.0).collect() }.encode_to_vec())
}

fn text(value: &str) -> Value {
    StrValue(value.into())
}

#[wasm_bindgen_test(unsupported = test)]
fn each_tpu_has_its_own_memory() {
    let stats = |chip, address, bytes, total| {
        [
            ("index_on_host", Int64Value(chip)),
            ("addr", Int64Value(address)),
            ("allocation_bytes", Int64Value(bytes)),
            ("bytes_allocated", Int64Value(total)),
            ("bytes_reserved", Int64Value(1000)),
            ("tf_op", text("(null)")),
            ("region_type", text("(null)")),
            ("shape", text("f32[5,15]{1,0:T(128)}")),
        ]
    };
    let mut free = stats(0, 64, 0, 200).to_vec();
    free.retain(|(name, _)| *name != "allocation_bytes");
    let host = Plane::named("/host:CPU")
        .line("main")
        .event("MemoryAllocation", [1, 0], &stats(0, 64, 300, 300))
        .event("MemoryAllocation", [2, 0], &stats(1, 64, 50, 50))
        .event("MemoryAllocation", [3, 0], &stats(0, 512, 200, 500))
        .event("MemoryDeallocation", [4, 0], &free)
        .event("MemoryAllocation", [5, 0], &stats(0, 64, 100, 300))
        .event("MemoryAllocation", [5, 0], &[]);
    let report = profile([host]);
    let peaks: Vec<_> = report.memory.iter().map(|memory| (&*memory.device, memory.peak.allocated_bytes)).collect();
    assert_eq!(peaks, [("TPU:0", Some(500)), ("TPU:1", Some(50))]);
    assert_eq!(report.memory[0].peak.reserved_bytes, Some(1500));
    assert_eq!(warning_codes(&report), ["unusable-memory-event"]);

    let largest = &report.memory[0].live_at_peak.largest[0];
    assert_eq!(largest.op, None);
    assert_eq!(largest.region, None);
    assert_eq!(largest.shape, Some(vec![Some(5), Some(15)]));
}

#[wasm_bindgen_test(unsupported = test)]
fn buffers_in_the_hosts_memory_are_not_the_devices() {
    let plain = fixture!("xla/mlp.hlo.pb.gz");
    let mut hlo = HloProto::decode(plain.as_slice()).unwrap();
    let assignment = hlo.buffer_assignment.as_mut().unwrap();
    let id = 1_000_000;
    let size = 1 << 30;
    let host = Allocation { size, color: 5, ..Allocation::default() };
    let assigned = vec![Assigned { logical_buffer_id: id, offset: 0 }];
    assignment.buffer_allocations.push(Allocation { is_entry_computation_parameter: true, ..host.clone() });
    assignment.buffer_allocations.push(Allocation { assigned, ..host });
    assignment.logical_buffers.push(LogicalBuffer { id, size, ..LogicalBuffer::default() });
    let events = vec![HeapEvent { buffer_id: id, ..HeapEvent::default() }];
    assignment.heap_simulator_traces.push(HeapTrace { events });

    let offloading = report(hlo.encode_to_vec());
    assert_eq!(offloading.memory[0].peak, report(&plain).memory[0].peak);
    assert_eq!(warning_codes(&offloading), ["host-buffers"]);
    assert_says(&offloading.warnings[0].message, "GiB in the host's memory");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_tpus_kernels_join_their_instructions() {
    let program = fixture!("xla/mlp.hlo.pb.gz");
    let id = ("program_id", Int64Value(7));
    for stats in [vec![id.clone()], Vec::new()] {
        let tpu = Plane::named("/device:TPU:0")
            .line("XLA Modules")
            .event("jit_step(7)", [0, 900], &[])
            .line("XLA Ops")
            .event("%ynn_fusion.5 = f32[8]{0} fusion(%x)|ynn_fusion.5", [0, 900], &stats);
        let metadata = Plane::named("/host:metadata").line("");
        let report = profile([
            tpu,
            metadata.event("jit_step", [0, 0], &[id.clone(), ("Hlo Proto", BytesValue(program.clone()))]),
        ]);
        assert_eq!(report.graph, crate::support::report(&program).graph);
        assert_eq!(report.time.top_kernels.len(), 1);
        assert_eq!(report.time.top_kernels[0].name, "ynn_fusion.5");
        assert_eq!(report.time.top_nodes[0].total_ns, 900);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_loop_on_a_tpu_keeps_only_its_own_time() {
    let tpu = Plane::named("/device:TPU:0")
        .line("XLA Ops")
        .event("%while.1 = (s32[]) while(%x)", [0, 1000], &[])
        .event("%fusion.2 = f32[] fusion(%y)|fusion.2", [50, 900], &[("tf_op", text("jit(f)/jvp(a/b)/dot:"))]);
    let time = profile([tpu]).time;
    let nodes: Vec<_> = time.top_nodes.iter().map(|node| (node.name.as_str(), node.total_ns)).collect();
    assert_eq!(nodes, [("jit(f)/jvp(a)/b/fusion.2", 900), ("while.1", 100)]);
    assert_eq!(time.gpu_busy_ns, Some(1000));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_profile_warns_of_the_time_that_it_cannot_place() {
    let gpu = Plane::named("/device:GPU:0")
        .line("Stream #1(Compute)")
        .event("gemm", [0, 100], &[("hlo_op", text("command_buffer_2"))])
        .event("fill", [0, 50], &[("level 0", text("dropout/random:RandomUniform"))])
        .event("softmax", [100, -5], &[])
        .event("scale", [200, 10], &[("tf_op", text("(null):(null)"))]);
    let custom = Plane::named("/device:CUSTOM:0").line("Engine 0").event("matmul", [0, 50], &[]);
    let report = profile([gpu, custom]);
    assert_eq!(warning_codes(&report), ["command-buffer", "impossible-duration", "unknown-work", "no-launch"]);
    assert_says(&report.warnings[0].message, "--xla_gpu_enable_command_buffer=");
    assert_eq!(report.time.gpu_busy_ns, Some(110));
    assert_eq!(report.time.top_nodes[1].name, "dropout/random");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_python_call_explains_a_gap() {
    let gpu = Plane::named("/device:GPU:0").line("Stream #1").event("gemm", [0, 10], &[]).event("gemm", [900, 10], &[]);
    let host = Plane::named("/host:CPU").line("python").event("$loader.py:12 next_batch", [10, 880], &[]);
    let time = profile([gpu, host]).time;
    assert_eq!(time.gpu.unwrap().gaps[0].host.as_deref(), Some("loader.py:12 next_batch"));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_profile_is_on_the_wall_clock() {
    let start_ns = 1_700_000_000_000_000_000;
    // Older releases count from 1970, and newer ones from the start of the profile.
    for line_start_ns in [0, start_ns] {
        let mut gpu = Plane::named("/device:GPU:0").line("Stream #1").event("gemm", [40, 10], &[]);
        gpu.0.lines[0].timestamp_ns = line_start_ns;
        let mut environment = Plane::named("Task Environment");
        environment.0.stats = environment.stats(&[("profile_start_time", Int64Value(start_ns))]);
        assert_eq!(profile([gpu, environment]).origin_unix_ns, Some(start_ns as u64 + 40));
    }
}

fn recompilation(host: Plane) -> Option<Finding> {
    profile([host]).findings.into_iter().find(|finding| finding.kind == FindingKind::Recompilation)
}

/// A thread with four steps of 100 ns.
fn four_steps() -> Plane {
    let host = Plane::named("/host:CPU").line("main");
    (0..4).fold(host, |host, step| host.event("step", [step * 100, 100], &[("step_num", Int64Value(step))]))
}

#[wasm_bindgen_test(unsupported = test)]
fn jax_recompiles_the_outermost_function_around_a_compilation() {
    let compiling_in = |steps: &[i64]| {
        let mut host = four_steps();
        for step in 0..4 {
            host = host.event("PjitFunction(train)", [step * 100, 80], &[]);
            if steps.contains(&step) {
                host = host.event("PjitFunction(matmul)", [step * 100 + 1, 5], &[]);
                host = host.event("backend_compile_and_load", [step * 100 + 10, 60], &[]);
            }
        }
        recompilation(host)
    };
    assert_eq!(compiling_in(&[0, 1]), None);
    let finding = compiling_in(&[0, 3]).unwrap();
    assert_says(&finding.message, "JAX recompiles train once");
    assert_eq!(finding.cost_ns, Some(80 / 4));
}

#[wasm_bindgen_test(unsupported = test)]
fn tensorflow_says_which_calls_trace_their_function() {
    let later_calls = |mode: &str| {
        let mut host = four_steps();
        for step in 0..4 {
            let mode = text(if step == 0 { "traced-nonXla" } else { mode });
            let stats = [("tf_function_call", mode), ("tracing_count", Int64Value(step + 2))];
            host = host.event("train", [step * 100, 80], &stats);
        }
        recompilation(host)
    };
    assert_eq!(later_calls("notTraced-nonXla"), None);
    assert_says(later_calls("traced-nonXla").unwrap().message, "TensorFlow retraces train 3 times");
}

#[wasm_bindgen_test(unsupported = test)]
fn an_instruction_without_its_program_has_the_flops_that_its_event_gives() {
    let stats = [("hlo_category", text("loop fusion")), ("flops", Int64Value(8)), ("bytes_accessed", Int64Value(64))];
    let name = "%fusion.1 = f32[8]{0} fusion(f32[8]{0} %x), kind=kLoop|fusion.1";
    let report = profile([Plane::named("/device:TPU:0").line("XLA Ops").event(name, [0, 50], &stats)]);
    let graph = report.graph.unwrap();
    assert_eq!((graph.flops, graph.bytes_moved), (Some(8), Some(64)));
}

#[wasm_bindgen_test(unsupported = test)]
fn an_events_own_stat_replaces_the_one_that_its_name_shares() {
    let shared = [("allocator_name", text("GPU_0_bfc")), ("addr", Int64Value(64)), ("allocation_bytes", Int64Value(1))];
    for id in [7, 1 << 40, -7] {
        let mut host = Plane::named("/host:CPU").line("main").event("MemoryAllocation", [1, 0], &shared);
        let name = stat_metadata_entry::Value { name: "allocation_bytes".into() };
        host.0.stat_metadata.push(StatMetadataEntry { key: id, value: Some(name) });
        host.0.lines[0].events[0].stats.push(XStat { metadata_id: id, value: Some(Int64Value(300)) });
        assert_eq!(profile([host]).memory[0].peak.allocated_bytes, Some(300), "{id}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn no_event_is_lost_from_a_plane_of_several_megabytes() {
    let mut host = Plane::named("/host:CPU").line("main").event("dense/MatMul:MatMul|MatMul", [0, 0], &[]);
    let stats = host.stats(&[("remark", BytesValue(vec![b'x'; 1_000]))]);
    let event = |index: i64| XEvent {
        metadata_id: 0,
        offset_ps: index * 10_000 * PS_PER_NS,
        duration_ps: index * PS_PER_NS,
        stats: stats.clone(),
    };
    host.0.lines[0].events = (1..=3_000).map(event).collect();
    let op = &profile([host]).time.top_ops[0];
    assert_eq!((op.count, op.self_ns), (3_000, (1..=3_000).sum()));
}
