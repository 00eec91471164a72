//! Finds the JSON-RPC messages in a server's output, which may hold logs and other text too.

use serde_json::Value;
use stepgraph_engine::{Cause, Fault};

use crate::jsonrpc::{self, Entry, Message, ResponseError};

const VERSION_KEY: &str = r#""jsonrpc""#;
/// How many of a line's braces are tried as the start of a reply.
const STARTS_TRIED: usize = 16;
/// Far more than is shown: a secret that this limit cuts in two cannot be masked.
const QUOTED_CHARS: usize = 32 << 10;

/// The messages in one event or body. Text of any other kind holds none.
///
/// What was meant as a message and cannot be read is an error: if it were skipped, its request
/// would wait for ever.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Message>, Fault> {
    parse_where(&String::from_utf8_lossy(bytes), |_| true)
}

/// The messages in a line of a process's stdout, and the rest of it. Logs end up there too, so a
/// message must say `jsonrpc`, and a reply may follow a print that lacked its line break.
pub(super) fn parse_line(line: &str) -> Result<(Vec<Message>, &str), Fault> {
    let parse_versioned = |text| parse_where(text, |entry| entry.has_version);
    let whole = match parse_versioned(line) {
        Ok(messages) if !messages.is_empty() => return Ok((messages, "")),
        other => other,
    };
    let head = line.split_once(VERSION_KEY).map_or("", |(head, _)| head);
    let mut starts = head.match_indices('{').take(STARTS_TRIED);
    let recovered = starts.find_map(|(start, _)| {
        let (print, rest) = line.split_at_checked(start)?;
        let found = parse_versioned(rest).ok()?;
        // A request there is more likely our own, which the server has logged.
        matches!(found[..], [Message::Response { .. }]).then_some((found, print))
    });
    recovered.map_or(whole.map(|none| (none, line)), Ok)
}

fn parse_where(text: &str, keep: fn(&Entry) -> bool) -> Result<Vec<Message>, Fault> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let first_entry = text.strip_prefix('[').unwrap_or(text).trim_start();
    match jsonrpc::parse(text) {
        Ok(frame) => Ok((frame.entries.into_iter())
            .filter(keep)
            .filter_map(into_message)
            .collect()),
        Err(error) if first_entry.starts_with('{') && text.contains(VERSION_KEY) => {
            let mut fault = unreadable_reply(&error.to_string());
            fault.message += ". It reads: ";
            fault.message.extend(text.chars().take(QUOTED_CHARS));
            Err(fault)
        }
        Err(_) => Ok(Vec::new()),
    }
}

/// Drops JSON that only resembles a response, such as a log line or a proxy's error.
fn into_message(entry: Entry) -> Option<Message> {
    match entry.message {
        Message::Response {
            id,
            outcome: Err(ResponseError::Missing),
        } if id.is_null() || !entry.has_version => None,
        Message::Response {
            id: Value::Null,
            outcome: Err(_),
        } if !entry.has_version => None,
        Message::Request {
            id: Value::Null,
            method,
            params,
        } => Some(Message::Notification { method, params }),
        message => Some(message),
    }
}

pub(super) fn unreadable_reply(parser_error: &str) -> Fault {
    // serde_json has no other way to tell this error from the rest.
    if parser_error.starts_with("recursion limit") {
        let message = "a reply reached the limit of JSON nested 128 deep";
        return Fault::new(Cause::Failed, message);
    }
    let message =
        format!("a reply is not valid JSON ({parser_error}); report this to the server's authors");
    Fault::new(Cause::Protocol, message)
}

/// One of our own request ids, which some servers hand back as text.
pub(super) fn own_id(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::jsonrpc::RpcResult;
    use crate::mcp::error::{Error, Outcome};

    fn outcome(text: &str) -> Outcome {
        match parse(text.as_bytes()).unwrap().pop() {
            Some(Message::Response { outcome, .. }) => {
                outcome.map(RpcResult::into_value).map_err(Error::from)
            }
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
            let (id, outcome) = (json!(3), Ok(RpcResult::Parsed(json!({"a": {}}))));
            let expected = (vec![Message::Response { id, outcome }], print);
            assert_eq!(parse_line(&format!("{print}{reply}\r\n")), Ok(expected));
        }
        let logged = format!("got {}", jsonrpc::request(3, "tools/call", &json!({})));
        assert_eq!(parse_line(&logged), Ok((Vec::new(), &*logged)));
        parse_line(&format!(r#"{{"jsonrpc":"2.0","id":2,"res{reply}"#)).unwrap_err();
    }

    #[test]
    fn a_broken_reply_is_an_error_that_quotes_it_also_in_a_batch() {
        let broken = r#"{"jsonrpc":"2.0","id":1,"result":{'a':1}}"#;
        for line in [broken.to_owned(), format!("[ {broken}]")] {
            let fault = parse_line(&line).unwrap_err();
            assert!(fault.message.ends_with(&line), "{fault}");
        }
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
