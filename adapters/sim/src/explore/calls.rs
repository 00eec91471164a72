//! Tool calls and HTTP calls, read in one way.

use std::collections::BTreeSet;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, HttpCall, HttpResponse, Reply, Request, call_value};

use crate::script::API_URL;

pub(super) fn is_call(request: &Request) -> bool {
    matches!(request, Request::Call(_) | Request::Http(_))
}

/// What went wrong with `request`. An HTTP status that the step does not accept counts too.
pub(super) fn error_of(request: &Request, outcome: &Result<Reply, Fault>) -> Option<Cause> {
    match (request, outcome) {
        (_, Err(fault)) => Some(fault.cause),
        (Request::Http(call), Ok(Reply::Result(response))) => {
            let status = response["status"].as_u64()? as u16;
            let cause = match response["redirected"] == true {
                true => Cause::Lost,
                false => Cause::Http(status),
            };
            (!accepts(call, status)).then_some(cause)
        }
        _ => None,
    }
}

pub(super) fn accepts(call: &HttpCall, status: u16) -> bool {
    (200..300).contains(&status) || call.accept_status.contains(&status)
}

pub(super) fn error_response(
    call: &HttpCall,
    status: u16,
    retry_after: Option<Duration>,
) -> HttpResponse {
    let mut response = HttpResponse::new(status, call.full_url(API_URL));
    response.body = json!({"error": "an injected error"}).to_string();
    let header = retry_after.map(|wait| ("Retry-After".into(), wait.as_secs().to_string()));
    response.headers.extend(header);
    response
}

/// The `content` and the headers of a result that `request` got.
pub(super) fn content_and_headers(request: &Request, result: &Value) -> [Value; 2] {
    let Request::Http(_) = request else {
        return [call_value(result)["content"].take(), Value::Null];
    };
    let body = result["body"].as_str().unwrap_or_default();
    let content = serde_json::from_str(body).unwrap_or_else(|_| body.into());
    [content, result["headers"].clone()]
}

/// The texts in a request, any of which may be a job's id or link.
pub(super) fn request_strings(request: &Request) -> BTreeSet<String> {
    let mut strings = BTreeSet::new();
    match request {
        Request::Call(call) => collect_strings(&call.arguments, &mut strings),
        Request::Http(call) => {
            let shown = call.to_json();
            collect_strings(&shown, &mut strings);
            let segments = shown["url"].as_str().unwrap_or_default().split('/');
            strings
                .extend(segments.map(|part| percent_decode_str(part).decode_utf8_lossy().into()));
            strings.insert(call.url.clone());
        }
        Request::Download(download) => _ = strings.insert(download.url.clone()),
        _ => {}
    }
    strings
}

/// The texts in a result that `request` got.
pub(super) fn result_strings(request: &Request, result: &Value) -> BTreeSet<String> {
    let values = match request {
        Request::Http(_) => content_and_headers(request, result).into(),
        _ => call_value(result),
    };
    let mut strings = BTreeSet::new();
    collect_strings(&values, &mut strings);
    strings
}

fn collect_strings(value: &Value, strings: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => _ = strings.insert(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, strings)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_strings(field, strings)),
        _ => {}
    }
}
