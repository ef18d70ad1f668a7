//! What users type, and the tuning cache.
#![no_main]

use highwater_core::alloc::Policy;
use highwater_core::report::At;
use highwater_core::tune::Cache;
use highwater_core::units;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (units::parse_size(text), units::parse_capacity(text), text.parse::<At>());
    for policy in ["pytorch", "bfc", "highwater"].into_iter().filter_map(|name| Policy::parse(name, text).ok()) {
        assert_eq!(Policy::parse(policy.name(), &policy.conf()).map(|again| again.conf()).ok(), Some(policy.conf()));
    }
    if let Ok(mut cache) = Cache::from_json(text.as_bytes()) {
        cache.merge(&Cache::from_json(cache.to_json().as_bytes()).expect("what we write opens"));
    }
});
