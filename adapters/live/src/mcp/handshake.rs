//! Negotiates the protocol, with `server/discover` or `initialize`.

use serde_json::Value;
use stepgraph_engine::{Cause, Fault};

use super::error::{Error, Outcome};
use super::protocol::{self, NEWEST_HANDSHAKE, Protocol};
use super::transport::McpTransport;
use crate::jsonrpc::{
    HEADER_MISMATCH, INVALID_PARAMS, MISSING_CAPABILITY, RpcError, UNSUPPORTED_VERSION,
};

/// The result of the negotiation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Negotiated {
    pub(super) protocol: Protocol,
    /// Whether a call may ask to be a task, in the form of 2025-11-25.
    pub(super) supports_tasks: bool,
}

impl Negotiated {
    pub(super) fn without_tasks(protocol: Protocol) -> Self {
        Self {
            protocol,
            supports_tasks: false,
        }
    }
}

/// Asks which protocol the server speaks. Fails only if the answer does not tell.
pub(super) async fn discover(transport: &McpTransport) -> Result<Protocol, Error> {
    let mut outcome = transport.request(protocol::discover()).await;
    if proposed_protocol(&outcome) == Some(Protocol::Stateless) {
        outcome = transport.request(protocol::discover()).await;
    }
    let older = Protocol::Handshake(NEWEST_HANDSHAKE);
    match &outcome {
        Ok(result) => match &result["supportedVersions"] {
            Value::Null => Ok(older),
            listed => Protocol::newest_common(listed).ok_or_else(|| no_common_revision(listed)),
        },
        Err(Error::Rpc(error)) => match error.code {
            HEADER_MISMATCH | MISSING_CAPABILITY => Ok(Protocol::Stateless),
            UNSUPPORTED_VERSION if error.data["supported"].is_array() => {
                proposed_protocol(&outcome)
                    .ok_or_else(|| no_common_revision(&error.data["supported"]))
            }
            _ => Ok(older),
        },
        Err(Error::Fault(fault)) => Err(fault.clone().into()),
    }
}

/// Performs the handshake, offering `revision`.
pub(super) async fn initialize(
    transport: &McpTransport,
    revision: &'static str,
) -> Result<Negotiated, Error> {
    let mut outcome = transport.request(protocol::initialize(revision)).await;
    match proposed_protocol(&outcome) {
        Some(Protocol::Handshake(other)) if other != revision => {
            outcome = transport.request(protocol::initialize(other)).await;
        }
        _ => {}
    }
    let result = outcome?;
    // A gateway may answer any method with a result.
    let Some(named) = result["protocolVersion"].as_str() else {
        return Ok(Negotiated::without_tasks(Protocol::CallsOnly));
    };
    let agreed = protocol::find_handshake_revision(named)
        .ok_or_else(|| no_common_revision(&named.into()))?;
    transport.initialized(agreed).await?;
    let tasks = &result["capabilities"]["tasks"]["requests"]["tools"]["call"];
    Ok(Negotiated {
        protocol: Protocol::Handshake(agreed),
        supports_tasks: !tasks.is_null(),
    })
}

/// The protocol that the server proposes when it rejects our revision.
fn proposed_protocol(outcome: &Outcome) -> Option<Protocol> {
    let Err(Error::Rpc(error)) = outcome else {
        return None;
    };
    let RpcError { code, data, .. } = &**error;
    Protocol::newest_common(&data["supported"])
        .filter(|_| [UNSUPPORTED_VERSION, INVALID_PARAMS].contains(code))
}

fn no_common_revision(theirs: &Value) -> Error {
    let message = format!(
        "it speaks only the MCP revisions {theirs}, which this stepgraph does not know; \
         update stepgraph"
    );
    Fault::new(Cause::Unusable, message).into()
}
