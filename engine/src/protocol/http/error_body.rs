//! The reason in the body of an HTTP error.

use serde_json::Value;

use crate::eval::excerpt;

const MAX_REASON_CHARS: usize = 600;
/// The XML parser recurses, so the number of tags bounds its depth.
const MAX_TAGS: usize = 100;
/// The fields that hold a reason. S3's others repeat the request, with its credentials.
#[rustfmt::skip]
const REASON_FIELDS: [&str; 17] = [
    "error", "code", "errorCode", "title", "field", "message", "msg", "errorMessage", "errorMsg",
    "error_message", "error_description", "description", "reason", "detail", "details", "errors",
    "invalid-params",
];

/// The server's own words, in one short line. Of a web page that is its title.
pub fn error_reason(body: &str) -> Option<String> {
    let body = body.trim_start_matches('\u{feff}').trim();
    let reason = match body.starts_with('<') {
        true => page_title(body).or_else(|| xml_reason(body))?,
        false => json_reason(body).unwrap_or_else(|| body.to_owned()),
    };
    let words = reason.split(|letter: char| letter.is_whitespace() || letter.is_control());
    let line = words.filter(|word| !word.is_empty()).take(MAX_REASON_CHARS);
    let line = line.collect::<Vec<_>>().join(" ");
    (!line.is_empty()).then(|| excerpt(&line, MAX_REASON_CHARS).into_owned())
}

fn page_title(body: &str) -> Option<String> {
    let (head, rest) = body.split_once("<title>")?;
    let is_page = head.to_ascii_lowercase().contains("html");
    Some(rest.split_once('<').filter(|_| is_page)?.0.to_owned())
}

fn xml_reason(body: &str) -> Option<String> {
    body.matches('<').nth(MAX_TAGS).is_none().then_some(())?;
    let document = roxmltree::Document::parse(body).ok()?;
    let is_reason = |name: &str| {
        REASON_FIELDS
            .iter()
            .any(|field| name.eq_ignore_ascii_case(field))
    };
    let fields = (document.descendants()).filter(|node| is_reason(node.tag_name().name()));
    let texts = fields.filter_map(|node| node.text()).map(str::trim);
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
    Some(texts.join(": "))
}

fn json_reason(body: &str) -> Option<String> {
    let mut parts = Vec::new();
    collect_reasons(&serde_json::from_str(body).ok()?, &mut parts);
    (!parts.is_empty()).then(|| parts.join(": "))
}

fn collect_reasons(json: &Value, parts: &mut Vec<String>) {
    match json {
        Value::String(text) if !text.is_empty() && parts.len() < 20 && !parts.contains(text) => {
            parts.push(text.clone());
        }
        Value::Array(items) => items.iter().for_each(|item| collect_reasons(item, parts)),
        Value::Object(fields) => {
            // FastAPI says in `loc` which value is wrong.
            let place = json["loc"].as_array().and_then(|place| place.last());
            place
                .into_iter()
                .for_each(|name| collect_reasons(name, parts));
            for wanted in REASON_FIELDS {
                let found = fields
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(wanted));
                found
                    .into_iter()
                    .for_each(|(_, value)| collect_nested(value, parts));
            }
        }
        _ => {}
    }
}

/// Rails and GitLab give an object of problems by field name.
fn collect_nested(value: &Value, parts: &mut Vec<String>) {
    let before = parts.len();
    collect_reasons(value, parts);
    if parts.len() == before && value.as_object().is_some_and(|fields| !fields.is_empty()) {
        parts.push(value.to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_shapes_give_their_words() {
        for (body, reason) in [
            (
                r#"{"error": {"message": "No such file", "type": "x"}}"#,
                "No such file",
            ),
            (
                r#"{"title": "Invalid", "detail": "Too\nlong", "status": 422}"#,
                "Invalid: Too long",
            ),
            (
                r#"{"detail": [{"loc": ["body", "n"], "msg": "Required"}]}"#,
                "n: Required",
            ),
            (
                r#"{"errors": [{"message": "a"}, {"message": "b"}]}"#,
                "a: b",
            ),
            (
                r#"{"message": {"name": ["is taken"]}}"#,
                r#"{"name":["is taken"]}"#,
            ),
            (
                r#"{"code": "NoSuchJob", "description": "Gone"}"#,
                "NoSuchJob: Gone",
            ),
            (r#"{"why": "unusual"}"#, r#"{"why": "unusual"}"#),
            (
                "<Error><Code>ExpiredToken</Code><Token-0>k</Token-0></Error>",
                "ExpiredToken",
            ),
            (
                "<!DOCTYPE html><title>Bad Gateway</title><p>x",
                "Bad Gateway",
            ),
            ("slow down\r\n", "slow down"),
        ] {
            assert_eq!(error_reason(body).as_deref(), Some(reason));
        }
        assert_eq!(error_reason(" "), None);
    }
}
