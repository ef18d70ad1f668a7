//! Every test here runs natively and in wasm.

mod cost_graph;
mod cost_model;
mod estimates;
mod inputs;
mod pickles;
mod snapshots;
mod support;
mod tensorflow;
mod units;
mod views;
