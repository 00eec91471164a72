//! An HTTP call as a transport gets it, and the response that it hands back.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::Reply;
use crate::protocol::http::{Body, join_path};

/// A request to a plain HTTP API. Answered with an [`HttpResponse`], whatever its status.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HttpCall {
    /// The API whose credentials go with it, if the URL is at one of the API's origins.
    pub server: Option<Arc<str>>,
    /// In upper case.
    pub method: String,
    /// An http or https URL, or a path in the API. See [`full_url`](Self::full_url).
    pub url: String,
    /// For the URL's own origin only. They include `Accept` and the body's `Content-Type`.
    pub headers: Vec<(String, String)>,
    /// Statuses besides 2xx that the step judges. A redirect among them is not followed.
    pub accept_status: Vec<u16>,
    /// Running it twice does no harm. Any other call must not take a connection that may be
    /// closing, and must not be sent a second time by a redirect.
    pub repeatable: bool,
    /// The [`Update::Validator`](crate::Update::Validator) that an earlier attempt reported for
    /// the body's files. If they no longer match it, fail with [`Cause::Upload`](crate::Cause).
    pub validator: Option<String>,
    pub(crate) body: Body,
    pub(crate) default_headers: Vec<&'static str>,
}

/// A stretch of a request's body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BodyPart {
    /// These bytes.
    Bytes(Vec<u8>),
    /// The content of the local file at this path.
    File(String),
}

impl HttpCall {
    /// Where to send it, given the URL of its API.
    pub fn full_url(&self, api_url: &str) -> String {
        join_path(api_url, &self.url)
    }

    /// Whether the header `name` is there only by default, so that one of the API's replaces it.
    pub fn is_default_header(&self, name: &str) -> bool {
        (self.default_headers.iter()).any(|default| default.eq_ignore_ascii_case(name))
    }

    /// The body, as the parts to send one after another. It is the same for every attempt.
    pub fn body(&self) -> Vec<BodyPart> {
        self.body.parts()
    }

    /// The request for display: `method`, `url`, `query`, and its body under the step's field.
    pub fn to_json(&self) -> Value {
        let (url, query) = self.url.split_once('?').unwrap_or((&self.url, ""));
        let mut shown = json!({"method": self.method, "url": url});
        if !query.is_empty() {
            let pairs = url::form_urlencoded::parse(query.as_bytes());
            shown["query"] = group(pairs.map(|(name, value)| (name.into(), value.into())));
        }
        if let Some((field, body)) = self.body.to_json() {
            shown[field] = body;
        }
        shown
    }
}

/// An object of `pairs`, with a list for a name that is repeated.
pub(crate) fn group(pairs: impl Iterator<Item = (String, Value)>) -> Value {
    let mut fields = Map::new();
    for (name, value) in pairs {
        match fields.get_mut(&name) {
            Some(Value::Array(values)) => values.push(value),
            Some(first) => *first = json!([first.take(), value]),
            None => _ = fields.insert(name, value),
        }
    }
    fields.into()
}

/// What a server answered to an [`HttpCall`]. It turns into a [`Reply`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The URL that answered, after any redirects and without the API's credentials.
    pub url: String,
    /// In any letter case. Cookies are left out of the reply.
    pub headers: Vec<(String, String)>,
    /// The body as text.
    pub body: String,
    /// The call itself was answered with a 301, 302 or 303, so it has run whatever came after.
    pub redirected: bool,
}

impl HttpResponse {
    /// A response without headers or a body.
    pub fn new(status: u16, url: impl Into<String>) -> Self {
        Self {
            status,
            url: url.into(),
            headers: Vec::new(),
            body: String::new(),
            redirected: false,
        }
    }
}

/// A [`Reply::Result`] with `status`, `url`, `headers`, `body` and, if true, `redirected`.
impl From<HttpResponse> for Reply {
    fn from(response: HttpResponse) -> Self {
        let mut headers = Map::new();
        for (name, value) in response.headers {
            let name = name.to_ascii_lowercase();
            match headers.get_mut(&name) {
                _ if name.starts_with("set-cookie") => {}
                Some(Value::String(earlier)) => earlier.extend([", ", &value]),
                _ => _ = headers.insert(name, value.into()),
            }
        }
        let mut result = json!({"status": response.status, "url": response.url});
        result["headers"] = headers.into();
        result["body"] = response.body.into();
        if response.redirected {
            result["redirected"] = true.into();
        }
        Self::result(result)
    }
}
