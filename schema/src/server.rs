//! How to reach an MCP server, with every variable already expanded.

use std::fmt;
use std::path::PathBuf;

/// An MCP server that is ready to be started or connected to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// Where the server is.
    pub endpoint: Endpoint,
    /// The protocol revision to speak, instead of detecting it.
    pub protocol: Option<String>,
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

    /// A server that is started as a child process.
    pub fn stdio(
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::at(Endpoint::Stdio(StdioEndpoint {
            command: command.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            cwd: None,
        }))
    }

    fn at(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            protocol: None,
        }
    }
}

/// The two ways to reach a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A child process that speaks on its standard streams.
    Stdio(StdioEndpoint),
    /// A URL.
    Http(HttpEndpoint),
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
