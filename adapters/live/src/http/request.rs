//! An HTTP request, and how it changes when it follows a redirect.

use std::sync::Arc;

use hyper::Method;
use hyper::body::Bytes;
use hyper::header::HeaderName;
use stepgraph_engine::{Cause, Fault, Progress, Update};

use super::backend::Repeatable;
use super::{Address, Body};

const USER_AGENT: &str = concat!("stepgraph/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct Request {
    method: Method,
    address: Address,
    headers: Vec<Header>,
    body: Option<Arc<dyn Body>>,
    progress: Option<Progress>,
    is_repeatable: bool,
    decompress: bool,
}

#[derive(Clone)]
struct Header {
    name: String,
    value: String,
    kind: HeaderKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HeaderKind {
    /// Nobody asked for it, so an API's header may replace it.
    Default,
    Plain,
    /// Dropped when a redirect leads to another origin.
    Credential,
}

impl Request {
    pub(crate) fn get(address: &Address) -> Self {
        Self::new(Method::GET, address).repeatable(true)
    }

    pub(crate) fn delete(address: &Address) -> Self {
        Self::new(Method::DELETE, address).repeatable(true)
    }

    pub(crate) fn post(address: &Address, body: Vec<u8>) -> Self {
        Self::new(Method::POST, address).body(Arc::new(Bytes::from(body)))
    }

    pub(crate) fn with_method(method: &str, address: &Address) -> Result<Self, Fault> {
        let invalid = |_| Fault::new(Cause::Unusable, format!("{method:?} is not an HTTP method"));
        Ok(Self::new(method.parse().map_err(invalid)?, address))
    }

    fn new(method: Method, address: &Address) -> Self {
        Self {
            method,
            address: address.clone(),
            headers: Vec::new(),
            body: None,
            progress: None,
            is_repeatable: false,
            decompress: true,
        }
    }

    pub(crate) fn body(mut self, body: Arc<dyn Body>) -> Self {
        self.body = Some(body);
        self
    }

    /// Says whether the request does no harm if it runs twice. One that is not repeatable, as
    /// a POST is by default, takes no connection that the server may be closing.
    pub(crate) fn repeatable(mut self, is_repeatable: bool) -> Self {
        self.is_repeatable = is_repeatable;
        self
    }

    /// Leaves the response's body as it is sent, whatever its `Content-Encoding`.
    pub(crate) fn without_decompression(mut self) -> Self {
        self.decompress = false;
        self
    }

    pub(super) fn wants_decompression(&self) -> bool {
        self.decompress
    }

    /// Sets a header, replacing an earlier one of that name.
    pub(crate) fn header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.with_header(name.as_ref(), value.as_ref(), HeaderKind::Plain)
    }

    /// Sets a header that is dropped when a redirect leads to another origin.
    pub(crate) fn credential(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.with_header(name.as_ref(), value.as_ref(), HeaderKind::Credential)
    }

    /// Sets a header that [`api_header`](Self::api_header) may replace.
    pub(crate) fn default_header(self, name: &str, value: impl AsRef<str>) -> Self {
        self.with_header(name, value.as_ref(), HeaderKind::Default)
    }

    /// Sets a header of an API, unless the step has chosen its own.
    pub(crate) fn api_header(self, name: &str, value: &str) -> Self {
        let is_chosen = |header: &Header| header.kind != HeaderKind::Default && header.is(name);
        match self.headers.iter().any(is_chosen) {
            true => self,
            false => self.default_header(name, value),
        }
    }

    fn with_header(mut self, name: &str, value: &str, kind: HeaderKind) -> Self {
        self.headers.push(Header::new(name, value, kind));
        self
    }

    /// Tells `progress` while the request waits for a connection, and so has surely not run.
    pub(crate) fn progress(mut self, progress: &Progress) -> Self {
        self.progress = Some(progress.clone());
        self
    }

    pub(crate) fn report(&self, update: Update) {
        if let Some(progress) = &self.progress {
            progress.report(update);
        }
    }

    /// Tells the machine that the request cannot have run while it waits for `work`.
    pub(crate) async fn while_unsent<T>(&self, work: impl Future<Output = T>) -> T {
        self.report(Update::Connecting);
        let outcome = work.await;
        self.report(Update::Sending);
        outcome
    }

    /// Reports warnings from now on, but not when it is connecting.
    pub(crate) fn warnings_only(mut self) -> Self {
        self.progress = self.progress.map(|progress| {
            Progress::new(move |update| {
                if matches!(update, Update::Warning(_)) {
                    progress.report(update);
                }
            })
        });
        self
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn method(&self) -> &Method {
        &self.method
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    pub(crate) fn has_body(&self) -> bool {
        self.body.is_some()
    }

    pub(crate) fn at(mut self, address: Address) -> Self {
        self.address = address;
        self
    }

    /// The GET that fetches the outcome of this request.
    pub(crate) fn into_get(mut self) -> Self {
        (self.method, self.body) = (Method::GET, None);
        (self.headers).retain(|header| !header.name.to_lowercase().starts_with("content-"));
        self
    }

    pub(crate) fn without_credentials(mut self) -> Self {
        self.headers.retain(|header| !header.is_credential());
        self
    }

    /// Only 307 and 308 promise that a POST was not acted on and may go elsewhere.
    pub(super) fn follows(&self, status: u16) -> bool {
        matches!(status, 307 | 308) || (self.method == Method::GET && matches!(status, 301..=303))
    }

    /// A body may hold secrets, so it leaves its origin only for https on the same host.
    pub(super) fn redirect(&mut self, next: Address) -> Result<(), Fault> {
        let here = &self.address;
        if !next.same_origin(here) {
            let is_upgrade = !here.is_https() && next.is_https() && here.host() == next.host();
            if self.method == Method::POST && !is_upgrade {
                let message = format!(
                    "{here} redirects to another origin, {next}; if you trust that one, configure \
                     it as the server's URL"
                );
                return Err(Fault::new(Cause::Unusable, message));
            }
            self.headers.retain(|header| !header.is_credential());
        }
        self.address = next;
        Ok(())
    }

    pub(super) fn to_surf(&self) -> Result<surf::Request, Fault> {
        // surf knows only the registered methods, and would copy a body.
        let mut request = surf::Request::new(surf::http::Method::Get, self.address.url().clone());
        request.set_ext(self.method.clone());
        if let Some(body) = &self.body {
            request.set_ext(body.clone());
        }
        request.set_header("host", self.address.authority());
        request.set_header("user-agent", USER_AGENT);
        request.set_header("accept", "*/*");
        // A gateway that compresses an event stream tends to hold its events back.
        request.set_header("accept-encoding", "identity");
        if let Some(basic) = self.address.basic_auth() {
            request.set_header("authorization", basic);
        }
        for header in &self.headers {
            header.check()?;
            request.set_header(header.name.as_str(), header.value.as_str());
        }
        request.set_ext(self.address.clone());
        request.set_ext(Repeatable(self.is_repeatable));
        if let Some(progress) = &self.progress {
            request.set_ext(progress.clone());
        }
        Ok(request)
    }
}

/// Fails as a request with this header would.
pub(crate) fn check_header(name: &str, value: &str) -> Result<(), Fault> {
    Header::new(name, value, HeaderKind::Plain).check()
}

impl Header {
    fn new(name: &str, value: &str, kind: HeaderKind) -> Self {
        Self {
            name: name.trim().to_owned(),
            value: value.trim().to_owned(),
            kind,
        }
    }

    fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.trim())
    }

    fn is_credential(&self) -> bool {
        self.kind == HeaderKind::Credential
    }

    /// surf panics on anything but ASCII. The value may be a secret, so it is not shown.
    fn check(&self) -> Result<(), Fault> {
        let is_sendable = |byte| matches!(byte, b' '..=b'~' | b'\t');
        let problem = match HeaderName::try_from(&self.name) {
            Err(_) => "its name may hold only letters, digits and the likes of `-`",
            Ok(name) if matches!(name.as_str(), "content-length" | "transfer-encoding") => {
                "it is worked out from the body; leave it out"
            }
            Ok(_) if self.value.bytes().all(is_sendable) => return Ok(()),
            Ok(_) => "its value holds a line break, a control character or a non-ASCII character",
        };
        let message = format!("the header {:?} cannot be sent: {problem}", self.name);
        Err(Fault::new(Cause::Unusable, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_leaves_its_origin_only_for_https_on_the_same_host() {
        for (from, to, is_followed) in [
            ("https://a/x", "https://a/y", true),
            ("http://a/x", "https://a/x", true),
            ("https://a/x", "http://a/x", false),
            ("http://a/x", "https://b/x", false),
            ("https://a/x", "https://a:8443/x", false),
        ] {
            let [from, to] = [from, to].map(|url| Address::parse(url).unwrap());
            let outcome = Request::post(&from, Vec::new()).redirect(to.clone());
            assert_eq!(outcome.is_ok(), is_followed, "{from} to {to}");
            assert_eq!(Request::get(&from).redirect(to), Ok(()));
        }
    }
}
