//! The MCP methods, for clients of the stateless revision and of the handshake revisions.

use std::cell::Cell;

use serde_json::{Map, Value, json};
use smol::channel::{Receiver, Sender};

use super::rpc::RpcError;
use super::service::{Call, Progress, Service};

const STATELESS: &str = "2026-07-28";
const HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const FIRST_WITH_LINKS: &str = "2025-06-18";

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

/// One client's conversation with a [`Service`].
pub(super) struct Session<'a, S> {
    service: &'a S,
    outbox: Sender<Value>,
    /// The revision that `initialize` settled on.
    agreed: Cell<Option<&'static str>>,
}

impl<'a, S: Service> Session<'a, S> {
    pub(super) fn new(service: &'a S, outbox: Sender<Value>) -> Self {
        Self {
            service,
            outbox,
            agreed: Cell::new(None),
        }
    }

    /// The `result` of one request.
    pub(super) async fn answer(
        &self,
        method: &str,
        params: Value,
        cancelled: Receiver<()>,
    ) -> Result<Value, RpcError> {
        match method {
            "initialize" => return Ok(self.initialize(&params)),
            "ping" if params["_meta"].get(VERSION_KEY).is_none() => return Ok(json!({})),
            _ => {}
        }
        let revision = self.revision(&params["_meta"])?;
        let mut result = match method {
            "server/discover" if revision == STATELESS => json!({
                "supportedVersions": supported_versions(),
                "capabilities": capabilities::<S>(),
            }),
            "tools/list" => json!({"tools": self.service.tools()}),
            "tools/call" => self.call(params, revision, cancelled).await?,
            "resources/list" if S::HAS_RESOURCES => json!({"resources": self.service.resources()}),
            "resources/templates/list" if S::HAS_RESOURCES => json!({"resourceTemplates": []}),
            "resources/read" if S::HAS_RESOURCES => self.read(&params, revision).await?,
            _ => return Err(RpcError::no_such_method(method)),
        };
        if revision == STATELESS {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({SERVER_INFO_KEY: server_info::<S>()});
            if method != "tools/call" {
                result["ttlMs"] = 0.into();
                result["cacheScope"] = "private".into();
            }
        }
        Ok(result)
    }

    fn initialize(&self, params: &Value) -> Value {
        let revision = HANDSHAKE
            .into_iter()
            .find(|known| params["protocolVersion"] == *known)
            .unwrap_or(HANDSHAKE[0]);
        self.agreed.set(Some(revision));
        json!({
            "protocolVersion": revision,
            "capabilities": capabilities::<S>(),
            "serverInfo": server_info::<S>(),
        })
    }

    fn revision(&self, meta: &Value) -> Result<&'static str, RpcError> {
        match meta.get(VERSION_KEY) {
            None => self.agreed.get().ok_or_else(|| {
                RpcError::invalid_params(format!(
                    "send `initialize` first, or put `{VERSION_KEY}` in `_meta`"
                ))
            }),
            Some(requested) if requested != STATELESS => {
                Err(RpcError::new(-32022, "unsupported protocol version")
                    .with_data(json!({"supported": supported_versions(), "requested": requested})))
            }
            Some(_) if meta[CAPABILITIES_KEY].is_object() => Ok(STATELESS),
            Some(_) => Err(RpcError::invalid_params(format!(
                "`_meta` lacks `{CAPABILITIES_KEY}`"
            ))),
        }
    }

    async fn call(
        &self,
        mut params: Value,
        revision: &str,
        cancelled: Receiver<()>,
    ) -> Result<Value, RpcError> {
        let arguments = match params.get_mut("arguments").map(Value::take) {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(arguments)) => arguments,
            Some(_) => return Err(RpcError::invalid_params("`arguments` must be an object")),
        };
        let tool = text_param(&params, "name")?;
        let token = Some(&params["_meta"]["progressToken"]).filter(|token| !token.is_null());
        let call = Call {
            tool: tool.to_owned(),
            arguments,
            progress: Progress {
                token: token.cloned(),
                outbox: self.outbox.clone(),
                cancelled: cancelled.clone(),
                count: 0,
            },
            cancelled,
        };
        let result = self.service.call(call).await.ok_or_else(|| {
            RpcError::invalid_params(format!("there is no tool `{tool}`; see `tools/list`"))
        })?;
        // Revisions are ISO dates, so text order is time order.
        Ok(result.into_json(revision >= FIRST_WITH_LINKS))
    }

    async fn read(&self, params: &Value, revision: &str) -> Result<Value, RpcError> {
        match self.service.read(text_param(params, "uri")?).await {
            Ok(contents) => Ok(json!({"contents": [contents]})),
            Err(reason) if revision == STATELESS => Err(RpcError::invalid_params(reason)),
            Err(reason) => Err(RpcError::new(-32002, reason)),
        }
    }
}

fn text_param<'a>(params: &'a Value, name: &str) -> Result<&'a str, RpcError> {
    params[name]
        .as_str()
        .ok_or_else(|| RpcError::invalid_params(format!("`{name}` must be a string")))
}

fn supported_versions() -> Vec<&'static str> {
    [STATELESS].into_iter().chain(HANDSHAKE).collect()
}

fn capabilities<S: Service>() -> Value {
    if S::HAS_RESOURCES {
        json!({"tools": {}, "resources": {}})
    } else {
        json!({"tools": {}})
    }
}

fn server_info<S: Service>() -> Value {
    json!({"name": S::NAME, "version": env!("CARGO_PKG_VERSION")})
}
