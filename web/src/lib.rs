//! Highwater's viewer. [`page`] draws, [`worker`] reads and analyses, and they share only the messages between them.
//!
//! The crate is internal to the viewer and is no stable interface.

// Leptos's component macro makes its functions public.
#[allow(unreachable_pub)]
pub mod page;
mod protocol;
pub mod worker;
