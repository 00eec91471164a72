//! HTTP/1.1 through surf, on a back end of our own.
//!
//! Nothing is spawned: whoever awaits a request or its body drives the connection, so this works
//! under any executor, and dropping a future closes its socket.

mod address;
mod backend;
mod connect;
mod connection;
mod cookies;
mod pool;
mod proxy;
mod request;
mod response;
mod tls;

use std::error::Error;

use stepgraph_engine::{Cause, Fault};

pub(crate) use address::Address;
pub(crate) use request::Request;
pub(crate) use request::check_header;
pub(crate) use response::Response;

const MAX_REDIRECTS: usize = 10;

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
    /// Sends `request` and follows its redirects. Any status is a response.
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
            let next = response.address().join(location).map_err(|fault| {
                let message = format!("{} redirects to a bad address: {fault}", response.address());
                Fault::new(Cause::Unusable, message)
            })?;
            request.redirect(next)?;
            response.finish();
        }
        let message =
            format!("{first} redirects more than {MAX_REDIRECTS} times; it is probably a loop");
        Err(Fault::new(Cause::Unusable, message))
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

/// The message of the innermost error, which is the most specific.
fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
