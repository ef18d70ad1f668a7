//! What the two front ends draw, ready to draw. This is internal to Highwater and changes with them.
#![allow(missing_docs)]

pub mod changes;
mod detail;
mod layout;
pub mod problems;
mod scene;
mod scopes;
pub mod tables;
mod timeline;

pub use detail::{Detail, Link, OutputDetail};
pub use scene::{GraphView, Scene, SceneBox, SceneEdge, Totals};
pub use scopes::Item;
pub use timeline::{Axis, Timeline};
