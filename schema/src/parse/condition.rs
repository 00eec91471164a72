//! Conditions: one test of a value, or `all`, `any` and `not` of others.

use super::{Parser, all};
use crate::json::{Fields, Kind, Node, Unknown};
use crate::model::{Comparison, Condition, Template, Test};

pub(crate) const CONDITION_FIELDS: &[&str] = &[
    "value", "equals", "in", "matches", "exists", "gt", "gte", "lt", "lte", "all", "any", "not",
];

const EXAMPLE: &str = "write one as {\"value\": \"$reply.status\", \"equals\": \"done\"}; the \
                       tests are equals, in, matches, exists, gt, gte, lt and lte";

impl Parser<'_> {
    pub(super) fn condition(&mut self, node: Node<'_>) -> Option<Condition> {
        if node.kind() != Kind::Object {
            return self.report.fail(
                node,
                format!("expected a condition, found {}", node.kind()),
                EXAMPLE,
            );
        }
        let errors = self.report.errors();
        let fields = node.fields(CONDITION_FIELDS, Unknown::Error, self.report)?;
        let mut verbs = CONDITION_FIELDS
            .iter()
            .filter(|name| **name != "value")
            .filter_map(|name| Some((*name, fields.written(name)?)));
        let (verb, operand) = match (verbs.next(), verbs.next()) {
            (Some(verb), None) => verb,
            // A misspelt test has been reported already.
            (None, _) if self.report.errors() > errors => return None,
            (None, _) => {
                return self
                    .report
                    .fail(node, "this condition has no test", EXAMPLE);
            }
            (Some((first, _)), Some((second, at))) => {
                let message = format!("this condition has both `{first}` and `{second}`");
                return self.report.fail(
                    at,
                    message,
                    "give each its own condition, in {\"all\": […]}",
                );
            }
        };
        match (verb, fields.written("value")) {
            ("all" | "any" | "not", Some(value)) => {
                let help = "move it into each condition inside";
                self.report.fail(
                    value,
                    format!("`value` has no meaning beside `{verb}`"),
                    help,
                )
            }
            ("all", None) => self.conditions(operand).map(Condition::All),
            ("any", None) => self.conditions(operand).map(Condition::Any),
            ("not", None) => Some(Condition::Not(Box::new(self.condition(operand)?))),
            _ => self.test_of_value(&fields, verb, operand),
        }
    }

    fn conditions(&mut self, node: Node<'_>) -> Option<Vec<Condition>> {
        if node.items().next().is_none() {
            return self
                .report
                .fail(node, "expected a list of at least one condition", EXAMPLE);
        }
        all(node.items().map(|item| self.condition(item)))
    }

    fn test_of_value(
        &mut self,
        fields: &Fields<'_>,
        verb: &str,
        operand: Node<'_>,
    ) -> Option<Condition> {
        let test = self.test(verb, operand);
        let node = fields.require("value", self.report)?;
        let value = if verb == "exists" {
            self.template(node)
        } else {
            self.template_without_secrets(node)
        };
        let condition = Condition::Test {
            value: Box::new(value?),
            test: Box::new(test?),
        };
        let mut constant = true;
        condition.visit(&mut |_| constant = false);
        if constant {
            self.report
                .warning(node, "this condition always gives the same answer")
                .help("to read a value, start with `$reply.`, `$step.` or `$flag.`");
        }
        Some(condition)
    }

    fn test(&mut self, verb: &str, operand: Node<'_>) -> Option<Test> {
        let comparison = match verb {
            "matches" => return self.pattern(operand).map(Test::Matches),
            "exists" => return operand.boolean(self.report).map(Test::Exists),
            "equals" => return self.template(operand).map(Test::Equals),
            "in" => {
                let list = self.template(operand)?;
                return match &list {
                    Template::Literal(value) if value.is_array() => Some(Test::In(list)),
                    Template::Literal(_) | Template::Text(_) | Template::Object(_) => self
                        .report
                        .fail(operand, "`in` takes a list", "for one value, use `equals`"),
                    _ => Some(Test::In(list)),
                };
            }
            "gt" => Comparison::Greater,
            "gte" => Comparison::GreaterOrEqual,
            "lt" => Comparison::Less,
            _ => Comparison::LessOrEqual,
        };
        let bound = self.template(operand)?;
        if matches!(bound, Template::Literal(_)) && operand.kind() != Kind::Object {
            operand.number(self.report)?;
        }
        Some(Test::Compare(comparison, bound))
    }
}
