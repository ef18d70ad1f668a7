//! Highwater's viewer. The [`page`] draws, a [`worker`] reads and analyses, and they share only the questions between
//! them.
//!
//! The crate is internal to the viewer and is no stable interface.

mod file_reading;
pub mod job_worker;
mod js_values;
// Leptos's component macro makes its functions public.
#[allow(unreachable_pub)]
pub mod page;
pub mod predict_worker;
mod questions;
pub mod worker;
