//! XLA's compiled programs, and the profiles of TensorFlow 2 and JAX.

use crate::support::{Random, assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::report::Report;
use highwater_core::{Format, export, import};
use wasm_bindgen_test::wasm_bindgen_test;

#[wasm_bindgen_test(unsupported = test)]
fn a_program_has_memory_along_its_schedule() {
    let program = recording(fixture!("xla/mlp.hlo.pb.gz"));
    let report = Report::of(&program);
    let memory = &report.memory[0];
    assert_eq!(report.format, Format::Hlo);
    assert_eq!(memory.peak.reserved_bytes, Some(7_082_812));

    // These are the compiler's own figures for the arguments, and for the temporaries at their peak.
    let holders = &memory.live_at_peak.holders;
    let arguments = holders.iter().find(|holder| holder.older_bytes > 0).unwrap();
    assert_eq!(arguments.op.as_deref(), Some("parameter"));
    assert_eq!(arguments.bytes, 4_688_464);
    let temporaries: Vec<_> = holders.iter().filter(|holder| holder.older_bytes == 0).collect();
    assert_eq!(temporaries.iter().map(|holder| holder.bytes).filter(|bytes| *bytes > 200).sum::<u64>(), 2_394_112);
    assert_eq!(temporaries[0].site.as_deref(), Some("jax_truth.py:25"));
    // The line runs several ops, so only its blocks name one.
    assert_eq!(temporaries[0].op, None);
    let largest = memory.live_at_peak.largest.iter().find(|block| !block.older).unwrap();
    assert_eq!(largest.op.as_deref(), Some("transpose"));

    let graph = program.graph().unwrap();
    let (_, result) = graph.nodes().last().unwrap();
    assert_eq!(result.op, "tuple");
    assert_eq!(result.inputs.len(), result.outputs.len());
    for (id, node) in graph.ops() {
        assert!(node.inputs.iter().all(|port| port.node < id), "{}", node.name);
        assert!(node.op != "fusion" || !node.inputs.is_empty(), "{}", node.name);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_jax_profile_times_the_program_that_it_holds() {
    let profile = report(fixture!("xla/mlp.xplane.pb.gz"));
    let program = report(fixture!("xla/mlp.hlo.pb.gz"));
    assert_eq!(profile.format, Format::Xplane);
    assert_eq!(profile.memory[0].peak, program.memory[0].peak);
    assert_eq!(profile.graph, program.graph);

    let time = &profile.time;
    assert_eq!(time.steps.as_ref().unwrap().count, 3);
    assert_eq!(time.top_ops.iter().map(|op| op.count).sum::<u64>(), 132);
    let slowest = &time.top_nodes[0];
    assert!(slowest.name.ends_with("ynn_fusion.5"), "{slowest:?}");
    assert_eq!(slowest.count, Some(3));
    assert!(slowest.total_ns.abs_diff(93_764_211) <= 3, "{slowest:?}");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_tensorflow_profile_has_ops_and_allocations() {
    let whole = fixture!("xla/convnet.xplane.pb.gz");
    let profile = report(&whole);
    let slowest = &profile.time.top_nodes[0];
    assert_eq!(slowest.name, "Conv2D");
    assert!(slowest.total_ns.abs_diff(116_730_114) <= 3, "{slowest:?}");

    let memory = &profile.memory[0];
    assert_eq!(memory.peak.allocated_bytes, Some(69_991_680));
    assert_eq!(memory.end.events, 132);
    let largest = &memory.live_at_peak.largest[0];
    assert!(largest.region.is_some());
    assert!(largest.shape.is_some());
    assert!(largest.op.as_ref().unwrap().starts_with("Conv2D"));

    assert!(warning_codes(&report(&whole[..whole.len() - 9])).contains(&"cut-short"));
    assert_says(refusal(&whole[..whole.len() / 2]), "ends too early");
}

/// What a file gives when it is opened twice, and when it is opened once.
fn read_both_ways(bytes: &[u8]) -> [Result<Report, String>; 2] {
    let results =
        [import::read_with_twin("input", bytes, bytes, &import::Options::default()), import::read("input", bytes)];
    results.map(|result| result.map(|recording| Report::of(&recording)).map_err(|error| error.to_string()))
}

#[wasm_bindgen_test(unsupported = test)]
fn a_profile_that_is_opened_twice_reads_the_same() {
    let mut random = Random(3);
    for whole in [fixture!("xla/convnet.xplane.pb.gz"), fixture!("xla/mlp.xplane.pb.gz")] {
        let [twice, once] = read_both_ways(&whole);
        assert_eq!(twice.unwrap(), once.unwrap());
        for _ in 0..20 {
            let mut damaged = whole.clone();
            damaged[random.index(whole.len())] ^= 0x88;
            for bytes in [&damaged, &whole[..random.index(whole.len())]] {
                let [twice, once] = read_both_ways(bytes);
                assert_eq!(twice, once);
            }
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn damage_never_panics() {
    let mut sources = vec![fixture!("xla/mlp.hlo.pb.gz"), fixture!("xla/convnet.xplane.pb.gz")];
    let json_traces = [
        fixture!("../../examples/resnet18-b2.et.json.gz"),
        fixture!("../../examples/resnet18-b2.pt.trace.json.gz"),
        fixture!("onnx/resnet50_profile.json.gz"),
    ];
    for mut trace in json_traces {
        trace.truncate(20_000);
        sources.push(trace);
    }

    let mut random = Random(8);
    let mut opened = 0;
    for source in sources.iter().cycle().take(500) {
        let mut bytes = source.clone();
        for _ in 0..3 {
            let offset = random.index(bytes.len());
            bytes[offset] = source[random.index(source.len())];
        }
        let Ok(recording) = import::read("input", bytes.as_slice()) else { continue };
        assert_eq!(report(export::highwater(&recording)).time, Report::of(&recording).time);
        if export::chrome(&[recording]).is_ok() {
            opened += 1;
        }
    }
    assert!((100..490).contains(&opened), "{opened}");
}
