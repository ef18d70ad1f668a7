use crate::support::{fixture, recording};
use highwater_core::facade::{Explorer, OpenRecording};
use highwater_core::view::{GraphItem, Mark, Scene, SceneBox, Selection, Unit};
use wasm_bindgen_test::wasm_bindgen_test;

/// This allows for rounding in the layout.
const TOLERANCE: f32 = 0.1;

fn explore(bytes: impl AsRef<[u8]>) -> Explorer {
    Explorer::new(OpenRecording::new(recording(bytes)))
}

fn closed(explorer: &Explorer) -> Scene {
    explorer.scene(0, Vec::new(), None).unwrap()
}

fn fully_open(explorer: &Explorer) -> Scene {
    let every_scope = (0..2_000).collect();
    explorer.scene(0, every_scope, None).unwrap()
}

fn node_id(explorer: &Explorer, name: &str) -> u32 {
    let graph = explorer.recording().graph().unwrap();
    let (id, _) = graph.ops().find(|(_, node)| node.name == name).unwrap();
    id.0
}

/// Makes a graph in which each node reads from the one before, and the first from a constant.
fn chain(names: impl IntoIterator<Item = String>) -> Explorer {
    let mut text = "node { name: 'x' op: 'Const' }".to_owned();
    let mut previous = "x".to_owned();
    for name in names {
        text += &format!("node {{ name: '{name}' op: 'Neg' input: '{previous}' }}");
        previous = name;
    }
    explore(text)
}

fn is_inside(scene_box: &SceneBox, scene: &Scene) -> bool {
    let SceneBox { corner, size, .. } = scene_box;
    corner.x > -TOLERANCE
        && corner.y > -TOLERANCE
        && corner.x + size.width < scene.size.width + TOLERANCE
        && corner.y + size.height < scene.size.height + TOLERANCE
}

/// The boxes must be of the same size, as closed ones are.
fn overlap(a: &SceneBox, b: &SceneBox) -> bool {
    (a.corner.x - b.corner.x).abs() < a.size.width && (a.corner.y - b.corner.y).abs() < a.size.height
}

#[wasm_bindgen_test(unsupported = test)]
fn open_or_closed_a_scene_holds_every_node_once_and_no_boxes_overlap() {
    for bytes in [fixture!("../../examples/resnet50.runmeta.pb.gz"), fixture!("tensorflow/while_cond.runmeta.pb.gz")] {
        let explorer = explore(bytes);
        let op_count = explorer.recording().graph().unwrap().ops().count();
        for scene in [closed(&explorer), fully_open(&explorer)] {
            let closed_boxes: Vec<&SceneBox> = scene.boxes.iter().filter(|scene_box| !scene_box.is_open).collect();
            let drawn_nodes: u64 = closed_boxes.iter().map(|scene_box| scene_box.totals.nodes).sum();
            assert_eq!(drawn_nodes as usize, op_count);
            for (index, scene_box) in closed_boxes.iter().enumerate() {
                assert!(is_inside(scene_box, &scene), "{scene_box:?}");
                for earlier in &closed_boxes[..index] {
                    assert!(!overlap(scene_box, earlier), "{scene_box:?} {earlier:?}");
                }
            }
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn scopes_that_form_a_cycle_still_read_in_the_order_of_the_data() {
    let scene = closed(&explore(fixture!("../../examples/resnet50.runmeta.pb.gz")));
    let top_of = |label| scene.boxes.iter().find(|scene_box| scene_box.label == label).unwrap().corner.y;
    let tops = ["stem", "stage0", "stage3", "out", "gradients", "Momentum"].map(top_of);
    assert!(tops.is_sorted_by(|a, b| a < b), "{tops:?}");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_long_flat_graph_opens_as_a_few_ranges() {
    let scene = closed(&chain((0..3_000).map(|index| format!("n{index}"))));
    assert!((2..=16).contains(&scene.boxes.len()), "{}", scene.boxes.len());
    assert_eq!(scene.edges.len(), scene.boxes.len() - 1);
}

#[wasm_bindgen_test(unsupported = test)]
fn repeated_layers_fold_into_one_box() {
    let mut names = Vec::new();
    for layer in 0..24 {
        names.push(format!("layer_{layer}/a"));
        names.push(format!("layer_{layer}/b"));
    }
    names.push("head".to_owned());
    let scene = closed(&chain(names));

    let mut repeats_and_nodes: Vec<_> =
        scene.boxes.iter().map(|scene_box| (scene_box.repeats, scene_box.totals.nodes)).collect();
    repeats_and_nodes.sort_unstable();
    assert_eq!(repeats_and_nodes, [(1, 1), (1, 1), (24, 48)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn only_a_graph_with_a_loop_has_cycles_marked() {
    let nodes_on_cycles = |bytes| closed(&explore(bytes)).totals.marks.count(Mark::Cycle);
    assert!(nodes_on_cycles(fixture!("tensorflow/while_cond.runmeta.pb.gz")) > 2);
    assert_eq!(nodes_on_cycles(fixture!("tensorflow/mlp.runmeta.pb")), 0);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_node_can_be_found_and_shown_with_its_neighbours_alone() {
    let explorer = chain((0..100).map(|index| format!("deep/op_{index}")));
    let id = node_id(&explorer, "deep/op_57");
    let results = explorer.search(0, "OP_57".to_owned()).unwrap();
    assert_eq!(results.count, 1);
    assert_eq!(results.links[0].target.selection, Some(Selection::Box(GraphItem::Node(id))));

    let neighbours = explorer.scene(0, Vec::new(), Some(id)).unwrap();
    let labels: Vec<_> = neighbours.boxes.into_iter().map(|scene_box| scene_box.label).collect();
    assert_eq!(labels, ["deep/op_56", "deep/op_57", "deep/op_58"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn an_alias_is_marked_and_takes_no_memory_of_its_own() {
    let explorer = explore(fixture!("tensorflow/mlp.runmeta.pb"));
    let item = GraphItem::Node(node_id(&explorer, "hidden/w/read"));
    let totals = fully_open(&explorer).boxes.iter().find(|scene_box| scene_box.item == item).unwrap().totals;
    assert_eq!(totals.bytes, Some(0));
    assert_eq!(totals.marks.count(Mark::Alias), 1);
    let detail = explorer.detail(0, Some(Selection::Box(item))).unwrap();
    assert!(format!("{detail:?}").contains("float32 [64, 128]"), "{detail:?}");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_modules_cost_is_that_of_its_boxes_in_both_passes() {
    let explorer = explore(fixture!("../../examples/resnet18-b2.pt.trace.json.gz"));
    let scene = fully_open(&explorer);
    let passes: Vec<_> = scene.boxes.iter().filter(|scene_box| scene_box.label == "BasicBlock_3").collect();
    let [forward_ns, backward_ns] = [0, 1].map(|pass| passes[pass].totals.time_ns.unwrap());

    let results = explorer.search(0, "basicblock_3".to_owned()).unwrap();
    assert_eq!(results.module_count, 1);
    let detail = explorer.detail(0, results.best.unwrap().selection).unwrap();
    let fact = |name| &detail.facts.iter().find(|fact| fact.name == name).unwrap().value;
    assert_eq!(*fact("Total time"), Unit::Ns.format(forward_ns + backward_ns));
    assert_eq!(*fact("Backward"), Unit::Ns.format(backward_ns));
    assert_eq!(detail.focus.item, Some(passes[0].item));
}

#[wasm_bindgen_test(unsupported = test)]
fn modules_of_one_name_in_different_scopes_stay_apart() {
    let names = ["a/dense/x", "a/dense/y", "b/dense/x", "gradients/a/dense/y_grad/z"];
    let explorer = chain(names.map(str::to_owned));
    let mut nodes_by_module = Vec::new();
    for module in explorer.search(0, "dense".to_owned()).unwrap().modules {
        let detail = explorer.detail(0, module.target.selection).unwrap();
        nodes_by_module.push(format!("{}: {}", detail.name, detail.facts[0].value));
    }
    nodes_by_module.sort();
    assert_eq!(nodes_by_module, ["a/dense: 3", "b/dense: 1"]);
    assert_eq!(explorer.detail(0, Some(Selection::Module { node: 1, depth: 9 })), None);
}
