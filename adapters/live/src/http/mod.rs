//! HTTP/1.1 through surf, on a back end of our own.
//!
//! Nothing is spawned: whoever awaits a request or its body drives the connection, so this works
//! under any executor, and dropping a future closes its socket.

mod address;
mod backend;
mod body;
mod connect;
mod connection;
mod cookies;
mod pool;
mod proxy;
mod request;
mod response;
mod socket;
mod tls;

use std::error::Error;

use stepgraph_engine::{Cause, Fault};

pub(crate) use address::Address;
pub(crate) use body::{Body, Chunks};
pub(crate) use request::Request;
pub(crate) use request::check_header;
pub(crate) use response::Response;

pub(crate) const MAX_REDIRECTS: usize = 10;
/// The most bytes in a reply that is kept in memory.
pub(crate) const REPLY_LIMIT: usize = 128 << 20;

/// Sends requests. Its clones share one pool of connections and one cookie jar.
#[derive(Clone, Debug)]
pub(crate) struct Client(surf::Client);

impl Default for Client {
    fn default() -> Self {
        let client = surf::Client::with_http_client(backend::Backend::default());
        Self(client.with(cookies::CookieJar::default()))
    }
}

impl Client {
    /// Sends an MCP or OAuth request and follows its redirects. Any status is a response.
    ///
    /// surf's own redirect middleware sends every request twice and leaks credentials.
    pub(crate) async fn send(&self, mut request: Request) -> Result<Response, Fault> {
        let first = request.address().clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(&request).await?;
            let location = response.header("location");
            let Some(location) = location.filter(|_| request.follows(response.status())) else {
                return Ok(response);
            };
            request.redirect(response.redirect_target(location)?)?;
            response.finish();
        }
        Err(redirect_loop(&first))
    }

    /// Sends `request` without following redirects.
    pub(crate) async fn send_once(&self, request: &Request) -> Result<Response, Fault> {
        let response = self.0.send(request.to_surf()?).await.map_err(|error| {
            let fault = error.downcast();
            fault.unwrap_or_else(|other| Fault::new(Cause::Lost, other.to_string()))
        })?;
        let mut response = Response::new(response, request.address().clone());
        if request.wants_decompression() {
            response.decompress();
        }
        Ok(response)
    }
}

pub(crate) fn redirect_loop(first: &Address) -> Fault {
    let message =
        format!("{first} redirects more than {MAX_REDIRECTS} times; it is probably a loop");
    Fault::new(Cause::Unusable, message)
}

/// The message of the innermost error, which is the most specific.
fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
