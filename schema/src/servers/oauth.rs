//! The OAuth client that a configuration names for a server.

use std::fmt;

use super::read::Reader;
use crate::json::Node;

/// The settings for logging in to a server. Each is empty if the configuration has none.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OAuthClient {
    /// The id of a registered client.
    pub id: Option<String>,
    /// That client's secret.
    pub secret: Option<String>,
    /// The scopes to ask for. An item may hold several, between spaces.
    pub scopes: Vec<String>,
    /// The port of the redirect URL that the client is registered with.
    pub port: Option<u16>,
}

/// Leaves out the secret.
impl fmt::Debug for OAuthClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("OAuthClient")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

impl Reader<'_> {
    pub(super) fn oauth_client(&mut self, server: Node<'_>) -> OAuthClient {
        // Cursor says `auth` and `CLIENT_ID`, and Codex has `scopes` beside the URL.
        let settings = server.get("oauth").or(server.get("auth"));
        let field = |names: &[&str]| names.iter().find_map(|name| settings?.get(name));
        let mut text = |node: Node<'_>| self.expanded(node).filter(|text| !text.is_empty());
        let scopes = field(&["scopes", "scope"]).or(server.get("scopes"));
        let scopes = scopes.into_iter().flat_map(Node::one_or_many);
        OAuthClient {
            id: field(&["clientId", "client_id"]).and_then(&mut text),
            secret: field(&["clientSecret", "client_secret"]).and_then(&mut text),
            scopes: scopes.filter_map(text).collect(),
            port: field(&["callbackPort", "callback_port"]).and_then(|node| {
                let port = self.expanded(node)?.parse().ok();
                port.or_else(|| node.expected("a port from 0 to 65535", self.report))
            }),
        }
    }
}
