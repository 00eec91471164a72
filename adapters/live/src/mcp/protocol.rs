//! The protocol's revisions, and what each adds to a request.

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault};

use super::headers;
use super::transport::RpcRequest;

/// The revision without a handshake.
pub(super) const STATELESS: &str = "2026-07-28";
/// The revisions with a handshake, the newest first.
const HANDSHAKES: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub(super) const NEWEST_HANDSHAKE: &str = HANDSHAKES[0];
/// The `protocol` of a gateway that takes `tools/call` without a handshake or metadata.
const CALLS_ONLY: &str = "none";

/// The form of MCP that a connection uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Stateless,
    Handshake(&'static str),
    CallsOnly,
}

impl Protocol {
    /// Reads a server's `protocol`.
    pub(super) fn pinned(name: &str) -> Result<Self, Fault> {
        match name {
            STATELESS => Ok(Self::Stateless),
            CALLS_ONLY => Ok(Self::CallsOnly),
            _ => find_handshake_revision(name).map(Self::Handshake).ok_or_else(|| {
                let known = HANDSHAKES.join(", ");
                let message = format!(
                    "`protocol` is `{name}`; leave it out, or use {STATELESS}, {known} or {CALLS_ONLY}"
                );
                Fault::new(Cause::Unusable, message)
            }),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Stateless => STATELESS,
            Self::Handshake(revision) => revision,
            Self::CallsOnly => CALLS_ONLY,
        }
    }

    /// The newest that both sides speak, given the server's list of revisions.
    pub(super) fn newest_common(revisions: &Value) -> Option<Self> {
        let revisions = revisions.as_array()?;
        let listed = |name: &&str| revisions.iter().any(|revision| revision == name);
        if listed(&STATELESS) {
            return Some(Self::Stateless);
        }
        HANDSHAKES.into_iter().find(listed).map(Self::Handshake)
    }

    /// Builds a request in this protocol. `params` is an object.
    pub(super) fn request<'a>(self, method: &'static str, params: Value) -> RpcRequest<'a> {
        let mut request = RpcRequest::new(method, params);
        if self == Self::Stateless {
            request.headers = headers::standard(STATELESS, method, &request.params);
            request.params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientInfo": client_info(),
                "io.modelcontextprotocol/clientCapabilities": {
                    "elicitation": {},
                    "extensions": {"io.modelcontextprotocol/tasks": {}},
                },
            });
        }
        request
    }
}

pub(super) fn find_handshake_revision(name: &str) -> Option<&'static str> {
    HANDSHAKES.into_iter().find(|known| *known == name)
}

pub(super) fn discover() -> RpcRequest<'static> {
    Protocol::Stateless.request("server/discover", json!({}))
}

pub(super) fn initialize(revision: &str) -> RpcRequest<'static> {
    let params = json!({
        "protocolVersion": revision,
        "capabilities": {"elicitation": {}},
        "clientInfo": client_info(),
    });
    RpcRequest::new("initialize", params)
}

fn client_info() -> Value {
    json!({"name": "stepgraph", "version": env!("CARGO_PKG_VERSION")})
}
