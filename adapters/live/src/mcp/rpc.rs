//! JSON-RPC 2.0 messages, to and from text.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, parse_server_json};

use super::error::{Error, METHOD_NOT_FOUND, Outcome, RpcError};

const VERSION_KEY: &str = r#""jsonrpc""#;
/// How many of a line's braces are tried as the start of a reply.
const STARTS_TRIED: usize = 16;

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    Response {
        id: Value,
        outcome: Outcome,
    },
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
}

/// The payloads stay raw at first, so that one which cannot be read still finds its request.
#[derive(Deserialize)]
struct Frame<'a> {
    jsonrpc: Option<IgnoredAny>,
    #[serde(default)]
    id: Value,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "null_included")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn null_included<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// The messages in one line, event or body. Text of any other kind holds none.
///
/// What was meant as a message and cannot be read is an error: if it were skipped, its request
/// would wait for good.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Message>, Fault> {
    messages(&String::from_utf8_lossy(bytes), |_| true)
}

/// The messages in a line of a process's stdout, and the rest of it. Logs end up there too, so a
/// message must say `jsonrpc`, and a reply may follow a print that lacked its line break.
pub(super) fn parse_line(line: &str) -> Result<(Vec<Message>, &str), Fault> {
    let declared = |text| messages(text, |frame| frame.jsonrpc.is_some());
    let whole = match declared(line) {
        Ok(messages) if !messages.is_empty() => return Ok((messages, "")),
        other => other,
    };
    let head = line.split_once(VERSION_KEY).map_or("", |(head, _)| head);
    let mut starts = head.match_indices('{').take(STARTS_TRIED);
    let recovered = starts.find_map(|(start, _)| {
        let (print, rest) = line.split_at_checked(start)?;
        let found = declared(rest).ok()?;
        // A request there is more likely our own, which the server has logged.
        matches!(found[..], [Message::Response { .. }]).then_some((found, print))
    });
    recovered.map_or(whole.map(|none| (none, line)), Ok)
}

fn messages(text: &str, counts: fn(&Frame<'_>) -> bool) -> Result<Vec<Message>, Fault> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let frames: serde_json::Result<Vec<Frame<'_>>> = if text.starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::from_str(text).map(|frame| vec![frame])
    };
    match frames {
        Ok(frames) => Ok(frames
            .into_iter()
            .filter(counts)
            .filter_map(Frame::message)
            .collect()),
        Err(error) if text.starts_with('{') && text.contains(VERSION_KEY) => {
            Err(unreadable(&error))
        }
        Err(_) => Ok(Vec::new()),
    }
}

impl Frame<'_> {
    fn message(self) -> Option<Message> {
        let id = self.id;
        let outcome = match (self.error, self.result) {
            // A log line, or a proxy's complaint.
            (Some(_), _) if id.is_null() && self.jsonrpc.is_none() => return None,
            (Some(error), _) => payload(error).and_then(|e| Err(RpcError::read(&e).into())),
            (None, Some(result)) => payload(result),
            (None, None) if self.method.is_none() && self.jsonrpc.is_some() && !id.is_null() => {
                let message = "a reply has neither a result nor an error; report this to the server's authors";
                Err(Error::new(Cause::Protocol, message))
            }
            (None, None) => {
                let method = self.method?;
                let params = self.params.and_then(|raw| payload(raw).ok());
                let params = params.unwrap_or_default();
                return Some(match id {
                    Value::Null => Message::Notification { method, params },
                    id => Message::Request { id, method, params },
                });
            }
        };
        Some(Message::Response { id, outcome })
    }
}

fn payload(raw: &RawValue) -> Outcome {
    parse_server_json(raw.get()).map_err(|error| unreadable(&error).into())
}

fn unreadable(error: &serde_json::Error) -> Fault {
    // serde_json has no other way to tell this error from the rest.
    if error.to_string().starts_with("recursion limit") {
        let message = "a reply reached the limit of JSON nested 128 deep";
        return Fault::new(Cause::Failed, message);
    }
    let message =
        format!("a reply is not valid JSON ({error}); report this to the server's authors");
    Fault::new(Cause::Protocol, message)
}

/// One of our own request ids, which some servers hand back as text.
pub(super) fn own_id(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

pub(super) fn request(id: u64, method: &str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

pub(super) fn initialized() -> String {
    json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string()
}

pub(super) fn cancellation(id: u64) -> String {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
        .to_string()
}

/// The response to a server's request; without a result, that we have no such method.
pub(super) fn response(id: &Value, result: Option<Value>) -> String {
    let unknown = json!({"code": METHOD_NOT_FOUND, "message": "Method not found"});
    match result {
        Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        None => json!({"jsonrpc": "2.0", "id": id, "error": unknown}),
    }
    .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(text: &str) -> Outcome {
        match parse(text.as_bytes()).unwrap().pop() {
            Some(Message::Response { outcome, .. }) => outcome,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_batch_holds_every_kind() {
        let batch = br#"[{"method":"a"},{"id":1,"method":"ping"},{"id":1,"result":null},{}]"#;
        assert!(matches!(
            parse(batch).unwrap()[..],
            [
                Message::Notification { .. },
                Message::Request { .. },
                Message::Response { .. }
            ]
        ));
    }

    #[test]
    fn a_null_beside_the_outcome_is_ignored() {
        let success = r#"{"id":1,"result":{"a":1},"error":null}"#;
        assert_eq!(outcome(success), Ok(json!({"a": 1})));
        let failure = r#"{"id":1,"result":null,"error":{"code":5,"message":"no"}}"#;
        assert_eq!(outcome(failure).unwrap_err().code(), Some(5));
    }

    #[test]
    fn half_a_surrogate_pair_is_a_replacement_character() {
        let reply = r#"{"id":1,"result":
            {"job":"J1","\udc00":["cut \ud83d","\ud83d\ud83d\ude00\n","\\ud83d\u00e9"]}}"#;
        let texts = ["cut \u{fffd}", "\u{fffd}😀\n", "\\ud83dé"];
        assert_eq!(outcome(reply), Ok(json!({"job": "J1", "\u{fffd}": texts})));
    }

    #[test]
    fn a_reply_is_found_after_a_print_but_not_after_a_broken_message() {
        let reply = r#"{"result":{"a":{}},"jsonrpc":"2.0","id":3}"#;
        for print in ["", "é...", "[1/2] {x} ", r#"{"level":30}"#] {
            let (id, outcome) = (json!(3), Ok(json!({"a": {}})));
            let expected = (vec![Message::Response { id, outcome }], print);
            assert_eq!(parse_line(&format!("{print}{reply}\r\n")), Ok(expected));
        }
        let logged = format!("got {}", request(3, "tools/call", &json!({})));
        assert_eq!(parse_line(&logged), Ok((Vec::new(), &*logged)));
        parse_line(&format!(r#"{{"jsonrpc":"2.0","id":2,"res{reply}"#)).unwrap_err();
    }

    #[test]
    fn depth_is_limited_without_losing_the_id() {
        let nested = |depth| {
            let (open, close) = ("[".repeat(depth), "]".repeat(depth));
            outcome(&format!(r#"{{"id":1,"result":{open}{close}}}"#))
        };
        assert!(nested(127).is_ok());
        for depth in [128, 100_000] {
            assert_eq!(nested(depth).unwrap_err().cause(), Cause::Failed);
        }
    }
}
