//! The protocol's revisions, and what each wants added to a request.

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault};

use super::headers;
use super::link::Ask;

/// The revision without a handshake.
pub(super) const STATELESS: &str = "2026-07-28";
/// The revisions with a handshake, the newest first.
const HANDSHAKES: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub(super) const NEWEST_HANDSHAKE: &str = HANDSHAKES[0];
/// The `protocol` of a gateway that takes calls without any ceremony.
const BARE: &str = "none";

/// How a server is spoken to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Stateless,
    Handshake(&'static str),
    Bare,
}

impl Dialect {
    /// Reads a server's `protocol`.
    pub(super) fn pinned(name: &str) -> Result<Self, Fault> {
        match name {
            STATELESS => Ok(Self::Stateless),
            BARE => Ok(Self::Bare),
            _ => handshake(name).map(Self::Handshake).ok_or_else(|| {
                let known = HANDSHAKES.join(", ");
                let message = format!(
                    "`protocol` is `{name}`; leave it out, or use {STATELESS}, {known} or {BARE}"
                );
                Fault::new(Cause::Unusable, message)
            }),
        }
    }

    /// The newest that both sides speak, given the server's list of revisions.
    pub(super) fn among(revisions: &Value) -> Option<Self> {
        let revisions = revisions.as_array()?;
        let listed = |name: &&str| revisions.iter().any(|revision| revision == name);
        if listed(&STATELESS) {
            return Some(Self::Stateless);
        }
        HANDSHAKES.into_iter().find(listed).map(Self::Handshake)
    }

    /// A request as this dialect wants it. `params` is an object.
    pub(super) fn ask<'a>(self, method: &'static str, params: Value) -> Ask<'a> {
        let mut ask = Ask::new(method, params);
        if self == Self::Stateless {
            ask.headers = headers::standard(STATELESS, method, &ask.params);
            ask.params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientInfo": client_info(),
                "io.modelcontextprotocol/clientCapabilities": {
                    "elicitation": {},
                    "extensions": {"io.modelcontextprotocol/tasks": {}},
                },
            });
        }
        ask
    }
}

pub(super) fn handshake(name: &str) -> Option<&'static str> {
    HANDSHAKES.into_iter().find(|known| *known == name)
}

pub(super) fn discover() -> Ask<'static> {
    Dialect::Stateless.ask("server/discover", json!({}))
}

pub(super) fn initialize(revision: &str) -> Ask<'static> {
    let params = json!({
        "protocolVersion": revision,
        "capabilities": {"elicitation": {}},
        "clientInfo": client_info(),
    });
    Ask::new("initialize", params)
}

fn client_info() -> Value {
    json!({"name": "stepgraph", "version": env!("CARGO_PKG_VERSION")})
}
