//! What an HTTP response means. It comes as the result that [`HttpResponse`] turns into.
//!
//! [`HttpResponse`]: crate::HttpResponse

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_schema::model::Http;

use super::error_reason;
use crate::eval::{LazyJson, ReplyPart, exists, parse_json, split_content};
use crate::protocol::CALL_KEYS;
use crate::rules::Rules;
use crate::{Cause, Fault};

/// What templates see of a response: `{content, text, raw}`.
pub(crate) fn call_value(result: &Value, rules: &Rules) -> Value {
    let text = result["body"].as_str().unwrap_or_default();
    let mut value = json!({"content": null, "text": text});
    value["content"] = parse_json(text, rules).unwrap_or_else(|_| text.into());
    value["raw"] = raw(result);
    value
}

pub(crate) fn large_call_value(result: &Arc<Value>) -> Option<LazyJson> {
    let text = ReplyPart::new(result, "/body");
    let content = split_content(&text)?;
    let values = [content, LazyJson::Shared(text), raw(result).into()];
    Some(LazyJson::object(CALL_KEYS.into_iter().zip(values)))
}

fn raw(result: &Value) -> Value {
    json!({"status": result["status"], "headers": result["headers"], "url": result["url"]})
}

/// The fault of a response whose status the step does not judge.
pub(crate) fn check_status(http: &Http, result: &Value, repeatable: bool) -> Result<(), Fault> {
    let status = result["status"]
        .as_u64()
        .and_then(|status| u16::try_from(status).ok());
    let Some(status) = status else {
        return Err(Fault::new(
            Cause::Protocol,
            "the transport's reply is no HTTP response",
        ));
    };
    if (200..300).contains(&status) || http.accept_status.contains(&status) {
        return Ok(());
    }
    let reason = error_reason(result["body"].as_str().unwrap_or_default());
    let reason = reason
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    Err(if result["redirected"] == true && !repeatable {
        let message = format!("the call was redirected, and then came HTTP {status}{reason}");
        Fault::new(Cause::Lost, message)
    } else {
        Fault::new(Cause::Http(status), format!("HTTP {status}{reason}"))
            .retry_after(retry_after(result))
    })
}

/// A date is read against the server's own `Date`, since the machine has no calendar.
pub(crate) fn retry_after(result: &Value) -> Option<Duration> {
    let header = |name: &str| Some(result["headers"][name].as_str()?.trim());
    let seconds = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    seconds("retry-after-ms", 0.001)
        .or_else(|| seconds("retry-after", 1.0))
        .or_else(|| date("retry-after")?.duration_since(date("date")?).ok())
}

/// The id of the job that a call started.
pub(crate) fn job_id(value: &Value) -> Option<Value> {
    let content = &value["content"];
    let places = [
        &content["jobId"],
        &content["id"],
        &value["raw"]["headers"]["location"],
    ];
    places.into_iter().find(|id| exists(id)).cloned()
}
