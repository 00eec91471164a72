//! From a command's JSON to its [`Pipeline`](crate::model::Pipeline), with every static check.

mod call;
mod condition;
mod files;
mod for_each;
mod http;
mod lint;
mod once;
mod path;
mod poll;
mod reference;
mod step;
mod step_type;
mod template;
mod upload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex::Regex;
use serde_json::Value;

use crate::Diagnostics;
use crate::flags::Flags;
use crate::json::{Node, Place};

#[cfg(test)]
pub(crate) use self::{
    call::PAGINATE_FIELDS,
    condition::CONDITION_FIELDS,
    once::{CALL_FIELDS, KEY_FIELDS, LOOKUP_FIELDS},
    poll::BACKOFF_FIELDS,
    step::{RETRY_FIELDS, STEP_FIELDS},
    upload::UPLOAD_FIELDS,
};
pub(crate) use http::has_bare_path;
pub(crate) use template::{Piece, is_reference, pieces};
use upload::Source;

/// Reads the steps and templates of one command.
///
/// A method that returns `None` has reported an error.
pub(crate) struct Parser<'a> {
    pub(crate) report: &'a mut Diagnostics,
    /// Each call step, in the order written.
    pub(crate) calls: Vec<Place>,
    /// Each download that names an API.
    pub(crate) api_downloads: Vec<Place>,
    flags: &'a mut Flags,
    /// The names of the flags that a reference reads.
    flags_read: BTreeSet<String>,
    defaults: Defaults,
    scope: Scope,
    steps_read: usize,
    patterns: BTreeMap<String, Regex>,
    default_fail_values: Arc<[Value]>,
}

/// Where calls go that name no `server`. Each is `None` if there are several to choose from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Defaults {
    pub(crate) server: Option<Arc<str>>,
    pub(crate) api: Option<Arc<str>>,
}

/// What a reference may name at the point being read.
#[derive(Default)]
struct Scope {
    top: Level,
    /// The nested steps, while inside a for-each.
    nested: Option<Level>,
    has_reply: bool,
    /// Where `$item` comes from.
    item_source: Source,
    in_url: bool,
    /// `$key` is a reference only inside a lookup.
    has_key: bool,
    /// Elsewhere in an HTTP request it is an error. A tool gets it as plain text.
    in_http_request: bool,
}

/// One list of steps.
#[derive(Default)]
struct Level {
    ids: BTreeMap<String, usize>,
    len: usize,
    /// Where the value of each step comes from.
    sources: Vec<Source>,
    /// The step being read. Those before it can be referred to.
    current: usize,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(
        flags: &'a mut Flags,
        defaults: Defaults,
        report: &'a mut Diagnostics,
    ) -> Self {
        Self {
            report,
            calls: Vec::new(),
            api_downloads: Vec::new(),
            flags,
            flags_read: BTreeSet::new(),
            defaults,
            scope: Scope::default(),
            steps_read: 0,
            patterns: BTreeMap::new(),
            default_fail_values: poll::DEFAULT_FAIL_VALUES.map(Value::from).into(),
        }
    }

    /// Runs `read` with `$reply` in scope.
    fn with_reply<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.scope.has_reply, true);
        let value = read(self);
        self.scope.has_reply = outer;
        value
    }

    fn pattern(&mut self, node: Node<'_>) -> Option<Regex> {
        let source = node.text(self.report)?;
        if let Some(pattern) = self.patterns.get(&*source) {
            return Some(pattern.clone());
        }
        match Regex::new(&source) {
            Ok(pattern) => {
                self.patterns.insert(source.into_owned(), pattern.clone());
                Some(pattern)
            }
            Err(error) => {
                let text = error.to_string();
                let cause = text.lines().last().unwrap_or_default();
                let cause = cause.trim_start_matches("error: ");
                let help = "patterns follow Rust's regex crate; in JSON, write `\\d` as `\\\\d`";
                self.report
                    .fail(node, format!("this pattern is not valid: {cause}"), help)
            }
        }
    }
}

/// All of `results`, or none. Unlike `collect`, it reads on, so that every error is reported.
fn all<T>(results: impl IntoIterator<Item = Option<T>>) -> Option<Vec<T>> {
    let results: Vec<_> = results.into_iter().collect();
    results.into_iter().collect()
}
