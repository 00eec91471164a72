//! Lists of steps, and the fields that every step has.

use std::time::Duration;

use super::step_type::Type;
use super::upload::step_source;
use super::{Level, Parser, all};
use crate::json::{Fields, Node, Unknown};
use crate::model::{Action, MAX_STEPS, OnError, Retry, Step, StepRef};
use crate::text::quoted;

#[rustfmt::skip]
pub(crate) const STEP_FIELDS: &[&str] = &[
    "type", "id", "when", "after", "forEach", "concurrency", "steps", "onError", "retry",
    "timeoutSec", "tool", "args", "server", "idempotent", "failWhen", "failMessage", "retryWhen",
    "paginate", "pollUntilField", "pollUntilValue", "pollFailValues", "until", "pollIntervalSec",
    "pollBackoff", "pollTimeoutSec", "downloadURLField", "outputFlag", "filename", "headers",
    "value", "as", "checkSuccess", "url", "method", "query", "json", "form", "multipart", "body",
    "acceptStatus", "sha256", "md5", "idempotencyKey", "lookup", "cancel", "pollDelaySec",
];
pub(crate) const RETRY_FIELDS: &[&str] = &["attempts", "delaySec", "factor", "maxDelaySec"];

impl Step {
    /// A step with nothing but its action.
    pub(crate) fn bare(action: Action) -> Self {
        Self {
            id: None,
            when: None,
            after: None,
            on_error: OnError::Fail,
            retry: Retry::default(),
            timeout: None,
            action,
        }
    }
}

impl Parser<'_> {
    /// Reads a `pipeline`. Afterwards templates can refer to all of its steps.
    pub(crate) fn pipeline(&mut self, list: Node<'_>) -> Option<Vec<Step>> {
        let nodes = self.step_nodes(list)?;
        self.scope.top = self.level(&nodes);
        all(nodes.into_iter().map(|node| {
            let step = self.step(node);
            self.scope.top.current += 1;
            step
        }))
    }

    /// Lets templates refer to the one call of a plain command.
    pub(crate) fn plain_call(&mut self) {
        (self.scope.top.len, self.scope.top.current) = (1, 1);
    }

    pub(super) fn step_nodes<'n>(&mut self, list: Node<'n>) -> Option<Vec<Node<'n>>> {
        let room = MAX_STEPS.checked_sub(self.steps_read)?;
        let nodes: Vec<_> = list.items().take(room + 1).collect();
        self.steps_read += nodes.len();
        if let Some(excess) = nodes.get(room) {
            let message = "this pipeline has more than the limit of 100,000 steps";
            return self
                .report
                .fail(*excess, message, "use `forEach`, or split the command");
        }
        if nodes.is_empty() {
            return self.report.fail(
                list,
                "expected a list of at least one step",
                "write [{\"tool\": …}]",
            );
        }
        Some(nodes)
    }

    pub(super) fn level(&mut self, nodes: &[Node<'_>]) -> Level {
        let mut level = Level {
            len: nodes.len(),
            sources: nodes.iter().copied().map(step_source).collect(),
            ..Level::default()
        };
        for (index, node) in nodes.iter().enumerate() {
            let (Some(at), Some(id)) = (node.get("id"), node.get_word("id")) else {
                continue;
            };
            let allowed = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '-');
            if !id.chars().all(allowed) || id.chars().all(|letter| letter.is_ascii_digit()) {
                self.report
                    .error(at, format!("{} cannot be a step's id", quoted(&id)))
                    .help("use letters, digits, `_` and `-`, and not digits alone");
            } else if level.ids.contains_key(&id) || self.scope.top.ids.contains_key(&id) {
                self.report
                    .error(at, format!("another step has the id {}", quoted(&id)))
                    .help("give each step its own id");
            } else {
                level.ids.insert(id, index);
            }
        }
        level
    }

    pub(super) fn step(&mut self, node: Node<'_>) -> Option<Step> {
        let fields = node.fields(STEP_FIELDS, Unknown::Error, self.report)?;
        let on_error = [("fail", OnError::Fail), ("continue", OnError::Continue)];
        let on_error = fields
            .filled("onError")
            .and_then(|node| node.choice(&on_error, self.report));
        let id = fields.word("id", self.report);
        let when = fields.get("when").and_then(|node| self.condition(node));
        let after = fields.get("after").and_then(|node| self.after(node));
        let retry = fields
            .get("retry")
            .and_then(|node| self.retry(node))
            .unwrap_or_default();
        let timeout = fields.get("timeoutSec").and_then(|node| self.timeout(node));
        let kind = self.type_of(&fields)?;
        let action = match fields.get("forEach") {
            Some(items) => self.for_each(&fields, kind, items, retry, timeout),
            None => {
                for (name, key) in fields.filled_keys() {
                    if matches!(name, "steps" | "concurrency") {
                        self.report
                            .error(key, format!("`{name}` needs `forEach`"))
                            .help("add `forEach` with the list of items");
                    }
                }
                self.action(&fields, kind)
            }
        };
        Some(Step {
            id,
            when,
            after,
            on_error: on_error.unwrap_or_default(),
            retry,
            timeout,
            action: action?,
        })
    }

    pub(super) fn action(&mut self, fields: &Fields<'_>, kind: Type) -> Option<Action> {
        Some(match kind {
            Type::Call | Type::Poll => {
                Action::Call(Box::new(self.call(fields, kind == Type::Poll)?))
            }
            Type::Download => Action::Download(Box::new(self.download(fields)?)),
            Type::Save => Action::Save(Box::new(self.save(fields)?)),
            Type::Group => {
                let help = "nested steps run once for each item of `forEach`";
                let empty = fields.get("steps").filter(|steps| steps.is_blank())?;
                return self.report.fail(empty, "`steps` is empty", help);
            }
        })
    }

    fn after(&mut self, list: Node<'_>) -> Option<Vec<StepRef>> {
        let mut steps = all(list.one_or_many().into_iter().map(|node| {
            let name = node.scalar(self.report)?;
            self.earlier_step(node, name.trim().trim_start_matches("$step."))
        }))?;
        steps.sort_unstable();
        steps.dedup();
        Some(steps)
    }

    pub(super) fn retry(&mut self, node: Node<'_>) -> Option<Retry> {
        let fields = node.fields(RETRY_FIELDS, Unknown::Error, self.report)?;
        let attempts = fields
            .get("attempts")
            .and_then(|node| node.count(1, self.report));
        Some(Retry {
            attempts: attempts.map(|count| u32::try_from(count).unwrap_or(u32::MAX)),
            delay: fields
                .get("delaySec")
                .and_then(|node| node.seconds(self.report)),
            factor: fields.get("factor").and_then(|node| self.factor(node)),
            max_delay: fields
                .get("maxDelaySec")
                .and_then(|node| node.seconds(self.report)),
        })
    }

    pub(super) fn factor(&mut self, node: Node<'_>) -> Option<f64> {
        match node.number(self.report)? {
            factor if factor >= 1.0 => Some(factor),
            _ => self.report.fail(
                node,
                "`factor` is less than 1",
                "1 keeps the delay, and 2 doubles it",
            ),
        }
    }

    /// A time of at least a millisecond.
    pub(super) fn timeout(&mut self, node: Node<'_>) -> Option<Duration> {
        match node.seconds(self.report)? {
            time if time >= Duration::from_millis(1) => Some(time),
            _ => self.report.fail(
                node,
                "expected at least 0.001 seconds",
                "leave it out for the default",
            ),
        }
    }
}
