//! The bars of a plan, as the page gets them.

use crate::support::{fixture, recording};
use highwater_core::plan::Plan;
use highwater_core::view::PlanBars;
use wasm_bindgen_test::wasm_bindgen_test;

fn stored_plan() -> Plan {
    Plan::attached_to(&recording(fixture!("highwater/plan/plan.highwater"))).unwrap()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_bar_adds_up_to_the_need_and_passes_its_line_only_if_it_does_not_fit() {
    let plan = stored_plan();
    let bars = PlanBars::of(&plan).bars;
    assert_eq!(bars.len(), plan.options.len() + 1);
    for (bar, option) in bars.iter().zip(plan.options.iter().chain([&plan.current])) {
        assert_eq!(bar.parts.iter().map(|part| part.bytes).sum::<u64>(), option.needed_bytes, "{}", option.change);
        let length: f64 = bar.parts.iter().map(|part| part.width).sum();
        assert!(length < 1.0);
        assert_eq!(length <= bar.room, option.fits, "{}", option.change);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_card_that_is_larger_than_every_bar_stays_on_the_axis() {
    let mut plan = stored_plan();
    plan.options.clear();
    plan.current.room_bytes = 4 * plan.current.needed_bytes;
    let bar = &PlanBars::of(&plan).bars[0];
    let length: f64 = bar.parts.iter().map(|part| part.width).sum();
    assert!(bar.room < 1.0);
    assert!((bar.room / length - 4.0).abs() < 1e-9);
}
