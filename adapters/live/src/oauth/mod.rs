//! OAuth for MCP servers.

use std::path::PathBuf;

use stepgraph_engine::Fault;

use crate::http::{Address, Client, Request, Response};

/// The folder in which logins are kept.
#[derive(Clone, Debug)]
pub struct Logins(PathBuf);

impl Logins {
    /// The logins in `directory`.
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    /// The user's own logins, if the user has a home.
    pub fn for_user() -> Option<Self> {
        Some(Self(crate::state_directory()?.join("logins")))
    }
}

#[derive(Debug)]
pub(crate) struct Authorizer(Client);

impl Authorizer {
    pub(crate) fn new(
        _: Option<Logins>,
        client: &Client,
        _: &Address,
        _: &[(String, String)],
    ) -> Self {
        Self(client.clone())
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Response, Fault> {
        self.0.send(request).await
    }
}
