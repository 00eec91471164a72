//! The fields that turn a call into a poll.

use std::time::Duration;

use serde_json::Value;

use super::template::is_reference;
use super::{Parser, all};
use crate::json::{Fields, Kind, Node, Unknown};
use crate::model::{Backoff, Condition, Poll, Reference, Root};
use crate::text::quoted;

pub(crate) const BACKOFF_FIELDS: &[&str] = &["factor", "maxSec", "jitter"];

#[rustfmt::skip]
pub(super) const DEFAULT_FAIL_VALUES: [&str; 10] = [
    "failed", "failure", "fail", "error", "cancelled", "canceled", "aborted", "expired",
    "timed-out", "timeout",
];
const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_FACTOR: f64 = 2.0;

impl Parser<'_> {
    pub(super) fn poll(&mut self, fields: &Fields<'_>) -> Option<Poll> {
        self.check_poll_fields(fields);
        let field = fields
            .filled("pollUntilField")
            .and_then(|node| self.polled_field(node));
        let until = fields.get("until").and_then(|node| self.condition(node));
        if let Some(until) = &until {
            self.warn_of_endless_poll(fields, until);
        }
        let done_values = done_node(fields).and_then(|node| self.states(node));
        let fail_values = fields
            .get("pollFailValues")
            .and_then(|node| self.states(node));
        let intervals = fields
            .filled("pollIntervalSec")
            .map(Node::one_or_many)
            .map(|nodes| {
                all(nodes
                    .into_iter()
                    .map(|node| self.time_or(node, DEFAULT_INTERVAL)))
            });
        let backoff = fields
            .get("pollBackoff")
            .and_then(|node| self.backoff(node));
        let timeout = fields
            .get("pollTimeoutSec")
            .and_then(|node| self.time_or(node, DEFAULT_TIMEOUT));
        let delay = fields.get("pollDelaySec");
        let delay = delay.and_then(|node| node.seconds(self.report));
        Some(Poll {
            delay: delay.filter(|delay| !delay.is_zero()),
            field,
            done_values: done_values.unwrap_or_default(),
            fail_values: fail_values.map_or_else(|| self.default_fail_values.clone(), Into::into),
            until,
            intervals: intervals
                .flatten()
                .unwrap_or_else(|| vec![DEFAULT_INTERVAL]),
            backoff,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// Reports fields that lack their partner or contradict each other.
    fn check_poll_fields(&mut self, fields: &Fields<'_>) {
        let done = done_node(fields).map(Node::one_or_many).unwrap_or_default();
        match (fields.filled("pollUntilField"), fields.get("until")) {
            (Some(field), None) if done.is_empty() => self
                .report
                .error(field, "this poll has no value to wait for")
                .help("add `pollUntilValue`, such as \"SUCCESS\""),
            (None, Some(_)) => {
                for (name, key) in fields.filled_keys() {
                    if matches!(name, "pollUntilValue" | "pollFailValues") {
                        self.report
                            .error(key, format!("`{name}` needs `pollUntilField`"))
                            .help("name the field that holds the job's state");
                    }
                }
            }
            _ => {}
        }
        let spelling = |node: &Node<'_>| node.raw().trim_matches('"').to_lowercase();
        let done: std::collections::BTreeSet<_> = done.iter().map(spelling).collect();
        for state in fields
            .get("pollFailValues")
            .map(Node::one_or_many)
            .unwrap_or_default()
        {
            if done.contains(&spelling(&state)) {
                self.report
                    .error(
                        state,
                        format!("{} means both done and failed", quoted(&spelling(&state))),
                    )
                    .help("remove it from `pollUntilValue` or from `pollFailValues`");
            }
        }
    }

    fn warn_of_endless_poll(&mut self, fields: &Fields<'_>, until: &Condition) {
        let mut sees_failure = fields
            .filled("pollUntilField")
            .or(fields.get("failWhen"))
            .is_some();
        // An error status fails an HTTP poll by itself.
        until.visit(&mut |reference| {
            sees_failure |=
                reference.root == Root::Reply && reference.path.keys == ["raw", "status"];
        });
        if let Some(node) = fields.get("until").filter(|_| !sees_failure) {
            self.report
                .warning(
                    node,
                    "`until` without `failWhen` polls a failed job until the timeout",
                )
                .help("add a `failWhen` that recognises a failed job");
        }
    }

    fn polled_field(&mut self, node: Node<'_>) -> Option<Reference> {
        let text = node.text(self.report)?;
        let text = text.trim();
        let rooted = ["$reply", "$"].into_iter().find_map(|root| {
            text.strip_prefix(root)
                .filter(|rest| rest.starts_with(['.', '[']))
        });
        let written = match rooted {
            Some(rest) => rest.to_owned(),
            None if is_reference(text) || text.contains("${") => {
                let message = "`pollUntilField` is a path in this step's own reply";
                return self
                    .report
                    .fail(node, message, "write it like \"content.status\"");
            }
            None if text.starts_with(['.', '[']) => text.to_owned(),
            None => format!(".{text}"),
        };
        Some(Reference {
            root: Root::Reply,
            path: self.path(node, &written)?,
            text: format!("$reply{written}"),
        })
    }

    fn states(&mut self, node: Node<'_>) -> Option<Vec<Value>> {
        all(node
            .one_or_many()
            .into_iter()
            .map(|state| match state.kind() {
                Kind::Null | Kind::List | Kind::Object => {
                    state.expected("text, a number, true or false", self.report)
                }
                _ if state.as_str().is_some_and(|text| is_reference(&text)) => {
                    let help = "to compare with a reference, use `until` or `failWhen`";
                    self.report
                        .fail(state, "a state is a fixed value, not a template", help)
                }
                _ => Some(state.value(self.report)),
            }))
    }

    /// Zero and less stand for `default`, as in the original format.
    fn time_or(&mut self, node: Node<'_>, default: Duration) -> Option<Duration> {
        if node.number(self.report)? <= 0.0 {
            return Some(default);
        }
        Some(node.seconds(self.report)?.max(Duration::from_millis(1)))
    }

    fn backoff(&mut self, node: Node<'_>) -> Option<Backoff> {
        let fields = node.fields(BACKOFF_FIELDS, Unknown::Error, self.report)?;
        let jitter = fields
            .get("jitter")
            .and_then(|node| match node.number(self.report)? {
                share if (0.0..=1.0).contains(&share) => Some(share),
                _ => self.report.fail(
                    node,
                    "`jitter` is from 0 to 1",
                    "0.2 varies each interval by up to 20%",
                ),
            });
        let factor = fields.get("factor").and_then(|node| self.factor(node));
        Some(Backoff {
            factor: factor.unwrap_or(DEFAULT_FACTOR),
            max: fields.get("maxSec").and_then(|node| self.timeout(node)),
            jitter: jitter.unwrap_or(0.0),
        })
    }
}

/// `pollUntilValue`, where `false`, 0 and `""` are states like any other if there is a field.
fn done_node<'a>(fields: &Fields<'a>) -> Option<Node<'a>> {
    fields
        .filled("pollUntilField")
        .and(fields.get("pollUntilValue"))
}
