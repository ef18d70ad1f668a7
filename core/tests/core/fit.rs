use crate::pickles::MIB;
use crate::program::{BACKWARD, Program};
use crate::support::{fixture, recording};
use highwater_core::Basis;
use highwater_core::alloc::Policy;
use highwater_core::fit::{Fit, FitError};
use highwater_core::replay::{Setup, Trace};
use wasm_bindgen_test::wasm_bindgen_test;

#[wasm_bindgen_test(unsupported = test)]
fn every_setting_that_is_advised_completes_when_pasted() {
    let recording = recording(fixture!("../../examples/oom-fragmented.pickle.gz"));
    let fit = Fit::of(&recording, 0, None).unwrap();
    assert_eq!(
        (fit.capacity_bytes, fit.fits, fit.recorded.completes(), fit.ends_at_oom),
        (2048 * MIB, true, false, true)
    );
    assert_eq!((&*fit.settings[0].conf, fit.settings[0].basis), ("expandable_segments:True", Basis::Replayed));
    assert!(!fit.failed.is_empty());
    for (trial, is_advised) in fit.settings.iter().map(|it| (it, true)).chain(fit.failed.iter().map(|it| (it, false))) {
        let mut setup = Setup::new(Policy::parse("pytorch", &trial.conf).unwrap());
        setup.capacity_bytes = 2048 * MIB;
        assert_eq!(Trace::of(&recording, 0).unwrap().replay(&setup).oom.is_none(), is_advised, "{}", trial.conf);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_setting_that_is_on_is_not_advised() {
    let recording = recording(fixture!("pytorch/oom-expandable.pickle.gz"));
    let tight = Fit::of(&recording, 0, None).unwrap();
    assert_eq!((tight.fits, tight.needed_bytes, tight.settings.len()), (false, 18 * (50 * MIB + 100) + 1200 * MIB, 0));
    let roomy = Fit::of(&recording, 0, Some(4096 * MIB)).unwrap();
    assert_eq!((&*roomy.recorded.conf, roomy.recorded_capacity_bytes), ("expandable_segments:True", Some(2048 * MIB)));
    assert!(roomy.recorded.completes() && roomy.settings.iter().all(|trial| trial.conf != roomy.recorded.conf));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_saving_ends_where_another_peak_takes_over() {
    let saving = |activation| {
        let recording = recording(Program::train(2, activation, BACKWARD, |_, _| {}).bytes());
        assert_eq!(Fit::of(&recording, 0, None), Err(FitError::NoCapacity));
        let fit = Fit::of(&recording, 0, Some(MIB)).unwrap();
        let saving = fit.savings.iter().find(|saving| saving.module == "net/block").unwrap();
        (fit.needed_bytes / MIB, saving.calls, saving.kept_bytes / MIB, saving.saved_bytes / MIB)
    };
    // With one layer's 40 left, the last layer's backward pass has 36 of state, 12 of gradients and 20 in flow.
    assert_eq!(saving(40 * MIB), (209, 4, 160, 209 - 108));
}

#[wasm_bindgen_test(unsupported = test)]
fn another_framework_gets_no_advice_for_pytorch() {
    let fit = Fit::of(&recording(fixture!("../../examples/resnet50.runmeta.pb.gz")), 0, Some(1024 * MIB)).unwrap();
    assert_eq!((fit.allocator, fit.fits, fit.settings.len(), fit.recorded.basis), ("bfc", true, 0, Basis::Estimated));
}
