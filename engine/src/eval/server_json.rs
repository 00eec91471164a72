//! Reading JSON that a server wrote.

use serde_json::Value;

use crate::rules::Rules;

/// Parses `json`, with U+FFFD in place of half a surrogate pair, and null in place of `NaN`.
pub fn parse_server_json(json: &str) -> serde_json::Result<Value> {
    parse_json(json, Rules::CURRENT)
}

pub(crate) fn parse_json(json: &str, rules: &Rules) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|_| {
        let json = without_lone_surrogates(json);
        if rules.reads_loose_json {
            serde_json::from_str(&without_non_finite_numbers(&json))
        } else {
            serde_json::from_str(&json)
        }
    })
}

pub(crate) fn starts_like_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

/// Python writes `NaN`, `Infinity` and `-Infinity`, which JSON does not have.
fn without_non_finite_numbers(json: &str) -> String {
    let mut repaired = String::with_capacity(json.len());
    let (mut rest, mut in_string, mut is_escaped) = (json, false, false);
    while let Some(letter) = rest.chars().next() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        if !in_string && let Some(after) = words.find_map(|word| rest.strip_prefix(word)) {
            repaired.push_str("null");
            rest = after;
            continue;
        }
        in_string ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        repaired.push(letter);
        rest = rest.get(letter.len_utf8()..).unwrap_or_default();
    }
    repaired
}

/// JavaScript writes half a surrogate pair where a string was cut inside an emoji. JSON allows
/// that, and serde_json does not.
fn without_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut repaired = String::with_capacity(json.len());
    let mut rest = json;
    while let Some((plain, escaped)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let (length, is_lone) = match (unit(escaped), escaped.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, false),
            (Some(0xD800..0xE000), _) => (6, true),
            _ => (2, false),
        };
        let (escape, after) = escaped.split_at_checked(length).unwrap_or((escaped, ""));
        repaired.extend([plain, if is_lone { "\u{fffd}" } else { escape }]);
        rest = after;
    }
    repaired + rest
}
