use crate::pickles::{entry, snapshot};
use crate::support::{Random, assert_says, fixture, recording};
use highwater_core::facade::{Explorer, OpenRecording};
use highwater_core::view::Grouping;
use highwater_core::view::{
    Axis, Cell, ChartColumn, ROOT_CELL, ReplayChoice, Selection, Table, TableRow, Timeline, Unit, ViewOptions, Window,
};
use wasm_bindgen_test::wasm_bindgen_test;

const BY_LINE: ViewOptions = ViewOptions { device: 0, by: Grouping::Line };

fn explore(bytes: impl AsRef<[u8]>) -> Explorer {
    Explorer::new(OpenRecording::new(recording(bytes)))
}

fn fragmented() -> Explorer {
    explore(fixture!("../../examples/oom-fragmented.pickle.gz"))
}

#[wasm_bindgen_test(unsupported = test)]
fn a_peak_narrower_than_a_column_still_shows() {
    let mut trace = Vec::new();
    for index in 0..1_000 {
        let size = if index == 700 { 51_200 } else { 512 };
        trace.push(entry("alloc", 0, size));
        trace.push(entry("free_completed", 0, size));
    }
    let timeline = Timeline::of(&recording(snapshot(&[], &trace)), 0, Axis::Time, 10).unwrap();
    assert_eq!(timeline.axis, Axis::Events);
    assert_eq!(timeline.peak_column, 7);
    let heights: Vec<_> = timeline.columns.iter().map(|column| column.in_use().unwrap()).collect();
    assert_eq!(heights, [512, 512, 512, 512, 512, 512, 512, 51_200, 512, 512]);
}

#[wasm_bindgen_test(unsupported = test)]
fn at_any_zoom_each_column_shows_its_fullest_moment() {
    struct TestBlock {
        address: u64,
        size: u64,
    }
    let mut random = Random(8);
    let mut live: Vec<TestBlock> = Vec::new();
    let mut trace = Vec::new();
    let mut levels: Vec<u64> = vec![0];
    for turn in 0..1_999 {
        if live.is_empty() || random.below(2) == 0 {
            let block = TestBlock { address: turn << 20, size: 512 * (1 + random.below(999)) };
            trace.push(entry("alloc", block.address, block.size));
            live.push(block);
        } else {
            let block = live.swap_remove(random.index(live.len()));
            trace.push(entry("free_completed", block.address, block.size));
        }
        levels.push(live.iter().map(|block| block.size).sum());
    }

    let explorer = explore(snapshot(&[], &trace));
    for (from, events_per_column, width) in [(0, 125, 16), (301, 7, 64), (1_900, 1, 32)] {
        let to = from + events_per_column * width;
        let window = Window { axis: Axis::Events, from: from as f64, to: to as f64 };
        let chart = explorer.chart(BY_LINE, window, width, None).unwrap();
        let shown: Vec<u64> = chart.columns.iter().map(ChartColumn::in_use).collect();
        let columns = levels[from..to].chunks(events_per_column);
        let fullest: Vec<u64> = columns.map(|levels| *levels.iter().max().unwrap()).collect();
        assert_eq!(shown, fullest);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn the_peak_shows_on_either_axis_under_every_grouping() {
    let explorer = explore(fixture!("../../examples/resnet18-b2.pt.trace.json.gz"));
    let outline = explorer.outline();
    let device = &outline.devices[0];
    let mut random = Random(3);
    for (axis, by) in [(Axis::Time, Grouping::Role), (Axis::Events, Grouping::Module), (Axis::Time, Grouping::Op)] {
        let whole = outline.whole(0, axis);
        let peak_position = explorer.locate(0, device.peak_at, axis).unwrap().position;
        let mut window = whole;
        for _ in 0..30 {
            let width = 50 + random.index(900);
            let chart = explorer.chart(ViewOptions { device: 0, by }, window, width, None).unwrap();
            assert_eq!(chart.columns[chart.peak.unwrap()].in_use(), device.peak_bytes, "{window:?}");
            window = window.zoomed(1.7, window.share(peak_position), whole);
        }
    }
}

/// Sums the second column, which holds the blocks' sizes.
fn total_size(blocks: &Table) -> u64 {
    blocks.rows.iter().map(|row| row.cells[1].number().unwrap() as u64).sum()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_moments_flame_graph_and_table_hold_every_live_block() {
    let explorer = explore(fixture!("../../examples/resnet50.runmeta.pb.gz"));
    let outline = explorer.outline();
    let device = &outline.devices[outline.main_device];
    let options = ViewOptions { device: outline.main_device, by: Grouping::Op };

    let everything = explorer.live_blocks(options, device.peak_at, ROOT_CELL).unwrap();
    assert_eq!(everything.flame_cells[0].bytes, device.peak_bytes);
    assert_eq!(total_size(&everything.blocks), device.peak_bytes);

    let callee = &everything.flame_cells[1];
    let under_callee = explorer.live_blocks(options, device.peak_at, callee.id).unwrap();
    assert_eq!(total_size(&under_callee.blocks), callee.bytes);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_address_map_at_a_failure_marks_the_blocks_that_pin_segments() {
    let explorer = fragmented();
    let failure = explorer.outline().devices[0].last_oom_at.unwrap();
    let picture = explorer.addresses(BY_LINE, failure).unwrap();

    let pinned: Vec<_> = picture.rows.iter().filter(|row| row.is_pinned).collect();
    assert!(!pinned.is_empty());
    assert!(pinned.iter().all(|row| row.used_bytes < row.bytes / 2));
    let pinning_blocks: usize = pinned.iter().flat_map(|row| &row.used_ranges).map(|range| range.blocks.len()).sum();
    assert_eq!(picture.pins.rows.len(), pinning_blocks);
    for row in &picture.rows {
        assert!(row.used_ranges.is_sorted_by(|a, b| a.offset + a.bytes <= b.offset));
        assert!(row.used_ranges.iter().all(|range| range.offset + range.bytes <= row.bytes));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_replays_curve_stops_where_it_runs_out() {
    let explorer = fragmented();
    let whole = explorer.outline().whole(0, Axis::Events);
    let recorded = explorer.recorded_choice(0).unwrap();
    let expandable = ReplayChoice { conf: "expandable_segments:True".to_owned(), ..recorded.clone() };
    for (choice, completes) in [(recorded.clone(), false), (expandable, true)] {
        let verdict = explorer.verdict(0, choice.clone()).unwrap();
        let chart = explorer.chart(BY_LINE, whole, 200, Some(choice)).unwrap();
        assert_eq!(verdict.completes, completes);
        assert!(chart.columns.iter().all(|column| column.replayed <= verdict.capacity_bytes));
        let expected_oom = if completes { None } else { Some(chart.ooms[0]) };
        assert_eq!(chart.replay_oom, expected_oom);
    }
    let bad_capacity = ReplayChoice { capacity: "much".to_owned(), ..recorded };
    assert_says(explorer.verdict(0, bad_capacity).unwrap_err(), "much");
}

#[wasm_bindgen_test(unsupported = test)]
fn the_lanes_hold_every_span_however_narrow() {
    let explorer = explore(fixture!("../../examples/resnet50.runmeta.pb.gz"));
    let whole = explorer.outline().whole(0, Axis::Time);
    let initial = explorer.bars(whole, 300, Vec::new(), None).lanes;
    let folded_lanes = (0..initial.len()).filter(|lane| initial[*lane].rows.len() < initial[*lane].depth).collect();
    let unfolded = explorer.bars(whole, 300, folded_lanes, None).lanes;

    let drawn_spans: u32 = unfolded.iter().flat_map(|lane| &lane.rows).flatten().map(|bar| bar.span_count).sum();
    // Spans are numbered from 0, so the recording has exactly as many as were drawn.
    assert!(explorer.span_label(drawn_spans - 1).is_some());
    assert!(explorer.span_label(drawn_spans).is_none());
}

#[wasm_bindgen_test(unsupported = test)]
fn an_edited_url_that_names_nothing_gets_no_answer() {
    let explorer = fragmented();
    let whole = explorer.outline().whole(0, Axis::Events);
    assert_eq!(explorer.chart(ViewOptions { device: 9, ..BY_LINE }, whole, 10, None), None);
    assert_eq!(explorer.detail(0, Some(Selection::Block { device: 0, id: u32::MAX })), None);
    assert_eq!(explorer.detail(0, Some(Selection::Span(7))), None);
    assert_eq!(whole.part(f64::NAN, 3.0), whole);
    assert_eq!(whole.part(1e30, 2e30), whole);
}

#[wasm_bindgen_test(unsupported = test)]
fn no_part_of_a_csv_field_begins_as_a_formula() {
    let mut rows = Vec::new();
    for name in ["=1+1", " \t@SUM(A1)", "a,-2;+3", "two\nlines", "x - y"] {
        rows.push(TableRow { cells: vec![Cell::Text(name.into()), Cell::Change(Unit::Bytes, 5, 2)], target: None });
    }
    let table = Table { title: String::new(), headings: vec!["Name".into(), "Size".into()], rows };
    assert_eq!(
        table.csv(&table.order(None)),
        "Name,Size (bytes)\n'=1+1,-3\n  '@SUM(A1),-3\n\"a,'-2;'+3\",-3\ntwo lines,-3\nx - y,-3\n"
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn each_holders_row_leads_to_exactly_its_bytes() {
    for bytes in [
        fixture!("../../examples/resnet18-b2.pt.trace.json.gz"),
        fixture!("../../examples/resnet50.runmeta.pb.gz"),
        fixture!("pytorch/streams-ring-300.pickle.gz"),
    ] {
        let explorer = explore(bytes);
        let device = explorer.outline().main_device;
        let overview = explorer.overview(device);
        let parts = overview.holders.iter().flat_map(|table| &table.parts);
        for part in parts.filter(|part| part.name != "(all others)") {
            let target = part.target.unwrap();
            let options = ViewOptions { device, by: target.by.unwrap() };
            assert_eq!(Grouping::try_from(String::from(options.by)), Ok(options.by));
            let moment = target.moment.unwrap();
            let live = explorer.live_blocks(options, moment, ROOT_CELL).unwrap();
            assert_eq!(total_size(&live.blocks), part.amount, "{}", part.name);

            let window = Window { axis: Axis::Events, from: moment as f64, to: moment as f64 + 1.0 };
            let chart = explorer.chart(options, window, 1, None).unwrap();
            assert_eq!(chart.columns[0].in_use(), part.amount, "{}", part.name);
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_leak_without_a_line_leads_to_the_blocks_that_it_holds() {
    let explorer = explore(fixture!("../../examples/resnet18-leak.pt.trace.json.gz"));
    let leaks = &explorer.open_recording().report().memory[0].leaks;
    let parts = explorer.overview(0).leaks.unwrap().parts;
    assert_eq!(parts.len(), leaks.len());
    for (part, leak) in parts.iter().zip(leaks) {
        let target = part.target.unwrap();
        let options = ViewOptions { device: 0, by: target.by.unwrap() };
        let live = explorer.live_blocks(options, target.moment.unwrap(), ROOT_CELL).unwrap();
        assert_eq!(total_size(&live.blocks), leak.held_bytes, "{}", part.name);
    }
}
