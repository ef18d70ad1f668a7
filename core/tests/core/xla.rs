use crate::support::{Random, assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::report::Report;
use highwater_core::{Format, export, import};
use wasm_bindgen_test::wasm_bindgen_test;

#[wasm_bindgen_test(unsupported = test)]
fn a_program_has_memory_along_its_schedule() {
    let program = recording(fixture!("xla/mlp.hlo.pb.gz"));
    let report = Report::of(&program);
    let memory = &report.memory[0];
    assert_eq!((report.format, memory.peak.reserved_bytes), (Format::Hlo, Some(7_082_812)));
    // The compiler's own figures for the arguments, and for the temporaries at their peak.
    let (older, made): (Vec<_>, Vec<_>) = memory.live_at_peak.holders.iter().partition(|holder| holder.older_bytes > 0);
    assert_eq!((older[0].op.as_deref(), older[0].bytes), (Some("parameter"), 4_688_464));
    assert_eq!(made.iter().map(|holder| holder.bytes).filter(|bytes| *bytes > 200).sum::<u64>(), 2_394_112);
    assert_eq!((made[0].site.as_deref(), made[0].op.as_deref()), (Some("jax_truth.py:25"), Some("transpose")));

    let graph = program.graph().unwrap();
    let (_, result) = graph.nodes().last().unwrap();
    assert_eq!((result.op.as_str(), result.inputs.len()), ("tuple", result.outputs.len()));
    assert!(
        graph.ops().all(|(id, node)| node.inputs.iter().all(|port| port.node < id)
            && (node.op != "fusion" || !node.inputs.is_empty()))
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn a_jax_profile_times_the_program_that_it_holds() {
    let (profile, program) = (report(fixture!("xla/mlp.xplane.pb.gz")), report(fixture!("xla/mlp.hlo.pb.gz")));
    assert_eq!(
        (profile.format, profile.memory[0].peak, &profile.graph),
        (Format::Xplane, program.memory[0].peak, &program.graph)
    );
    let (time, node) = (&profile.time, &profile.time.top_nodes[0]);
    assert_eq!((time.steps.as_ref().unwrap().count, time.top_ops.iter().map(|op| op.count).sum::<u64>()), (3, 132));
    assert!(
        node.name.ends_with("ynn_fusion.5") && node.count == Some(3) && node.total_ns.abs_diff(93_764_211) <= 3,
        "{node:?}"
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn a_tensorflow_profile_has_ops_and_allocations() {
    let whole = fixture!("xla/convnet.xplane.pb.gz");
    let profile = report(&whole);
    let (node, memory) = (&profile.time.top_nodes[0], &profile.memory[0]);
    assert!(node.name == "Conv2D" && node.total_ns.abs_diff(116_730_114) <= 3, "{node:?}");
    assert_eq!((memory.peak.allocated_bytes, memory.end.events), (Some(69_991_680), 132));
    let largest = &memory.live_at_peak.largest[0];
    assert!(largest.region.is_some() && largest.shape.is_some() && largest.op.as_ref().unwrap().starts_with("Conv2D"));

    assert!(warning_codes(&report(&whole[..whole.len() - 9])).contains(&"cut-short"));
    assert_says(refusal(&whole[..whole.len() / 2]), "ends too early");
}

#[wasm_bindgen_test(unsupported = test)]
fn damage_never_panics() {
    let start = |mut bytes: Vec<u8>| {
        bytes.truncate(20_000);
        bytes
    };
    let traces = [
        fixture!("../../examples/resnet18-b2.et.json.gz"),
        fixture!("../../examples/resnet18-b2.pt.trace.json.gz"),
        fixture!("onnx/resnet50_profile.json.gz"),
    ];
    let sources =
        [fixture!("xla/mlp.hlo.pb.gz"), fixture!("xla/convnet.xplane.pb.gz")].into_iter().chain(traces.map(start));
    let (mut random, mut opened) = (Random(8), 0);
    for source in Vec::from_iter(sources).iter().cycle().take(500) {
        let mut bytes = source.clone();
        for _ in 0..3 {
            let at = random.index(bytes.len());
            bytes[at] = source[random.index(source.len())];
        }
        if let Ok(recording) = import::read("input", bytes.as_slice()) {
            assert_eq!(report(export::highwater(&recording)).time, Report::of(&recording).time);
            opened += usize::from(export::chrome(&[recording]).is_ok());
        }
    }
    assert!((100..490).contains(&opened), "{opened}");
}
