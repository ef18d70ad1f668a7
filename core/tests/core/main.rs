//! Every test here runs natively and in wasm.

mod allocator_policies;
mod allocator_properties;
mod cost_graph;
mod cost_model;
mod estimates;
mod inputs;
mod memory_types;
mod onnx;
mod own_format;
mod pickles;
mod references;
mod replay;
mod snapshots;
mod support;
mod tensorflow;
mod traces;
mod tuning;
mod tuning_simulation;
mod units;
mod views;
mod xla;
