//! Reading JSON that a server wrote.

use serde_json::Value;

/// Parses `json`, with U+FFFD in place of half a surrogate pair.
pub fn parse_server_json(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&without_lone_surrogates(json)))
}

/// JavaScript writes half a surrogate pair where a string was cut inside an emoji. JSON allows
/// that, and serde_json does not.
fn without_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(json.len());
    let mut rest = json;
    while let Some((plain, escaped)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let (length, is_lone) = match (unit(escaped), escaped.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, false),
            (Some(0xD800..0xE000), _) => (6, true),
            _ => (2, false),
        };
        let (escape, after) = escaped.split_at_checked(length).unwrap_or((escaped, ""));
        mended.extend([plain, if is_lone { "\u{fffd}" } else { escape }]);
        rest = after;
    }
    mended + rest
}
