//! The [`Transport`] that reaches real servers and files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::join_all;
use stepgraph_engine::{Cause, Fault, Progress, Reply, Request, Target, Transport};
use stepgraph_schema::{Endpoint, Server};

use crate::api::{self, Api, Route};
use crate::files::Files;
use crate::mcp::{self, Answer, Elicitation, ToolList};
use crate::{Logins, http};

const DOWNLOAD_CONNECTIONS: usize = 8;

/// Calls MCP servers and HTTP APIs, downloads and saves, under any executor.
///
/// A server is started or connected to when a request first needs it, and again if it goes away.
/// End with [`close`](Self::close); dropping the transport kills its child processes at once.
/// They are in process groups of their own, where Ctrl-C does not reach them, so do one or the
/// other before the program exits.
#[derive(Default)]
pub struct LiveTransport {
    servers: BTreeMap<String, Entry>,
    base_dir: Option<PathBuf>,
    keep_partial_files: bool,
    download_connections: Option<usize>,
    logins: Option<Logins>,
    hook: Option<mcp::ElicitHandler>,
    http: http::Client,
    files: OnceLock<Files>,
}

/// A URL from the command line may be either kind of server, which its first request decides.
struct Entry {
    server: Server,
    client: OnceLock<mcp::Client>,
    api: OnceLock<Result<Api, Fault>>,
}

impl LiveTransport {
    /// A transport that knows no server yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the MCP server or the API that steps call `name`.
    #[must_use]
    pub fn server(mut self, name: impl Into<String>, server: Server) -> Self {
        let entry = Entry {
            server,
            client: OnceLock::new(),
            api: OnceLock::new(),
        };
        self.servers.insert(name.into(), entry);
        self
    }

    /// Puts relative outputs and uploads under `folder` instead of the working directory.
    #[must_use]
    pub fn base_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.base_dir = Some(folder.into());
        self.files.take();
        self
    }

    /// Whether unfinished downloads stay on disk for a resumed run. By default they do not.
    #[must_use]
    pub fn keep_partial_files(mut self, keep: bool) -> Self {
        self.keep_partial_files = keep;
        self.files.take();
        self
    }

    /// The most connections that one download may use, from 1 to 16. The default is 8.
    ///
    /// A number outside that range counts as the nearest within it. All downloads of the process
    /// together use at most 16 connections besides the first of each.
    #[must_use]
    pub fn download_connections(mut self, most: usize) -> Self {
        self.download_connections = Some(most);
        self
    }

    /// Takes OAuth tokens from `logins`, and refreshes them there.
    #[must_use]
    pub fn logins(mut self, logins: Logins) -> Self {
        self.logins = Some(logins);
        self.reset_clients()
    }

    /// Puts servers' questions to `ask`, instead of giving [`Elicitation::default_answer`].
    ///
    /// Its future may be polled on smol's executor thread, so it must not block.
    #[must_use]
    pub fn on_elicit<F>(mut self, ask: impl Fn(Elicitation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.hook = Some(Arc::new(move |question| ask(question).boxed()));
        self.reset_clients()
    }

    /// Checks that `target` can be written, leaving nothing behind.
    pub fn check_output(&self, target: &Target) -> Result<(), Fault> {
        self.files().check(target)
    }

    /// Checks that there is a server called `name` and that its headers can be sent. It does not
    /// connect.
    pub fn check_server(&self, name: &str) -> Result<(), Fault> {
        let headers = match &self.entry(name)?.server.endpoint {
            Endpoint::Http(endpoint) => &endpoint.headers,
            Endpoint::Api(endpoint) => self.api(name).map(|_| &endpoint.headers)?,
            _ => return Ok(()),
        };
        headers
            .iter()
            .try_for_each(|(header, value)| http::check_header(header, value))
            .map_err(|fault| Fault::new(fault.cause, format!("for the server `{name}`, {fault}")))
    }

    /// Removes the partial files kept so far, for a run that will not be resumed after all.
    pub fn discard_partial_files(&self) {
        self.files().discard_partials();
    }

    /// Asks a server for all of its tools. Like any request, this has no time limit of its own.
    pub async fn list_tools(&self, server: &str) -> Result<ToolList, Fault> {
        self.client(server)?.list_tools().await
    }

    /// Sends the cancellations of dropped requests, ends sessions and stops child processes.
    ///
    /// A session with an unfinished MCP task is kept, for a resumed run. A child that does not
    /// exit holds this up for about 4 s.
    pub async fn close(&self) {
        let clients = self.servers.values().filter_map(|entry| entry.client.get());
        join_all(clients.map(mcp::Client::close)).await;
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let clients = self.servers.values().filter_map(|entry| entry.client.get());
        clients.fold(text.to_owned(), |text, client| client.mask(&text))
    }

    pub(crate) fn credentials(&self) -> Vec<String> {
        let clients = (self.servers.keys()).filter_map(|name| self.client(name).ok());
        clients.flat_map(mcp::Client::credentials).collect()
    }

    /// A client keeps the settings that it was made with, so a new setting needs new clients.
    fn reset_clients(mut self) -> Self {
        for entry in self.servers.values_mut() {
            entry.client.take();
        }
        self
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = (&str, &Server)> {
        (self.servers.iter()).map(|(name, entry)| (name.as_str(), &entry.server))
    }

    /// What relative outputs and uploads are relative to. Empty for the working directory.
    pub(crate) fn output_base(&self) -> &Path {
        self.base_dir.as_deref().unwrap_or(Path::new(""))
    }

    pub(crate) fn files(&self) -> &Files {
        self.files
            .get_or_init(|| Files::new(self.base_dir.clone(), self.keep_partial_files))
    }

    fn entry(&self, name: &str) -> Result<&Entry, Fault> {
        self.servers.get(name).ok_or_else(|| {
            let message = format!("no server is named `{name}`; add it with LiveTransport::server");
            Fault::new(Cause::Unusable, message)
        })
    }

    fn api(&self, name: &str) -> Result<&Api, Fault> {
        let Entry { server, api, .. } = self.entry(name)?;
        let api = api.get_or_init(|| Api::new(name, server));
        api.as_ref().map_err(Fault::clone)
    }

    /// The way to `url` for a step of the API `server`.
    fn route(
        &self,
        server: Option<&str>,
        url: &str,
        sends_credentials: bool,
    ) -> Result<Route<'_>, Fault> {
        let mut route = Route {
            client: &self.http,
            api: server.map(|name| self.api(name)).transpose()?,
            sends_credentials,
        };
        // A link that echoed a credential gets it back, also in a step that names no API or another.
        if api::has_placeholder(url)
            && let Ok(address) = http::Address::parse(url)
            && !route.api.is_some_and(|api| api.owns(&address))
            && let apis = self.servers.keys().filter_map(|name| self.api(name).ok())
            && let owners = apis.filter(|api| api.owns(&address))
            && let Some(owner) = owners.max_by_key(|api| (api.has_echoed(url), api.has_helper()))
        {
            (route.api, route.sends_credentials) = (Some(owner), false);
        }
        Ok(route)
    }

    fn client(&self, name: &str) -> Result<&mcp::Client, Fault> {
        let Entry { server, client, .. } = self.entry(name)?;
        Ok(client.get_or_init(|| {
            mcp::Client::new(
                name,
                server,
                &self.http,
                self.logins.clone(),
                self.hook.clone(),
            )
        }))
    }
}

impl LiveTransport {
    /// Like [`Transport::send`], but it may answer with a [`Reply::LargeResult`].
    pub(crate) async fn send_low_memory(
        &self,
        request: Request,
        progress: Progress,
    ) -> Result<Reply, Fault> {
        let progress = &progress;
        // Boxed, so that the many small attempts are not as large as the largest kind.
        let attempt = match &request {
            Request::Call(call) => self.client(&call.server)?.call(call, progress).boxed(),
            Request::Task {
                server,
                id,
                session,
                ..
            } => self
                .client(server)?
                .poll_task(id, session.as_deref(), progress)
                .boxed(),
            Request::CancelTask {
                server,
                id,
                session,
                ..
            } => self
                .client(server)?
                .cancel_task(id, session.as_deref(), progress)
                .boxed(),
            Request::Resource { server, uri, .. } => {
                self.client(server)?.read(uri, progress).boxed()
            }
            Request::Http(call) => {
                let route = self.route(call.server.as_deref(), &call.url, true)?;
                api::send(route, call, self.output_base(), progress).boxed()
            }
            Request::Download(download) => {
                let server = download.server.as_deref();
                let route = self.route(server, &download.url, download.sends_credentials)?;
                let connections = self.download_connections.unwrap_or(DOWNLOAD_CONNECTIONS);
                (self
                    .files()
                    .download(route, download, connections, progress))
                .boxed()
            }
            Request::Save(save) => self.files().save(save).boxed(),
            _ => {
                let message = "this kind of request needs a newer stepgraph-live";
                return Err(Fault::new(Cause::Unusable, message));
            }
        };
        attempt.await
    }
}

/// `reply`, with a [`Reply::LargeResult`] turned into a [`Reply::Result`].
pub(crate) fn parsed(reply: Reply) -> Reply {
    match reply {
        Reply::LargeResult(result) => Reply::result(result.to_value()),
        other => other,
    }
}

impl Transport for LiveTransport {
    fn send(
        &self,
        request: Request,
        progress: Progress,
    ) -> impl Future<Output = Result<Reply, Fault>> + Send {
        self.send_low_memory(request, progress)
            .map(|outcome| outcome.map(parsed))
    }

    fn supports_http(&self) -> bool {
        true
    }
}

impl fmt::Debug for LiveTransport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("LiveTransport")
            .field("servers", &self.servers.len())
            .field("base_dir", &self.base_dir)
            .finish_non_exhaustive()
    }
}
