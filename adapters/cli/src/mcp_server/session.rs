//! The MCP methods, for clients of the stateless revision and of the handshake revisions.

use std::cell::Cell;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use smol::channel::{Receiver, Sender};
use stepgraph_live::jsonrpc::{
    self, INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, RpcError, UNSUPPORTED_VERSION,
};

use super::incoming::Rejected;
use super::service::{Call, Progress, Service, TaskRequest};
use super::tasks::Dialect;

const STATELESS: &str = "2026-07-28";
const HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
// Revisions are ISO dates, so text order is time order.
const FIRST_WITH_LINKS: &str = "2025-06-18";
const FIRST_WITHOUT_NULL_IDS: &str = "2025-11-25";
const ONLY_WITH_BATCHES: &str = "2025-03-26";
const ONLY_WITH_EXPERIMENTAL_TASKS: &str = "2025-11-25";

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

/// The protocol state of one client of a [`Service`].
pub(super) struct Session<'a, S> {
    service: &'a S,
    outbox: Sender<Value>,
    /// The revision that `initialize` agreed on.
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

    /// Whether the responses to a batch go back as one array, not each on a line of its own.
    pub(super) fn has_batches(&self) -> bool {
        self.agreed.get() == Some(ONLY_WITH_BATCHES)
    }

    /// The response to an invalid message. Older revisions write an unknown id as null.
    pub(super) fn reject(&self, Rejected { id, error }: Rejected) -> Value {
        let needs_id = (self.agreed.get()).is_some_and(|agreed| agreed < FIRST_WITHOUT_NULL_IDS);
        let id = id.or(needs_id.then_some(Value::Null));
        jsonrpc::response(id.as_ref(), Err(*error))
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
        let has_cursor = !params["cursor"].is_null();
        let mut result = match method {
            "server/discover" if revision == STATELESS => json!({
                "supportedVersions": supported_versions(),
                "capabilities": self.capabilities(revision),
            }),
            "tools/list" => json!({"tools": self.tools(revision)}),
            "tools/call" => self.call(params, revision, cancelled).await?,
            "tasks/get" | "tasks/result" | "tasks/cancel" => {
                let dialect = self
                    .task_dialect(revision)
                    .ok_or_else(|| no_method(method))?;
                dialect.check_client(&params["_meta"][CAPABILITIES_KEY])?;
                let action = dialect.action(method).ok_or_else(|| no_method(method))?;
                let request = TaskRequest {
                    id: text_param(&params, "taskId")?,
                    action,
                    cancelled,
                };
                dialect.answer(action, self.service.task(request).await)?
            }
            "resources/list" if S::HAS_RESOURCES => json!({"resources": self.service.resources()}),
            "resources/templates/list" if S::HAS_RESOURCES => json!({"resourceTemplates": []}),
            "resources/read" if S::HAS_RESOURCES => self.read(&params, revision).await?,
            _ => return Err(no_method(method)),
        };
        if method.ends_with("/list") && has_cursor {
            return Err(invalid_params(
                "unknown `cursor`; this server's lists have one page",
            ));
        }
        if revision == STATELESS {
            if result.get("resultType").is_none() {
                result["resultType"] = "complete".into();
            }
            result["_meta"] = json!({SERVER_INFO_KEY: server_info::<S>()});
            if method != "tools/call" && !method.starts_with("tasks/") {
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
            "capabilities": self.capabilities(revision),
            "serverInfo": server_info::<S>(),
        })
    }

    fn capabilities(&self, revision: &str) -> Value {
        let mut capabilities = json!({"tools": {}});
        if S::HAS_RESOURCES {
            capabilities["resources"] = json!({});
        }
        if let Some(dialect) = self.task_dialect(revision) {
            dialect.declare(&mut capabilities);
        }
        capabilities
    }

    fn task_dialect(&self, revision: &str) -> Option<Dialect> {
        let dialect = match revision {
            STATELESS => Dialect::Extension,
            ONLY_WITH_EXPERIMENTAL_TASKS => Dialect::Experimental,
            _ => return None,
        };
        self.service.has_tasks().then_some(dialect)
    }

    fn tools(&self, revision: &str) -> Vec<Value> {
        let mut tools = self.service.tools();
        if self.task_dialect(revision) == Some(Dialect::Experimental) {
            for tool in &mut tools {
                if (tool["name"].as_str()).is_some_and(|name| self.service.supports_task(name)) {
                    tool["execution"] = json!({"taskSupport": "optional"});
                }
            }
        }
        tools
    }

    fn revision(&self, meta: &Value) -> Result<&'static str, RpcError> {
        match meta.get(VERSION_KEY) {
            None => self.agreed.get().ok_or_else(|| {
                invalid_params(format!(
                    "send `initialize` first, or put `{VERSION_KEY}` in `_meta`"
                ))
            }),
            Some(requested) if requested != STATELESS => Err(RpcError {
                data: json!({"supported": supported_versions(), "requested": requested}),
                ..RpcError::new(UNSUPPORTED_VERSION, "unsupported protocol version")
            }),
            Some(_) if meta[CAPABILITIES_KEY].is_object() => Ok(STATELESS),
            Some(_) => Err(invalid_params(format!(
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
            Some(_) => return Err(invalid_params("`arguments` must be an object")),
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
                count: Arc::default(),
            },
            cancelled,
        };
        let client = &params["_meta"][CAPABILITIES_KEY];
        let dialect = self.task_dialect(revision);
        match dialect.filter(|dialect| dialect.is_requested(&params, client)) {
            Some(dialect) if self.service.supports_task(tool) => {
                return dialect.created(self.service.start_task(call));
            }
            // This client expects nothing but a task. With the extension, the server chooses.
            Some(Dialect::Experimental) => {
                let message = format!("there is no tool `{tool}` that runs as a task");
                return Err(RpcError::new(METHOD_NOT_FOUND, message));
            }
            _ => {}
        }
        let result = self.service.call(call).await.ok_or_else(|| {
            invalid_params(format!("there is no tool `{tool}`; see `tools/list`"))
        })?;
        Ok(result.into_json(revision >= FIRST_WITH_LINKS))
    }

    async fn read(&self, params: &Value, revision: &str) -> Result<Value, RpcError> {
        match self.service.read(text_param(params, "uri")?).await {
            Ok(contents) => Ok(json!({"contents": [contents]})),
            Err(reason) if revision == STATELESS => Err(invalid_params(reason)),
            Err(reason) => Err(RpcError::new(RESOURCE_NOT_FOUND, reason)),
        }
    }
}

fn invalid_params(message: impl Into<String>) -> RpcError {
    RpcError::new(INVALID_PARAMS, message)
}

fn text_param<'a>(params: &'a Value, name: &str) -> Result<&'a str, RpcError> {
    params[name]
        .as_str()
        .ok_or_else(|| invalid_params(format!("`{name}` must be a string")))
}

fn supported_versions() -> Vec<&'static str> {
    [STATELESS].into_iter().chain(HANDSHAKE).collect()
}

fn no_method(method: &str) -> RpcError {
    RpcError::new(
        METHOD_NOT_FOUND,
        format!("this server has no method `{method}`"),
    )
}

fn server_info<S: Service>() -> Value {
    json!({"name": S::NAME, "version": env!("CARGO_PKG_VERSION")})
}
