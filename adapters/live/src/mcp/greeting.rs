//! The two ways to greet a server, `server/discover` and `initialize`, and what their answers mean.

use serde_json::Value;
use stepgraph_engine::{Cause, Fault};

use super::error::{
    Error, HEADER_MISMATCH, INVALID_PARAMS, MISSING_CAPABILITY, Outcome, RpcError,
    UNSUPPORTED_VERSION,
};
use super::link::Link;
use super::revision::{self, Dialect, NEWEST_HANDSHAKE};

/// What a greeting settled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) dialect: Dialect,
    /// Whether a call may ask to be a task, in the form of 2025-11-25.
    pub(super) tasks_on_request: bool,
}

impl Terms {
    pub(super) fn plain(dialect: Dialect) -> Self {
        Self {
            dialect,
            tasks_on_request: false,
        }
    }
}

/// Asks which dialect the server speaks. An error is one that says nothing about that.
pub(super) async fn discover(link: &Link) -> Result<Dialect, Error> {
    let mut outcome = link.request(revision::discover()).await;
    if offer_in(&outcome) == Some(Dialect::Stateless) {
        outcome = link.request(revision::discover()).await;
    }
    let older = Dialect::Handshake(NEWEST_HANDSHAKE);
    match &outcome {
        Ok(result) => match &result["supportedVersions"] {
            Value::Null => Ok(older),
            listed => Dialect::among(listed).ok_or_else(|| no_common_revision(listed)),
        },
        Err(Error::Rpc(error)) => match error.code {
            HEADER_MISMATCH | MISSING_CAPABILITY => Ok(Dialect::Stateless),
            UNSUPPORTED_VERSION if error.data["supported"].is_array() => {
                offer_in(&outcome).ok_or_else(|| no_common_revision(&error.data["supported"]))
            }
            _ => Ok(older),
        },
        Err(Error::Fault(fault)) => Err(fault.clone().into()),
    }
}

/// Shakes hands, offering `revision`.
pub(super) async fn initialize(link: &Link, revision: &'static str) -> Result<Terms, Error> {
    let mut outcome = link.request(revision::initialize(revision)).await;
    match offer_in(&outcome) {
        Some(Dialect::Handshake(other)) if other != revision => {
            outcome = link.request(revision::initialize(other)).await;
        }
        _ => {}
    }
    let result = outcome?;
    // A gateway may answer any method with a result.
    let Some(named) = result["protocolVersion"].as_str() else {
        return Ok(Terms::plain(Dialect::Bare));
    };
    let agreed = revision::handshake(named).ok_or_else(|| no_common_revision(&named.into()))?;
    link.initialized(agreed).await?;
    let tasks = &result["capabilities"]["tasks"]["requests"]["tools"]["call"];
    Ok(Terms {
        dialect: Dialect::Handshake(agreed),
        tasks_on_request: !tasks.is_null(),
    })
}

/// The dialect that a refusal of our revision proposes instead.
fn offer_in(outcome: &Outcome) -> Option<Dialect> {
    let Err(Error::Rpc(error)) = outcome else {
        return None;
    };
    let RpcError { code, data, .. } = &**error;
    Dialect::among(&data["supported"])
        .filter(|_| [UNSUPPORTED_VERSION, INVALID_PARAMS].contains(code))
}

fn no_common_revision(theirs: &Value) -> Error {
    let message = format!(
        "it speaks only the MCP revisions {theirs}, which this stepgraph does not know; \
         update stepgraph"
    );
    Fault::new(Cause::Unusable, message).into()
}
