//! How to reach an MCP server or an HTTP API, with every variable already expanded.

use std::fmt;
use std::path::PathBuf;

use crate::Rate;

/// An MCP server or an HTTP API that is ready to be started or connected to.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// Where the server is.
    pub endpoint: Endpoint,
    /// The protocol revision to speak, instead of detecting it.
    pub protocol: Option<String>,
    /// A shell command that prints further headers as a JSON object. It runs when they are first
    /// needed, and again after a 401.
    pub headers_helper: Option<String>,
    /// The names of the endpoint's headers that the helper's do not replace.
    pub pinned_headers: Vec<String>,
    /// The most requests that it takes. Without it, the limit is learnt from its refusals.
    pub rate_limit: Option<Rate>,
}

impl Server {
    /// A server at `url`, with no headers.
    pub fn http(url: impl Into<String>) -> Self {
        Self::at(Endpoint::Http(HttpEndpoint {
            url: url.into(),
            headers: Vec::new(),
            sse: false,
        }))
    }

    /// An HTTP API at `url`, with no credentials.
    pub fn api(url: impl Into<String>) -> Self {
        Self::at(Endpoint::Api(ApiEndpoint {
            url: url.into(),
            headers: Vec::new(),
            query: Vec::new(),
            origins: Vec::new(),
        }))
    }

    /// A server that is started as a child process.
    pub fn stdio(
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::at(Endpoint::Stdio(StdioEndpoint {
            command: command.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            removed_env: Vec::new(),
            cwd: None,
        }))
    }

    fn at(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            protocol: None,
            headers_helper: None,
            pinned_headers: Vec::new(),
            rate_limit: None,
        }
    }
}

/// The ways to reach a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A child process that speaks on its standard streams.
    Stdio(StdioEndpoint),
    /// A URL.
    Http(HttpEndpoint),
    /// A plain HTTP API, which takes no MCP requests.
    Api(ApiEndpoint),
}

/// A server's command line.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StdioEndpoint {
    /// The program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables added to the inherited environment.
    pub env: Vec<(String, String)>,
    /// Inherited variables that it does not get.
    pub removed_env: Vec<String>,
    /// Its working directory, if not the inherited one.
    pub cwd: Option<PathBuf>,
}

/// A server's URL and credentials.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpEndpoint {
    /// The MCP endpoint.
    pub url: String,
    /// Sent with every request to this server, and to no other.
    pub headers: Vec<(String, String)>,
    /// The configuration asks for the older HTTP+SSE transport.
    pub sse: bool,
}

/// Leaves out what may hold credentials.
impl fmt::Debug for StdioEndpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("StdioEndpoint")
            .field("command", &self.command)
            .finish_non_exhaustive()
    }
}

/// Leaves out what may hold credentials.
impl fmt::Debug for HttpEndpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("HttpEndpoint")
            .field("sse", &self.sse)
            .finish_non_exhaustive()
    }
}

/// An HTTP API's URL and credentials.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApiEndpoint {
    /// What a step's path is appended to.
    pub url: String,
    /// Sent only to the origin of `url` and to `origins`.
    pub headers: Vec<(String, String)>,
    /// Added to the query of the same requests.
    pub query: Vec<(String, String)>,
    /// Further origins that belong to the API, such as `https://files.example.com`.
    pub origins: Vec<String>,
}

/// Leaves out what may hold credentials.
impl fmt::Debug for ApiEndpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ApiEndpoint")
            .finish_non_exhaustive()
    }
}

/// Leaves out what may hold credentials.
impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Server")
            .field("endpoint", &self.endpoint)
            .field("protocol", &self.protocol)
            .finish_non_exhaustive()
    }
}
