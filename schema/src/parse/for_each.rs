//! Steps with `forEach`.

use std::time::Duration;

use serde_json::Value;

use super::step_type::Type;
use super::{Level, Parser, all};
use crate::json::{Fields, Node};
use crate::model::{Action, ForEach, MAX_ITEMS, Retry, Step, Template};

const DEFAULT_CONCURRENCY: usize = 4;

impl Parser<'_> {
    pub(super) fn for_each(
        &mut self,
        fields: &Fields<'_>,
        kind: Type,
        items: Node<'_>,
        retry: Retry,
        timeout: Option<Duration>,
    ) -> Option<Action> {
        if self.scope.nested.is_some() {
            let help =
                "collect the items in one for-each, then iterate over its result in a later one";
            return self
                .report
                .fail(items, "a for-each cannot stand inside a for-each", help);
        }
        let template = self.template(items);
        if matches!(&template, Some(Template::Literal(Value::Array(list))) if list.len() > MAX_ITEMS)
        {
            self.report
                .error(items, "this list has more than the limit of 100,000 items");
        }
        let source = template.as_ref().map(|list| self.source_of(list));
        self.scope.item_source = source.unwrap_or_default();
        let concurrency = fields
            .get("concurrency")
            .and_then(|node| node.count(1, self.report));
        let steps = match fields.get("steps") {
            Some(list) => self.nested_steps(list),
            None => {
                self.scope.nested = Some(Level::default());
                self.action(fields, kind)
                    .map(|action| vec![Step::bare(action)])
            }
        };
        self.scope.nested = None;
        let mut steps = steps?;
        for step in &mut steps {
            step.timeout = step.timeout.or(timeout);
            step.retry = Retry {
                attempts: step.retry.attempts.or(retry.attempts),
                delay: step.retry.delay.or(retry.delay),
                factor: step.retry.factor.or(retry.factor),
                max_delay: step.retry.max_delay.or(retry.max_delay),
            };
        }
        Some(Action::ForEach(Box::new(ForEach {
            items: template?,
            concurrency: concurrency
                .map_or(DEFAULT_CONCURRENCY, |n| n.min(MAX_ITEMS as u64) as usize),
            steps,
        })))
    }

    fn nested_steps(&mut self, list: Node<'_>) -> Option<Vec<Step>> {
        let nodes = self.step_nodes(list)?;
        self.scope.nested = Some(self.level(&nodes));
        all(nodes.into_iter().map(|node| {
            let step = self.step(node);
            self.scope.nested.as_mut()?.current += 1;
            step
        }))
    }
}
