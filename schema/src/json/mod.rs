//! JSON as people write it, with the position of every value.
//!
//! A [`Document`] is indexed once, so a reader pays only for the parts that it looks at.

mod document;
mod fields;
mod node;
mod read;

pub use document::Document;
pub use fields::{Fields, Unknown};
pub use node::{Entry, Kind, Node, Place};
pub(crate) use read::duration;
