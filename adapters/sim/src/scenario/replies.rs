//! Reading a scenario's replies into a [`Script`].

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::Diagnostics;
use stepgraph_schema::json::{Fields, Node, Unknown};

use super::{read_object, scalar_text};
use crate::script::{Body, Head};
use crate::{Response, Script};

/// A reply has exactly one of these, but that to an HTTP call may have `http` beside its body.
pub(super) const KINDS: [&str; 13] = [
    "content",
    "text",
    "raw",
    "blob",
    "task",
    "size",
    "cutAt",
    "http",
    "rpcError",
    "drop",
    "hang",
    "noConnection",
    "fault",
];

const FAULTS: &[&str] = &["http", "rpcError", "drop", "noConnection", "fault"];

/// The kinds that give an HTTP call a response.
const RESPONSES: &[&str] = &["content", "text", "http"];

/// The other fields of a reply, with the kinds that they go with.
pub(super) const EXTRAS: [(&str, &[&str]); 11] = [
    ("isError", &["content", "text"]),
    ("filename", &["size"]),
    ("message", FAULTS),
    ("retryAfterSec", &["http"]),
    ("headers", RESPONSES),
    ("responseUrl", RESPONSES),
    ("redirected", RESPONSES),
    ("afterSec", &KINDS),
    ("times", &KINDS),
    ("args", &KINDS),
    ("url", &KINDS),
];

pub(super) const TASK_FIELDS: [&str; 4] = ["id", "status", "message", "intervalSec"];

/// The values of `fault`: the causes that have no field of their own.
pub(super) const CAUSES: [(&str, Cause); 6] = [
    ("unusable", Cause::Unusable),
    ("auth", Cause::Auth),
    ("protocol", Cause::Protocol),
    ("failed", Cause::Failed),
    ("file", Cause::File),
    ("upload", Cause::Upload),
];

/// The field of the scenario that a reply stands under.
#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Tools,
    Requests,
    Tasks,
    Resources,
    Downloads,
    Saves,
}

impl List {
    fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Requests => "requests",
            Self::Tasks => "tasks",
            Self::Resources => "resources",
            Self::Downloads => "downloads",
            Self::Saves => "saves",
        }
    }

    fn allows(self, field: &str) -> bool {
        match field {
            "content" => matches!(self, Self::Tools | Self::Requests | Self::Tasks),
            "task" | "isError" => matches!(self, Self::Tools | Self::Tasks),
            "text" => !matches!(self, Self::Downloads | Self::Saves),
            "raw" | "rpcError" => matches!(self, Self::Tools | Self::Tasks | Self::Resources),
            "headers" | "responseUrl" | "redirected" => self == Self::Requests,
            "blob" => self == Self::Resources,
            "size" => matches!(self, Self::Downloads | Self::Saves),
            "cutAt" | "url" | "filename" => self == Self::Downloads,
            "args" => matches!(self, Self::Tools | Self::Requests),
            _ => true,
        }
    }
}

pub(super) fn read_script(fields: &Fields<'_>, report: &mut Diagnostics) -> Script {
    let mut script = Script::new();
    let throttle = fields.get("throttle");
    script.throttle = throttle.and_then(|node| super::batch::read_throttle(node, report));
    for list in [List::Tools, List::Requests, List::Tasks, List::Resources] {
        let entries = fields.get(list.name()).map(|node| node.map(report));
        for entry in entries.unwrap_or_default() {
            let responses = read_responses(entry.value, list, report);
            script = match list {
                List::Tools => script.tool(&entry.name, responses),
                List::Requests => script.request(&entry.name, responses),
                List::Tasks => script.task(&entry.name, responses),
                _ => script.resource(&entry.name, responses),
            };
        }
    }
    let mut flat = |list: List| {
        let node = fields.get(list.name());
        node.map_or_else(Vec::new, |node| read_responses(node, list, report))
    };
    script
        .downloads(flat(List::Downloads))
        .saves(flat(List::Saves))
}

fn read_responses(node: Node<'_>, list: List, report: &mut Diagnostics) -> Vec<Response> {
    let replies = node.one_or_many().into_iter();
    replies
        .filter_map(|reply| read_response(reply, list, report))
        .collect()
}

fn read_response(node: Node<'_>, list: List, report: &mut Diagnostics) -> Option<Response> {
    let known = [&KINDS[..], &EXTRAS.map(|(name, _)| name)].concat();
    let fields = node.fields(&known, Unknown::Error, report)?;
    let (kind, value) = read_kind(&fields, list, report)?;
    for (extra, kinds) in EXTRAS {
        if let Some(node) = fields.get(extra)
            && !(kinds.contains(&kind) && list.allows(extra))
            && !(extra == "retryAfterSec" && list == List::Requests && RESPONSES.contains(&kind))
        {
            let message = format!(
                "`{extra}` has no meaning beside `{kind}` in `{}`",
                list.name()
            );
            report.error(node, message).help("remove it");
        }
    }
    let mut response = match kind {
        "hang" => require_true(value, report).map(|()| Response::hang())?,
        "task" => read_task(value, list, report)?,
        "http" if list == List::Requests => {
            let message = fields.get("message").and_then(|text| text.text(report));
            Response::content(message.as_deref().unwrap_or_default())
        }
        "cutAt" => Response::cut_at(value.count(0, report)?),
        "size" => {
            let name = fields.get("filename").and_then(|name| name.text(report));
            Response::file(value.count(0, report)?, name.as_deref())
        }
        _ if FAULTS.contains(&kind) => Response::fault(read_fault(kind, value, &fields, report)?),
        _ => Response::body(read_body(kind, value, &fields, list, report)?),
    };
    if list == List::Requests {
        response.head = read_head(&fields, report)?;
    }
    if let Some(times) = fields.get("times") {
        response = response.times(times.count(1, report)?);
    }
    if let Some(delay) = fields.get("afterSec") {
        response = response.after(delay.seconds(report)?);
    }
    if let Some(url) = fields.get("url") {
        response = response.for_url(&url.text(report)?);
    }
    let filters = fields.get("args").map(|args| args.map(report));
    for filter in filters.unwrap_or_default() {
        response = response.for_arg(filter.name, filter.value.value(report));
    }
    Some(response)
}

fn read_head(fields: &Fields<'_>, report: &mut Diagnostics) -> Option<Head> {
    let mut head = Head::default();
    if let Some(status) = fields.get("http") {
        head.status = Some(read_code(
            status,
            200..=599,
            "an HTTP status from 200 to 599",
            report,
        )?);
    }
    let headers = fields.get("headers").map(|headers| headers.map(report));
    for header in headers.unwrap_or_default() {
        for value in header.value.one_or_many() {
            head.headers
                .push((header.name.to_string(), scalar_text(value, report)?));
        }
    }
    if let Some(wait) = fields.get("retryAfterSec") {
        let seconds = wait.seconds(report)?.as_secs_f64();
        head.headers
            .push(("retry-after".into(), seconds.to_string()));
    }
    if let Some(url) = fields.get("responseUrl") {
        head.url = Some(url.text(report)?.into());
    }
    if let Some(redirected) = fields.get("redirected") {
        head.redirected = redirected.boolean(report)?;
    }
    Some(head)
}

fn read_kind<'a>(
    fields: &Fields<'a>,
    list: List,
    report: &mut Diagnostics,
) -> Option<(&'static str, Node<'a>)> {
    let present = |kind| Some((kind, fields.get(kind)?));
    let has_body = fields.get("content").or(fields.get("text")).is_some();
    let is_status = |kind| kind == "http" && has_body && list == List::Requests;
    let mut kinds = KINDS
        .into_iter()
        .filter(|kind| !is_status(*kind))
        .filter_map(present);
    let (node, message) = match (kinds.next(), kinds.next()) {
        (Some((kind, value)), None) if list.allows(kind) => return Some((kind, value)),
        (Some((kind, value)), None) => {
            (value, format!("`{kind}` is no reply for `{}`", list.name()))
        }
        (Some((first, _)), Some((second, value))) => (
            value,
            format!("a reply cannot be both `{first}` and `{second}`"),
        ),
        (None, _)
            if list == List::Requests
                && let Some(headers) = fields.get("headers") =>
        {
            return Some(("http", headers));
        }
        (None, _) => (fields.node, "this reply does not say what happens".into()),
    };
    let fitting: Vec<_> = KINDS.into_iter().filter(|kind| list.allows(kind)).collect();
    let help = format!("give it one of {}", fitting.join(", "));
    report.error(node, message).help(help);
    None
}

fn read_body(
    kind: &str,
    node: Node<'_>,
    fields: &Fields<'_>,
    list: List,
    report: &mut Diagnostics,
) -> Option<Body> {
    let value: Value = match kind {
        "raw" => return Some(Body::Raw(read_object(node, report)?)),
        "content" => node.value(report),
        _ => scalar_text(node, report)?.into(),
    };
    if list == List::Resources {
        let contents = json!({"uri": "${args.uri}", kind: value});
        return Some(Body::Raw(json!({"contents": [contents]})));
    }
    let is_error = fields.get("isError").and_then(|flag| flag.boolean(report)) == Some(true);
    Some(Body::Content { value, is_error })
}

fn read_fault(
    kind: &str,
    node: Node<'_>,
    fields: &Fields<'_>,
    report: &mut Diagnostics,
) -> Option<Fault> {
    let cause = match kind {
        "http" => Cause::Http(read_code(node, 300..=599, "an HTTP error status", report)?),
        "rpcError" => Cause::Rpc(read_code(
            node,
            i64::MIN..=i64::MAX,
            "an error code",
            report,
        )?),
        "drop" => require_true(node, report).map(|()| Cause::Lost)?,
        "noConnection" => require_true(node, report).map(|()| Cause::NotSent)?,
        _ => node.choice(&CAUSES, report)?,
    };
    let mut fault = crate::script::default_fault(cause);
    if let Some(message) = fields.get("message") {
        fault.message = message.text(report)?.into();
    }
    let wait = fields.get("retryAfterSec");
    Some(fault.retry_after(wait.and_then(|wait| wait.seconds(report))))
}

fn read_task(node: Node<'_>, list: List, report: &mut Diagnostics) -> Option<Response> {
    let fields = node.fields(&TASK_FIELDS, Unknown::Error, report)?;
    if list == List::Tools {
        fields.require("id", report)?;
    }
    let mut text = |name| scalar_text(fields.get(name)?, report);
    let (id, status, message) = (text("id"), text("status"), text("message"));
    let status = status.unwrap_or_else(|| "working".into());
    if ["failed", "cancelled"].contains(&status.to_lowercase().as_str()) {
        let message = message.unwrap_or_else(|| format!("the task ended as {status}"));
        return Some(Response::fault(Fault::new(Cause::Failed, message)));
    }
    if status.eq_ignore_ascii_case("completed") {
        report
            .error(node, "a task completes by giving its result")
            .help("write the result as a reply under `tasks`, such as {\"content\": …}");
    }
    let interval = fields.get("intervalSec");
    Some(Response::body(Body::Task {
        id,
        status: message.unwrap_or(status),
        interval: interval.and_then(|interval| interval.seconds(report)),
    }))
}

/// A whole number within `range`.
pub(super) fn read_code<T: TryFrom<i64> + PartialOrd>(
    node: Node<'_>,
    range: std::ops::RangeInclusive<T>,
    what: &str,
    report: &mut Diagnostics,
) -> Option<T> {
    let number = node.number(report)?;
    let whole = (number.fract() == 0.0).then_some(number as i64);
    let code = whole.and_then(|whole| T::try_from(whole).ok());
    let code = code.filter(|code| range.contains(code));
    if code.is_none() {
        report.error(node, format!("this is not {what}"));
    }
    code
}

fn require_true(node: Node<'_>, report: &mut Diagnostics) -> Option<()> {
    if !node.boolean(report)? {
        report
            .error(node, "this can only be true")
            .help("for a request that is answered, write the answer instead");
        return None;
    }
    Some(())
}
