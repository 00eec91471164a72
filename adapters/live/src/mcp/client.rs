//! One server: connects when first needed, and again when the connection is gone.

use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use stepgraph_engine::{Cause, Fault, Progress, Reply, ToolCall, Update};
use stepgraph_schema::{Endpoint, Server};

use super::connection::Connection;
use super::detect::{self, Expectation};
use super::elicit::Hook;
use super::link::Site;
use super::peer::Peer;
use super::revision::Dialect;
use super::{Departure, ToolList, lock};
use crate::http;
use crate::oauth::Logins;

/// Whoever waits for it drives it, so it does not depend on the request that began it.
type Connecting = Shared<BoxFuture<'static, Result<Arc<Connection>, Fault>>>;

pub(crate) struct Client {
    peer: Arc<Peer>,
    site: Result<Arc<Site>, Fault>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Connecting>,
    has_worked: bool,
}

impl Client {
    pub(crate) fn new(
        name: &str,
        server: &Server,
        http: &http::Client,
        logins: Option<Logins>,
        hook: Option<Hook>,
    ) -> Self {
        let site = match &server.endpoint {
            Endpoint::Http(endpoint) => Site::new(endpoint, http, logins).map(Arc::new),
            _ => Err(Fault::new(Cause::Unusable, "it has no URL")),
        };
        Self {
            peer: Arc::new(Peer::new(name, server.clone(), hook)),
            site,
            state: Mutex::default(),
        }
    }

    pub(crate) async fn call(&self, call: &ToolCall, progress: &Progress) -> Result<Reply, Fault> {
        self.attend(progress, async {
            let mut departure = Departure::new(progress);
            let connection = self.connection(&mut departure).await?;
            connection.call(call, &mut departure).await
        })
        .await
    }

    pub(crate) async fn look(&self, task: &str, progress: &Progress) -> Result<Reply, Fault> {
        self.attend(progress, async {
            self.ready(progress).await?.look(task).await
        })
        .await
    }

    pub(crate) async fn read(&self, uri: &str, progress: &Progress) -> Result<Reply, Fault> {
        self.attend(progress, async {
            self.ready(progress).await?.read(uri, progress).await
        })
        .await
    }

    pub(crate) async fn list_tools(&self) -> Result<ToolList, Fault> {
        let tools = async { self.ready(&Progress::new(drop)).await?.list_tools().await };
        let tools = tools.await.map_err(|fault| self.dress(fault))?;
        let warnings = std::iter::from_fn(|| self.peer.warnings.try_recv().ok()).collect();
        Ok(ToolList { tools, warnings })
    }

    pub(crate) async fn close(&self) {
        let current = lock(&self.state).current.take();
        if let Some(Ok(connection)) = current.as_ref().and_then(Shared::peek) {
            connection.link.close().await;
        }
    }

    /// Passes on the server's warnings while `attempt` is under way.
    async fn attend(
        &self,
        progress: &Progress,
        attempt: impl Future<Output = Result<Reply, Fault>>,
    ) -> Result<Reply, Fault> {
        let warnings = &self.peer.warnings;
        let relay = async {
            while let Ok(warning) = warnings.recv().await {
                progress.report(Update::Warning(warning));
            }
            std::future::pending().await
        };
        let outcome = smol::future::or(attempt, relay).await;
        while let Ok(warning) = warnings.try_recv() {
            progress.report(Update::Warning(warning));
        }
        outcome.map_err(|fault| self.dress(fault))
    }

    /// Every fault leaves through here, to be named and cleared of credentials.
    fn dress(&self, mut fault: Fault) -> Fault {
        fault.message = self.peer.about(&fault.message);
        fault
    }

    async fn ready(&self, progress: &Progress) -> Result<Arc<Connection>, Fault> {
        let mut departure = Departure::new(progress);
        let connection = self.connection(&mut departure).await?;
        departure.now();
        Ok(connection)
    }

    async fn connection(&self, departure: &mut Departure<'_>) -> Result<Arc<Connection>, Fault> {
        let connecting = {
            let mut state = lock(&self.state);
            match state.current.as_ref().map(|c| (c, c.peek())) {
                Some((_, Some(Ok(open)))) if open.link.board.is_open() => return Ok(open.clone()),
                Some((under_way, None)) => under_way.clone(),
                Some((_, Some(Ok(gone)))) => {
                    let last =
                        Some(gone.terms.dialect).filter(|d| matches!(d, Dialect::Handshake(_)));
                    state.has_worked = true;
                    self.begin(&mut state, last)
                }
                Some((_, Some(Err(_)))) | None => self.begin(&mut state, None),
            }
        };
        departure.delay();
        connecting.await
    }

    /// `last` spares a server that needed a handshake before from being probed again.
    fn begin(&self, state: &mut State, last: Option<Dialect>) -> Connecting {
        let (peer, site, has_worked) = (self.peer.clone(), self.site.clone(), state.has_worked);
        let connecting = async move {
            let pinned = peer.server.protocol.as_deref().map(Dialect::pinned);
            let dialect = pinned.transpose()?.or(last);
            let connection = match &peer.server.endpoint {
                Endpoint::Stdio(endpoint) => {
                    let expected = Expectation {
                        dialect,
                        has_worked,
                    };
                    detect::start(&peer, endpoint, expected).await?
                }
                other => {
                    let old_sse = matches!(other, Endpoint::Http(endpoint) if endpoint.sse);
                    detect::connect(&peer, &site?, old_sse, dialect).await?
                }
            };
            Ok(Arc::new(connection))
        };
        state.current.insert(connecting.boxed().shared()).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nested futures double in size easily, until they overflow the stack of a debug build.
    #[test]
    fn futures_stay_small() {
        const MOST_BYTES: usize = 16 << 10;
        let server = Server::http("http://127.0.0.1/");
        let client = Client::new("s", &server, &http::Client::default(), None, None);
        let (progress, site) = (Progress::new(drop), client.site.clone().unwrap());
        let sizes = [
            size_of_val(&client.read("", &progress)),
            size_of_val(&client.look("", &progress)),
            size_of_val(&client.close()),
            size_of_val(&detect::connect(&client.peer, &site, false, None)),
        ];
        assert!(sizes.iter().all(|size| *size < MOST_BYTES), "{sizes:?}");
    }
}
