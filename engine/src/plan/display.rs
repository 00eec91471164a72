//! Parsed templates and conditions, put back into words.

use serde_json::{Value, json};
use stepgraph_schema::model::{Comparison, Condition, KeyPlace, Part, SaveAs, Template, Test};

use crate::eval::text_of;

/// `template` as JSON that reads like its source.
pub(crate) fn template_json(template: &Template) -> Value {
    match template {
        Template::Literal(value) => value.clone(),
        Template::Reference(reference) => reference.text.as_str().into(),
        Template::Text(parts) => parts.iter().map(part_text).collect::<String>().into(),
        Template::List(items) => items.iter().map(template_json).collect(),
        Template::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key, template_json(field)))
            .collect(),
        Template::First(choices) => {
            json!({"$first": choices.iter().map(template_json).collect::<Value>()})
        }
        Template::Match {
            pattern,
            input,
            all,
        } => {
            let mut operator = json!({"$match": pattern.as_str(), "in": template_json(input)});
            if *all {
                operator["all"] = true.into();
            }
            operator
        }
        Template::Parse(input) => json!({"$parse": template_json(input)}),
        Template::Arguments => "the flags".into(),
    }
}

pub(super) fn part_text(part: &Part) -> String {
    match part {
        Part::Literal(text) => text.clone(),
        Part::Reference {
            reference,
            percent_encode,
        } => {
            let filter = if *percent_encode { "|url" } else { "" };
            format!("${{{}{filter}}}", reference.text.trim_start_matches('$'))
        }
    }
}

pub(super) fn template_text(template: &Template) -> String {
    text_of(&template_json(template)).into_owned()
}

pub(crate) fn condition_text(condition: &Condition) -> String {
    let joined = |parts: &[Condition], word| {
        format!(
            "({})",
            parts
                .iter()
                .map(condition_text)
                .collect::<Vec<_>>()
                .join(word)
        )
    };
    match condition {
        Condition::All(parts) => joined(parts, " and "),
        Condition::Any(parts) => joined(parts, " or "),
        Condition::Not(inner) => format!("not {}", condition_text(inner)),
        Condition::Test { value, test } => format!("{} {}", template_text(value), test_text(test)),
    }
}

fn test_text(test: &Test) -> String {
    let (operator, operand) = match test {
        Test::Exists(true) => return "exists".into(),
        Test::Exists(false) => return "does not exist".into(),
        Test::Matches(pattern) => return format!("matches /{pattern}/"),
        Test::Equals(operand) => ("=", operand),
        Test::In(operand) => ("in", operand),
        Test::Compare(Comparison::Greater, operand) => (">", operand),
        Test::Compare(Comparison::GreaterOrEqual, operand) => (">=", operand),
        Test::Compare(Comparison::Less, operand) => ("<", operand),
        Test::Compare(Comparison::LessOrEqual, operand) => ("<=", operand),
    };
    format!("{operator} {}", template_text(operand))
}

pub(crate) fn save_format(format: SaveAs) -> &'static str {
    match format {
        SaveAs::Json => "json",
        SaveAs::JsonLines => "jsonl",
        SaveAs::Text => "text",
        SaveAs::Base64 => "base64",
        SaveAs::Block => "block",
    }
}

pub(super) fn key_place_text(place: &KeyPlace) -> String {
    match place {
        KeyPlace::Header(name) => format!("header {name}"),
        KeyPlace::Query(name) => format!("query {name}"),
        KeyPlace::Argument(path) => format!("argument {path}"),
    }
}
