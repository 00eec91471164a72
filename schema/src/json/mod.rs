//! JSON, YAML and TOML as people write them, with the position of every value.
//!
//! A [`Document`] is indexed once, so a reader pays only for the parts that it looks at.

mod document;
mod fields;
mod node;
mod read;
mod source;
mod toml;
mod tree;
mod yaml;

pub use document::Document;
pub use fields::{Fields, Unknown};
pub use node::{Entry, Kind, Node, Place};
pub(crate) use read::duration;
pub use source::Format;
