//! The reason that a storage service gives when it refuses a download.

use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::Download;
use stepgraph_schema::mask::Masker;

use crate::clock::within;
use crate::http::{Address, Response};

/// The status is the answer. The body only explains it, and is not waited for long.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_REASON_CHARS: usize = 300;
/// The fields that hold a reason. S3's others repeat the request, with its credentials.
const REASON_FIELDS: [&str; 10] = [
    "error",
    "errors",
    "code",
    "title",
    "message",
    "msg",
    "error_description",
    "reason",
    "detail",
    "details",
];

/// One short line, without the credentials of `download` or of the link that it led to.
pub(super) async fn read_reason(response: &mut Response, download: &Download) -> Option<String> {
    response.decompress();
    let body = within(READ_TIMEOUT, response.bytes(MAX_BODY_BYTES)).await?;
    let body = String::from_utf8(body.ok()?).ok()?;
    let reason = extract_reason(body.trim_start_matches('\u{feff}').trim())?;

    let mut masker = Masker::default();
    let link = Address::parse(&download.url).ok();
    for address in link.iter().chain([response.address()]) {
        address.add_secrets_to(&mut masker);
    }
    for (_, value) in &download.headers {
        masker.add(value);
    }
    let reason = masker.mask(&reason);
    let words: Vec<_> = reason
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    let line = words.join(" ");
    let ellipsis = line.chars().nth(MAX_REASON_CHARS).map_or("", |_| "…");
    (!line.is_empty()).then(|| format!("{line:.MAX_REASON_CHARS$}{ellipsis}"))
}

/// A web page has no reason that could be told from the rest of its text.
fn extract_reason(body: &str) -> Option<String> {
    if body.starts_with('<') {
        return xml_reason(body);
    }
    let mut parts = Vec::new();
    if let Ok(json) = serde_json::from_str(body) {
        collect_json_reasons(&json, &mut parts);
    }
    Some(match parts.is_empty() {
        true => body.to_owned(),
        false => parts.join(": "),
    })
}

fn xml_reason(body: &str) -> Option<String> {
    // The parser recurses, so the number of tags bounds its depth.
    if body.matches('<').count() > 100 {
        return None;
    }
    let document = roxmltree::Document::parse(body).ok()?;
    if document
        .root_element()
        .tag_name()
        .name()
        .eq_ignore_ascii_case("html")
    {
        return None;
    }
    let fields = (document.descendants()).filter(|node| is_reason(node.tag_name().name()));
    let texts = fields.filter_map(|node| node.text()).map(str::trim);
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
    Some(texts.join(": "))
}

fn collect_json_reasons(json: &Value, parts: &mut Vec<String>) {
    match json {
        Value::String(text) if !text.is_empty() && !parts.contains(text) => {
            parts.push(text.clone())
        }
        Value::Array(items) => (items.iter()).for_each(|item| collect_json_reasons(item, parts)),
        Value::Object(fields) => {
            for wanted in REASON_FIELDS {
                let found = fields
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(wanted));
                found
                    .into_iter()
                    .for_each(|(_, value)| collect_json_reasons(value, parts));
            }
        }
        _ => {}
    }
}

fn is_reason(name: &str) -> bool {
    (REASON_FIELDS.iter()).any(|field| field.eq_ignore_ascii_case(name))
}
