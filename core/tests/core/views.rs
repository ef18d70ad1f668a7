use crate::pickles::{entry, snapshot};
use crate::support::{fixture, recording};
use highwater_core::Recording;
use highwater_core::view::{Axis, GraphView, Item, Scene, SceneBox, Timeline};
use wasm_bindgen_test::wasm_bindgen_test;

fn fully_open(view: &GraphView, recording: &Recording) -> Scene {
    view.scene(recording, &Vec::from_iter(0..2_000))
}

#[wasm_bindgen_test(unsupported = test)]
fn a_peak_narrower_than_a_column_still_shows() {
    let sizes = (0..1_000).map(|index| if index == 700 { 51_200 } else { 512 });
    let trace: Vec<_> =
        sizes.flat_map(|size| ["alloc", "free_completed"].map(|action| entry(action, 0, size))).collect();
    let timeline = Timeline::of(&recording(snapshot(&[], &trace)), 0, Axis::Time, 10).unwrap();
    assert_eq!((timeline.axis, timeline.peak_column), (Axis::Events, 7));
    let heights: Vec<_> = timeline.columns.iter().map(|column| column.in_use().unwrap()).collect();
    assert_eq!(heights, [512, 512, 512, 512, 512, 512, 512, 51_200, 512, 512]);
}

#[wasm_bindgen_test(unsupported = test)]
fn open_or_closed_a_scene_holds_every_node_once_and_no_boxes_overlap() {
    for bytes in [fixture!("../../examples/resnet50.runmeta.pb.gz"), fixture!("tensorflow/while_cond.runmeta.pb.gz")] {
        let recording = recording(bytes);
        let view = GraphView::of(&recording).unwrap();
        for scene in [view.scene(&recording, &[]), fully_open(&view, &recording)] {
            let closed: Vec<&SceneBox> = scene.boxes.iter().filter(|each| !each.is_open).collect();
            assert_eq!(
                closed.iter().map(|each| each.totals.nodes as usize).sum::<usize>(),
                recording.graph().unwrap().ops().count()
            );
            for (index, a) in closed.iter().enumerate() {
                assert!(
                    (0..2).all(|axis| a.corner[axis] > -0.1 && a.corner[axis] + a.size[axis] < scene.size[axis] + 0.1)
                );
                for b in &closed[..index] {
                    assert!((0..2).any(|axis| (a.corner[axis] - b.corner[axis]).abs() >= a.size[axis]), "{a:?} {b:?}");
                }
            }
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn scopes_that_form_a_cycle_still_read_in_the_order_of_the_data() {
    let recording = recording(fixture!("../../examples/resnet50.runmeta.pb.gz"));
    let scene = GraphView::of(&recording).unwrap().scene(&recording, &[]);
    let top = |label| scene.boxes.iter().find(|each| each.label == label).unwrap().corner[1];
    let tops = ["stem", "stage0", "stage3", "out", "gradients", "Momentum"].map(top);
    assert!(tops.is_sorted_by(|a, b| a < b), "{tops:?}");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_long_flat_graph_opens_as_a_few_runs() {
    let nodes = (1..=3_000).map(|index| format!("node {{ name: 'n{index}' op: 'Neg' input: 'n{}' }}", index - 1));
    let recording = recording(format!("node {{ name: 'n0' op: 'Const' }} {}", String::from_iter(nodes)));
    let scene = GraphView::of(&recording).unwrap().scene(&recording, &[]);
    let labels: Vec<_> = scene.boxes.iter().map(|each| each.label.as_str()).collect();
    assert_eq!(labels, ["n0 … n899", "n900 … n1799", "n1800 … n2699", "n2700 … n3000"]);
    assert_eq!(scene.edges.len(), 3);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_nodes_detail_has_its_shape_and_its_alias() {
    let recording = recording(fixture!("tensorflow/mlp.runmeta.pb"));
    let (id, _) = recording.graph().unwrap().ops().find(|(_, node)| node.name == "hidden/w/read").unwrap();
    let view = GraphView::of(&recording).unwrap();
    let output = view.detail(&recording, Item::Node(id.0)).unwrap().outputs.remove(0);
    assert_eq!([output.tensor, output.size, output.alias.unwrap().name], ["float32 [64, 128]", "32.0 KiB", "hidden/w"]);
    // An alias takes no memory of its own.
    let scene = fully_open(&view, &recording);
    assert_eq!(scene.boxes.iter().find(|each| each.item == Item::Node(id.0)).unwrap().totals.bytes, Some(0));
}
