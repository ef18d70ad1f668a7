//! Highwater's viewer. [`page`] draws, a worker's [`reader`] reads and analyses, and they share only the questions
//! between them.
//!
//! The crate is internal to the viewer and is no stable interface.

// Leptos's component macro makes its functions public.
#[allow(unreachable_pub)]
pub mod page;
mod questions;
pub mod reader;
