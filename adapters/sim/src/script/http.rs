//! A scripted response as the answer to an HTTP call.

use serde_json::Value;
use stepgraph_engine::{Cause, HttpCall, HttpResponse, Reply};

use super::interpolate::{Variables, fill, fill_text};
use super::{Answer, Body, Response, default_fault};

/// Stands for the URL of every API, since a simulation reads no server's settings.
pub(crate) const API_URL: &str = "https://api.invalid";

/// What an HTTP response has besides its body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Head {
    pub(crate) status: Option<u16>,
    pub(crate) headers: Vec<(String, String)>,
    /// The URL that answers, if it is not the one that was asked.
    pub(crate) url: Option<String>,
    pub(crate) redirected: bool,
}

impl Response {
    /// `None` unless the response is one with a status, such as content or an HTTP error.
    pub(crate) fn http_reply(&self, call: &HttpCall, variables: Variables<'_>) -> Option<Reply> {
        let mut response = HttpResponse::new(200, call.full_url(API_URL));
        match &self.answer {
            Answer::Body { body, .. } => {
                let Body::Content {
                    value,
                    is_error: false,
                } = &**body
                else {
                    return None;
                };
                response.body = match fill(value, variables) {
                    Value::String(text) => text,
                    json => json.to_string(),
                };
            }
            Answer::Fault(fault) if let Cause::Http(status) = fault.cause => {
                response.status = status;
                if fault.message != default_fault(fault.cause).message {
                    response.body.clone_from(&fault.message);
                }
                let wait = fault.retry_after.map(|wait| wait.as_secs_f64().to_string());
                response
                    .headers
                    .extend(wait.map(|wait| ("retry-after".into(), wait)));
            }
            _ => return None,
        }
        let head = &self.head;
        response.status = head.status.unwrap_or(response.status);
        response.redirected = head.redirected;
        if let Some(url) = &head.url {
            response.url = fill_text(url, variables);
        }
        for (name, value) in &head.headers {
            response
                .headers
                .push((name.clone(), fill_text(value, variables)));
        }
        Some(response.into())
    }
}
