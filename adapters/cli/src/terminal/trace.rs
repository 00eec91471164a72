//! `--verbose`: what was sent, what came back and what was decided, on stderr.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use stepgraph_engine::{Fault, Notice, Plan, Reply, Request, StepId, Update, call_value};
use stepgraph_live::Runner;
use stepgraph_schema::Inputs;
use stepgraph_schema::mask::Masker;

use crate::terminal::{console, text};

const MAX_LINE_CHARS: usize = 2_000;
/// The headers of a response that bear on what the run does next.
const SHOWN_HEADERS: [&str; 2] = ["location", "retry-after"];

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
/// The values of secret flags, which a server may write to its stderr.
static SECRETS: LazyLock<Mutex<Masker>> = LazyLock::new(Mutex::default);

pub(crate) fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
    if log::set_logger(&TransportLog).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}

pub(crate) fn is_enabled() -> bool {
    IS_ENABLED.load(Ordering::Relaxed)
}

/// Masks these values in every later line.
pub(crate) fn add_secrets<'a>(values: impl IntoIterator<Item = &'a Value>) {
    for value in values.into_iter().filter(|_| is_enabled()) {
        if let Value::Array(items) = value {
            add_secrets(items);
        } else {
            let mut secrets = SECRETS.lock().unwrap_or_else(PoisonError::into_inner);
            secrets.add(&text::from_value(value));
        }
    }
}

pub(crate) fn add_secret_flags(inputs: &Inputs) {
    add_secrets((inputs.secrets.iter()).filter_map(|name| inputs.flags.get(name)));
}

/// Writes the line for a notice of a run of `runner`, which may be a batch's `row`.
pub(crate) fn notice(runner: &Runner, plan: &Plan, row: Option<&str>, notice: &Notice) {
    if is_enabled()
        && let Some(line) = describe(plan, notice)
    {
        let row = row.map(|key| format!("row {key}, ")).unwrap_or_default();
        write(&runner.mask(&(row + &line)));
    }
}

/// Masking comes before cutting, which could leave half a secret.
fn write(line: &str) {
    let mut line = (SECRETS.lock().unwrap_or_else(PoisonError::into_inner)).mask(line);
    if let Some((end, _)) = line.char_indices().nth(MAX_LINE_CHARS) {
        line.replace_range(end.., "…");
    }
    if console::prints_events() {
        console::event("trace", [("message", line.into())]);
    } else {
        let (now, line) = (Timestamp::now(), text::escape_line(&line));
        console::message(format_args!("{now:.3} {line}"));
    }
}

/// Shows what the transport does outside a step's request, and servers' stderr.
struct TransportLog;

impl log::Log for TransportLog {
    /// Other crates do not mask what they log.
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("stepgraph_live")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            write(&record.args().to_string());
        }
    }

    fn flush(&self) {}
}

fn describe(plan: &Plan, notice: &Notice) -> Option<String> {
    let line = |step: StepId, what: &dyn Display| Some(format!("{} {what}", plan.describe(step)));
    let seconds = Duration::as_secs_f64;
    match notice {
        Notice::Sent {
            attempt,
            request,
            repeatable,
            ..
        } => {
            let note = if *repeatable {
                ""
            } else {
                "(not safe to repeat) "
            };
            let request = describe_request(request);
            line(attempt.step(), &format_args!("> {note}{request}"))
        }
        Notice::Settled {
            attempt, outcome, ..
        } => {
            let outcome = outcome.as_ref().map_or_else(describe_fault, describe_reply);
            line(attempt.step(), &format_args!("< {outcome}"))
        }
        Notice::Progress {
            attempt,
            update: Update::Message(message) | Update::Warning(message),
            ..
        } => line(attempt.step(), &format_args!("< {message}")),
        Notice::Cancelled { attempt, .. } => line(
            attempt.step(),
            &"abandons the request: it timed out, or the run is stopping",
        ),
        Notice::Waiting {
            step,
            status,
            delay,
            ..
        } => {
            let delay = seconds(delay);
            let what = format!("is not done (status \"{status}\"); asks again in {delay:.1} s");
            line(*step, &what)
        }
        Notice::Retrying {
            step, cause, delay, ..
        } => {
            let delay = seconds(delay);
            line(*step, &format_args!("tries again in {delay:.1} s: {cause}"))
        }
        Notice::Items {
            step, done, total, ..
        } => line(*step, &format_args!("has ended {done} of {total} items")),
        Notice::Done { step, .. } => line(*step, &"is done"),
        Notice::Skipped { step, .. } => line(*step, &"is skipped: its `when` is false"),
        Notice::JobCancelled { step, .. } => line(*step, &"has cancelled its job"),
        Notice::Failed {
            failure, tolerated, ..
        } => Some(match tolerated {
            true => format!("failed, and `onError` lets the run go on: {failure}"),
            false => format!("failed: {failure}"),
        }),
        Notice::Resumed { .. } => Some("resumed from the journal".to_owned()),
        _ => None,
    }
}

fn describe_request(request: &Request) -> String {
    match request {
        Request::Call(call) => format!("{} {}", call.tool, call.arguments),
        Request::Http(call) => {
            let mut shown = call.to_json();
            let names = call.headers.iter().map(|(name, _)| name.as_str());
            shown["headers"] = names.collect();
            shown.to_string()
        }
        Request::Task { id, .. } => format!("tasks/get {id}"),
        Request::CancelTask { id, .. } => format!("tasks/cancel {id}"),
        Request::Resource { uri, .. } => format!("resources/read {uri}"),
        // The query of a link is often its signature.
        Request::Download(download) => match download.url.split_once('?') {
            Some((url, _)) => format!("GET {url}?***"),
            None => format!("GET {}", download.url),
        },
        Request::Save(save) => format!("save {} bytes", save.bytes.len()),
        _ => "a request".to_owned(),
    }
}

fn describe_reply(reply: &Reply) -> String {
    match reply {
        Reply::Result(raw) if let Some(body) = raw["body"].as_str() => {
            let header =
                |name: &&str| Some(format!(" ({name}: {})", raw["headers"][name].as_str()?));
            let headers: String = SHOWN_HEADERS.iter().filter_map(header).collect();
            format!("HTTP {}{headers} {}", raw["status"], body.trim_end())
        }
        Reply::Result(raw) if raw.get("content").is_some() => {
            let mark = if raw["isError"] == true {
                "isError "
            } else {
                ""
            };
            format!("{mark}{}", call_value(raw)["content"])
        }
        Reply::Result(raw) => raw.to_string(),
        Reply::LargeResult(large) => describe_reply(&Reply::result(large.to_value())),
        Reply::Task(task) => format!("task {}: {}", task.id, task.status),
        Reply::File { path, size, .. } => format!("{path}, {size} bytes"),
        _ => "a reply".to_owned(),
    }
}

fn describe_fault(fault: &Fault) -> String {
    format!("error: {fault}")
}
