//! Formats a run's notices as the lines of a timeline.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::{Notice, Reply, Request, Update, call_value};
use stepgraph_schema::{Command, printable};

use crate::request_source::RequestSource;

/// The most characters that a line gives to one value.
const MAX_EXCERPT: usize = 160;

/// One line of a timeline: the time, the step, and what happened.
pub(crate) fn line(at: Duration, step: impl fmt::Display, what: &str) -> String {
    let (at, step) = (Seconds(at).to_string(), step.to_string());
    format!("{at:>10}  {step:<8} {}", printable(what))
}

/// The line for `notice`, or `None` if a timeline leaves it out.
pub fn notice_line(command: &Command, at: Duration, notice: &Notice) -> Option<String> {
    let (step, what) = match notice {
        Notice::Sent {
            attempt, request, ..
        } => {
            let source = RequestSource::of(command.pipeline(), attempt.step(), request);
            let role = source.and_then(|source| source.role.field());
            let role = role.map(|role| format!("{role}: ")).unwrap_or_default();
            (
                attempt.step(),
                format!("> {role}{}", describe_request(request)),
            )
        }
        Notice::Settled {
            attempt, outcome, ..
        } => {
            let what = outcome
                .as_ref()
                .map_or_else(ToString::to_string, describe_reply);
            (attempt.step(), format!("< {what}"))
        }
        Notice::Progress {
            attempt,
            update: Update::Message(text) | Update::Warning(text),
            ..
        } => (attempt.step(), format!("< {}", excerpt(text))),
        Notice::Cancelled { attempt, .. } => (attempt.step(), "gives up on the request".into()),
        Notice::Waiting { step, delay, .. } => (*step, format!("waits {}", Seconds(*delay))),
        Notice::Retrying { step, delay, .. } => {
            (*step, format!("tries again in {}", Seconds(*delay)))
        }
        Notice::Link { step, url, .. } => (*step, format!("has the link {}", excerpt(url))),
        Notice::Done { step, .. } => (*step, "done".into()),
        Notice::JobCancelled { step, .. } => (*step, "its job is cancelled".into()),
        Notice::Skipped { step, .. } => (*step, "skipped".into()),
        Notice::Failed {
            failure, tolerated, ..
        } => {
            let verb = if *tolerated { "tolerated" } else { "failed" };
            let step = failure.step.map(|step| format!("step {step}"));
            let what = format!("{verb}: {failure}");
            return Some(line(at, step.unwrap_or_default(), &what));
        }
        Notice::Resumed { resend, .. } => {
            let what = if *resend { " with --resend" } else { "" };
            return Some(line(at, "", &format!("resumed{what}")));
        }
        _ => return None,
    };
    Some(line(at, format_args!("step {step}"), &what))
}

fn describe_request(request: &Request) -> String {
    match request {
        Request::Call(call) => format!("{} {}", call.tool, excerpt(&call.arguments)),
        Request::Http(call) => {
            let (sent, mut text) = (
                call.to_json(),
                format!("{} {}", call.method, excerpt(&call.url)),
            );
            for body in ["json", "form", "multipart", "body"]
                .iter()
                .filter_map(|name| sent.get(name))
            {
                text += &format!(" {}", excerpt(body));
            }
            text
        }
        Request::CancelTask { id, .. } => format!("cancel: task {}", excerpt(id)),
        Request::Task { id, .. } => format!("task {}", excerpt(id)),
        Request::Resource { uri, .. } => format!("resource {}", excerpt(uri)),
        Request::Download(download) => format!("GET {}", excerpt(&download.url)),
        Request::Save(save) => format!("save {} bytes", save.bytes.len()),
        _ => "a request".into(),
    }
}

fn describe_reply(reply: &Reply) -> String {
    match reply {
        Reply::Result(raw) if let Some(body) = http_body(raw) => {
            let mut text = format!("HTTP {}", raw["status"]);
            if let Some(location) = raw["headers"]["location"].as_str() {
                text += &format!(", Location {}", excerpt(&location));
            }
            match serde_json::from_str::<Value>(body) {
                _ if body.is_empty() => text,
                Ok(json) => format!("{text} {}", excerpt(&json)),
                Err(_) => format!("{text} {}", excerpt(&Value::from(body))),
            }
        }
        Reply::Result(raw) if raw.get("contents").is_some() => excerpt(raw),
        Reply::Result(raw) => {
            let failed = raw.get("isError") == Some(&Value::Bool(true));
            let mark = if failed { "isError " } else { "" };
            format!("{mark}{}", excerpt(&call_value(raw)["content"]))
        }
        Reply::Task(task) => format!("task {}: {}", excerpt(&task.id), excerpt(&task.status)),
        Reply::File { path, size, .. } => format!("{path}, {size} bytes"),
        _ => "a reply".into(),
    }
}

/// The body, if `result` is an HTTP response and not an MCP result.
fn http_body(result: &Value) -> Option<&str> {
    let is_http = result["status"].is_u64() && result["headers"].is_object();
    result["body"].as_str().filter(|_| is_http)
}

fn excerpt(value: &impl fmt::Display) -> String {
    let mut text = value.to_string();
    if let Some((end, _)) = text.char_indices().nth(MAX_EXCERPT) {
        text.truncate(end);
        text.push('…');
    }
    text
}

/// A time to the millisecond, such as `2 s` or `0.25 s`.
pub(crate) struct Seconds(pub(crate) Duration);

impl fmt::Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} s", seconds(self.0))
    }
}

pub(crate) fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}
