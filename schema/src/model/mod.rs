//! A command's pipeline after parsing: references resolved, paths and patterns compiled.
//!
//! The engine builds its plan from these types. They are not part of the public API.

mod condition;
mod http;
mod step;
mod template;

use serde_json::Value;

pub use condition::{Comparison, Condition, Test};
pub use http::{Body, FormField, Http, Upload};
pub use step::{
    Action, Algorithm, Backoff, Call, Download, ForEach, IdempotencyKey, KeyPlace, Lookup, OnError,
    Operation, Paginate, Poll, Retry, Save, SaveAs, Step, StepRef, Tool,
};
pub use template::{KEY_PLACEHOLDER, Part, Path, Query, Reference, Root, Template};

/// The deepest JSON that is read or sent.
pub const MAX_DEPTH: usize = 128;
/// The most steps in one pipeline, nested ones included.
pub const MAX_STEPS: usize = 100_000;
/// The most items of one for-each.
pub const MAX_ITEMS: usize = 100_000;

/// Whether `text` starts like an http or https URL.
pub fn is_web_url(text: &str) -> bool {
    let scheme = text
        .trim_start()
        .split_once("://")
        .map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| {
        ["http", "https"]
            .iter()
            .any(|web| scheme.eq_ignore_ascii_case(web))
    })
}

/// Everything the engine needs to know about a command.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// Never empty. A plain command is one call whose `args` are [`Template::Arguments`].
    pub steps: Vec<Step>,
    /// The command has no `pipeline`, so it prints the call's `content` alone.
    pub plain: bool,
    pub result: Option<Template>,
    pub job_id: Option<Template>,
    pub output_format: OutputFormat,
}

/// A command's `outputFormat`.
#[derive(Clone, Debug, Default)]
pub struct OutputFormat {
    pub drop: Vec<String>,
    pub rename: Vec<(String, String)>,
    pub columns: Vec<String>,
}

impl OutputFormat {
    /// Drops and then renames the top-level keys of `content`.
    pub fn apply(&self, content: &mut Value) {
        let Value::Object(fields) = content else {
            return;
        };
        let renamed = |key: String| match self.rename.iter().find(|(from, _)| *from == key) {
            Some((_, to)) => to.clone(),
            None => key,
        };
        *fields = std::mem::take(fields)
            .into_iter()
            .filter(|(key, _)| !self.drop.contains(key))
            .map(|(key, value)| (renamed(key), value))
            .collect();
    }
}
