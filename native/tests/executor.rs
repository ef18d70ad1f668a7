//! What the executor tracks, on the CPU. `tests/e2e` checks what it computes.

use highwater::exec::{Element, Settings, Sketch};
use highwater::tune::Chooser;
use highwater_core::Recording;
use highwater_core::cost::{Execution, LocalCostModel};
use highwater_core::graph::Port;
use highwater_core::report::Report;

/// Checks on the way that only what is persistent outlives a step, and that the recorded peaks are the allocator's.
fn record(model: &Sketch) -> Recording {
    let settings = Settings { sink: Some(Box::new(|_| Ok(()))), ..Settings::default() };
    let (mut session, inputs) = model.session(settings, Chooser::default()).unwrap();
    session.load().unwrap();
    (0..3).for_each(|step| drop(session.step(&inputs, step == 0).unwrap()));
    let stats = session.stats();
    let recording = session.finish("run").unwrap().unwrap();

    assert_eq!(recording.executions().map(|(_, run)| run.persistent_bytes).sum::<u64>(), stats.allocated_bytes);
    let peak = Report::of(&recording).memory[0].peak;
    assert_eq!(
        [peak.requested_bytes, peak.allocated_bytes, peak.reserved_bytes],
        [stats.peak_requested_bytes, stats.peak_allocated_bytes, stats.peak_reserved_bytes].map(Some)
    );
    recording
}

fn runs<'a>(recording: &'a Recording, name: &str) -> Vec<&'a Execution> {
    let graph = recording.graph().unwrap();
    recording.executions().filter(|(node, _)| graph[*node].name == name).map(|(_, run)| run).collect()
}

#[test]
fn an_op_lists_what_it_reads_writes_and_borrows() {
    let mut model = Sketch::default();
    let (image, weights) = (model.input(Element::F32, &[1, 2, 8, 8]), model.weight(&[4, 2, 3, 3]));
    let negated = model.op("Neg", &[&weights]);
    let sums = model.op("Conv", &[&image, &negated]);
    model.output(&sums);
    let recording = record(&model);

    let [first, second] = runs(&recording, &sums)[..] else { panic!("warm-up is kept apart") };
    let used: Vec<_> = first.references.iter().map(|it| (it.requested_bytes, it.is_last)).collect();
    assert_eq!(used, [(512, true), (288, false), (576, false), (first.temporary_bytes, true)]);
    let ids = |run: &Execution| Vec::from_iter(run.references.iter().map(|it| it.buffer.allocation_id.unwrap()));
    let kept: Vec<_> = ids(first).into_iter().filter(|id| ids(second).contains(id)).collect();
    assert_eq!(kept, [ids(first)[1]]);
    assert!(LocalCostModel::from_recording(&recording).is_persistent(kept[0]));
    assert_eq!(runs(&recording, &negated).len(), 1);
}

#[test]
fn ids_follow_a_buffer_through_views_and_reuse() {
    let mut model = Sketch::default();
    let (input, line, nothing) =
        (model.input(Element::F32, &[4, 4]), model.integers(&[1], &[-1]), model.input(Element::F32, &[0]));
    let flat = model.op("Reshape", &[&input, &line]);
    let joined = model.op_with("Concat", &[&flat, &nothing, &flat], &[("axis", &[0])]);
    let shared = model.op("Relu", &[&joined]);
    let reused = model.op("Add", &[&joined, &shared]);
    model.output(&reused);
    let recording = record(&model);

    let (graph, costs) = (recording.graph().unwrap(), LocalCostModel::from_recording(&recording));
    let aliased = |name: &String| {
        costs
            .aliased_input(graph, Port { node: graph.nodes().find(|(_, node)| node.name == *name).unwrap().0, slot: 0 })
    };
    assert_eq!([&flat, &joined, &shared, &reused].map(aliased), [Some(0), None, None, Some(0)]);
    let lasts = |name| Vec::from_iter(runs(&recording, name)[0].references.iter().map(|it| it.is_last));
    assert_eq!([&joined, &shared, &reused].map(|name| lasts(name)), [[true, false], [false, false], [false, true]]);
}
