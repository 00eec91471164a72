//! The HTTP+SSE transport of 2024-11-05: requests are posted, and one stream brings every reply.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use smol::Task;
use smol::channel::Receiver;
use stepgraph_engine::{Cause, Fault};

use super::RpcRequest;
use super::event_stream::EventStream;
use super::session::{HttpServer, HttpSession};
use crate::clock::within;
use crate::http::{Address, Response};
use crate::lock;
use crate::mcp::dispatcher::{Dispatcher, Outgoing};
use crate::mcp::error::Error;
use crate::mcp::sse::ResumePoint;

/// A stream that stays silent is the GET stream of a Streamable HTTP server.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::mcp) struct LegacySse {
    session: Arc<HttpSession>,
    reader: Mutex<Option<Task<()>>>,
}

impl LegacySse {
    pub(super) async fn open(
        server: &Arc<HttpServer>,
        dispatcher: Arc<Dispatcher>,
        outgoing: Receiver<Outgoing>,
    ) -> Result<Self, Error> {
        let session = HttpSession::new(server, dispatcher.clone(), outgoing);
        let mut stream = EventStream::get(&session, ResumePoint::default()).await?;
        let address = read_endpoint(&mut stream, &server.address).await?;
        let session_key = address.url().query().unwrap_or_default();
        dispatcher.context.add_secret(session_key);
        {
            let mut state = lock(&session.state);
            state.address = address;
            state.is_in_address = true;
        }
        let reader = smol::spawn(async move {
            let ended = Fault::new(Cause::Lost, "the server closed its stream of events");
            let outcome = stream.dispatch_messages(&dispatcher, None).await;
            dispatcher.fail_all(&outcome.err().unwrap_or(ended));
        });
        Ok(Self {
            session,
            reader: Mutex::new(Some(reader)),
        })
    }

    pub(super) async fn post_request(
        &self,
        request: &RpcRequest<'_>,
        text: String,
    ) -> Result<(), Error> {
        self.session.post(request, text).await.map(Response::finish)
    }

    pub(super) async fn initialized(&self, revision: &'static str) -> Result<(), Error> {
        self.session.initialized(revision).await
    }

    pub(super) async fn close(&self) {
        self.session.flush().await;
        lock(&self.reader).take();
    }
}

/// Where the stream's first event says to post. The credentials go there too.
async fn read_endpoint(stream: &mut EventStream, configured: &Address) -> Result<Address, Fault> {
    let first = within(ENDPOINT_TIMEOUT, stream.next())
        .await
        .unwrap_or(Ok(None))?;
    let Some(event) = first.filter(|event| event.kind == "endpoint") else {
        let message = "its stream of events did not begin with an endpoint";
        return Err(Fault::new(Cause::Protocol, message));
    };
    let reference = String::from_utf8_lossy(&event.data);
    let address = stream.response().address().join(&reference)?;
    if !address.same_origin(configured) {
        let message = format!(
            "it asks for messages at another origin, {}; if you trust that one, configure its URL",
            address.origin()
        );
        return Err(Fault::new(Cause::Unusable, message));
    }
    Ok(address)
}
