//! One server: connects when first needed, and again when the connection is gone.

use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt, Shared, join_all, ready};
use stepgraph_engine::{Cause, Fault, Progress, Reply, ToolCall, Update};
use stepgraph_schema::{Endpoint, Server};

use super::connection::Connection;
use super::context::ServerContext;
use super::detect::{self, KnownServer};
use super::elicit::ElicitHandler;
use super::protocol::Protocol;
use super::transport::HttpServer;
use super::{SendStatus, ToolList};
use crate::headers_helper::HeadersHelper;
use crate::http;
use crate::lock;
use crate::oauth::Logins;

/// A shared future, so that it goes on if the request that started it is dropped.
type Connecting = Shared<BoxFuture<'static, Result<Arc<Connection>, Fault>>>;

pub(crate) struct Client {
    context: Arc<ServerContext>,
    http_server: Result<Arc<HttpServer>, Fault>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Connecting>,
    /// Connections in the sessions of tasks that an earlier connection or process started.
    rejoined: Vec<Arc<Connection>>,
    has_worked: bool,
}

impl State {
    fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        let current = self.current.as_ref().and_then(Shared::peek);
        current.into_iter().flatten().chain(&self.rejoined)
    }
}

impl Client {
    pub(crate) fn new(
        name: &str,
        server: &Server,
        http: &http::Client,
        logins: Option<Logins>,
        elicit_handler: Option<ElicitHandler>,
    ) -> Self {
        let http_server = match &server.endpoint {
            Endpoint::Http(endpoint) => {
                HttpServer::new(endpoint, HeadersHelper::of(server), http, logins).map(Arc::new)
            }
            Endpoint::Api(_) => Err(Fault::new(
                Cause::Unusable,
                "it is an HTTP API, which has no tools; call it from a step with a `url`",
            )),
            _ => Err(Fault::new(Cause::Unusable, "it has no URL")),
        };
        Self {
            context: Arc::new(ServerContext::new(name, server.clone(), elicit_handler)),
            http_server,
            state: Mutex::default(),
        }
    }

    pub(crate) async fn call(&self, call: &ToolCall, progress: &Progress) -> Result<Reply, Fault> {
        self.relay_warnings(progress, async {
            let mut send_status = SendStatus::new(Some(progress));
            let connection = self.connection(&mut send_status).await?;
            connection.call(call, &mut send_status, progress).await
        })
        .await
    }

    /// `session` is the [`Task::session`](stepgraph_engine::Task::session) of the last reply.
    pub(crate) async fn poll_task(
        &self,
        task: &str,
        session: Option<&str>,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        self.send_in_session(session, progress, |connection| {
            async move { connection.poll_task(task).await }.boxed()
        })
        .await
    }

    pub(crate) async fn cancel_task(
        &self,
        task: &str,
        session: Option<&str>,
        progress: &Progress,
    ) -> Result<Reply, Fault> {
        self.send_in_session(session, progress, |connection| {
            async move { connection.cancel_task(task).await }.boxed()
        })
        .await
    }

    /// Sends a request about a task in the task's own session, if that still exists.
    async fn send_in_session<'a>(
        &self,
        session: Option<&str>,
        progress: &Progress,
        send: impl Fn(Arc<Connection>) -> BoxFuture<'a, Result<Reply, Fault>>,
    ) -> Result<Reply, Fault> {
        self.relay_warnings(progress, async {
            if let Some(connection) = session.and_then(|key| self.connection_in_session(key)) {
                let outcome = send(connection.clone()).await;
                match &outcome {
                    Ok(_) => self.use_unless_connected(connection),
                    Err(fault) if has_lost_session(&connection, fault) => {
                        connection.transport.dispatcher.mark_stale();
                        // Some servers keep a task beyond its session.
                        return send(self.ready(progress).await?).await;
                    }
                    Err(_) => {}
                }
                return outcome;
            }
            send(self.ready(progress).await?).await
        })
        .await
    }

    pub(crate) async fn read(&self, uri: &str, progress: &Progress) -> Result<Reply, Fault> {
        self.relay_warnings(progress, async {
            self.ready(progress).await?.read(uri, progress).await
        })
        .await
    }

    pub(crate) async fn list_tools(&self) -> Result<ToolList, Fault> {
        let tools = async {
            let connection = self.connection(&mut SendStatus::default()).await?;
            self.context.log(format_args!("> tools/list"));
            let tools = connection.list_tools().await?;
            self.context.log(format_args!("< {} tools", tools.len()));
            Ok(tools)
        };
        let tools = tools.await.map_err(|fault| self.label_fault(fault))?;
        let warnings = std::iter::from_fn(|| self.context.warnings.try_recv().ok()).collect();
        Ok(ToolList { tools, warnings })
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        self.context.mask(text)
    }

    pub(crate) fn credentials(&self) -> Vec<String> {
        self.context.credentials()
    }

    pub(crate) async fn close(&self) {
        let connections: Vec<_> = {
            let mut state = lock(&self.state);
            let connections = state.connections().cloned().collect();
            state.current = None;
            state.rejoined.clear();
            connections
        };
        join_all(connections.iter().map(|connection| connection.close())).await;
    }

    fn connection_in_session(&self, session_key: &str) -> Option<Arc<Connection>> {
        let mut state = lock(&self.state);
        let is_in_session =
            |known: &&Arc<Connection>| known.session_key().as_deref() == Some(session_key);
        if let Some(known) = state.connections().find(is_in_session) {
            return Some(known.clone());
        }
        let server = self.http_server.as_ref().ok()?;
        let connection = Arc::new(Connection::rejoin(&self.context, server, session_key)?);
        state.rejoined.retain(|known| known.is_open());
        state.rejoined.push(connection.clone());
        Some(connection)
    }

    /// Sends the steps after a resumed task to its session, where its result may have resources.
    fn use_unless_connected(&self, connection: Arc<Connection>) {
        let current = &mut lock(&self.state).current;
        current.get_or_insert_with(|| ready(Ok(connection)).boxed().shared());
    }

    /// Passes on the server's warnings while `attempt` is under way.
    async fn relay_warnings(
        &self,
        progress: &Progress,
        attempt: impl Future<Output = Result<Reply, Fault>>,
    ) -> Result<Reply, Fault> {
        let warnings = &self.context.warnings;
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
        outcome.map_err(|fault| self.label_fault(fault))
    }

    /// Adds the server's name and masks credentials. Every fault must pass through here.
    fn label_fault(&self, mut fault: Fault) -> Fault {
        fault.message = self.context.label(&fault.message);
        fault
    }

    async fn ready(&self, progress: &Progress) -> Result<Arc<Connection>, Fault> {
        let mut send_status = SendStatus::new(Some(progress));
        let connection = self.connection(&mut send_status).await?;
        send_status.report_sending();
        Ok(connection)
    }

    async fn connection(&self, send_status: &mut SendStatus<'_>) -> Result<Arc<Connection>, Fault> {
        let connecting = {
            let mut state = lock(&self.state);
            match state.current.as_ref().map(|c| (c, c.peek())) {
                Some((_, Some(Ok(open)))) if open.is_open() => {
                    return Ok(open.clone());
                }
                Some((connecting, None)) => connecting.clone(),
                Some((_, Some(Ok(closed)))) => {
                    let last = Some(closed.negotiated.protocol)
                        .filter(|protocol| matches!(protocol, Protocol::Handshake(_)));
                    state.has_worked = true;
                    self.start_connecting(&mut state, last)
                }
                Some((_, Some(Err(_)))) | None => self.start_connecting(&mut state, None),
            }
        };
        send_status.report_waiting();
        connecting.await
    }

    /// `last` is the protocol of the previous connection, which saves probing again.
    fn start_connecting(&self, state: &mut State, last: Option<Protocol>) -> Connecting {
        let (context, http_server, has_worked) = (
            self.context.clone(),
            self.http_server.clone(),
            state.has_worked,
        );
        let connecting = async move {
            context.log(format_args!("connecting"));
            let pinned = context.server.protocol.as_deref().map(Protocol::pinned);
            let protocol = pinned.transpose()?.or(last);
            let connection = match &context.server.endpoint {
                Endpoint::Stdio(endpoint) => {
                    let expected = KnownServer {
                        protocol,
                        has_worked,
                    };
                    detect::start(&context, endpoint, expected).await?
                }
                other => {
                    let legacy_sse = matches!(other, Endpoint::Http(endpoint) if endpoint.sse);
                    detect::connect(&context, &http_server?, legacy_sse, protocol).await?
                }
            };
            context.log(format_args!(
                "using the protocol `{}`",
                connection.negotiated.protocol.name()
            ));
            Ok(Arc::new(connection))
        };
        state.current.insert(connecting.boxed().shared()).clone()
    }
}

fn has_lost_session(connection: &Connection, fault: &Fault) -> bool {
    match fault.cause {
        Cause::Failed | Cause::Http(402 | 408 | 429 | 500..) => false,
        Cause::NotSent | Cause::Lost => !connection.is_open(),
        // Servers reject a session from long ago in many ways.
        _ => connection.is_rejoined,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nested futures double in size easily, until they overflow the stack of a debug build.
    #[test]
    fn futures_stay_small() {
        const MAX_BYTES: usize = 16 << 10;
        let server = Server::http("http://127.0.0.1/");
        let client = Client::new("s", &server, &http::Client::default(), None, None);
        let (progress, server) = (Progress::new(drop), client.http_server.clone().unwrap());
        let sizes = [
            size_of_val(&client.read("", &progress)),
            size_of_val(&client.poll_task("", None, &progress)),
            size_of_val(&client.close()),
            size_of_val(&detect::connect(&client.context, &server, false, None)),
        ];
        assert!(sizes.iter().all(|size| *size < MAX_BYTES), "{sizes:?}");
    }
}
