//! The HTTP+SSE transport of 2024-11-05: requests are posted, and one stream brings every reply.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use smol::Task;
use smol::channel::Receiver;
use stepgraph_engine::{Cause, Fault};

use super::Ask;
use super::events::EventStream;
use super::route::{Route, Site};
use crate::clock::within;
use crate::http::Address;
use crate::mcp::error::Error;
use crate::mcp::lock;
use crate::mcp::sse::Bookmark;
use crate::mcp::switchboard::{Outgoing, Switchboard};

/// A stream that stays silent is the side stream of a newer server.
const ENDPOINT_TIME: Duration = Duration::from_secs(10);

pub(in crate::mcp) struct OldSse {
    route: Arc<Route>,
    reader: Mutex<Option<Task<()>>>,
}

impl OldSse {
    pub(super) async fn open(
        site: &Arc<Site>,
        board: Arc<Switchboard>,
        outgoing: Receiver<Outgoing>,
    ) -> Result<Self, Error> {
        let route = Route::new(site, board.clone(), outgoing);
        let mut stream = EventStream::get(&route, Bookmark::default()).await?;
        let address = endpoint(&mut stream, &site.address).await?;
        let session_key = address.url().query().unwrap_or_default();
        board.peer.keep_secret(session_key);
        lock(&route.session).address = address;
        let reader = smol::spawn(async move {
            let ended = Fault::new(Cause::Lost, "the server closed its stream of events");
            board.end(&stream.pump(&board, None).await.err().unwrap_or(ended));
        });
        Ok(Self {
            route,
            reader: Mutex::new(Some(reader)),
        })
    }

    pub(super) async fn carry(&self, ask: &Ask<'_>, text: String) -> Result<(), Error> {
        match self.route.post(ask, text).await {
            Ok(response) => {
                response.finish();
                Ok(())
            }
            Err(Error::Fault(fault)) if fault.cause == Cause::Http(404) => {
                Err(self.route.expired("its endpoint answered HTTP 404"))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn initialized(&self, revision: &'static str) -> Result<(), Error> {
        self.route.initialized(revision).await
    }

    pub(super) async fn close(&self) {
        self.route.flush().await;
        lock(&self.reader).take();
    }
}

/// Where the stream's first event says to post. The credentials go there too.
async fn endpoint(stream: &mut EventStream, configured: &Address) -> Result<Address, Fault> {
    let first = within(ENDPOINT_TIME, stream.next())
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
