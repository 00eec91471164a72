//! How a run was started, as its journal keeps it for `resume`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::input;
use crate::output::OutputOptions;
use crate::server_config::{Credentials, Override, ServerOptions};

/// The `host` value of a journal's header. It holds no credential.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Origin {
    /// Absolute, like the other paths.
    pub(crate) envelope: Option<PathBuf>,
    /// What relative outputs and server commands start from.
    pub(crate) directory: Option<PathBuf>,
    mcp_config: Option<PathBuf>,
    servers: Vec<StoredOverride>,
    /// The names that `--header` gave.
    headers: Vec<String>,
    /// Whether `--token` was given.
    token: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<String>,
    pub(crate) output: OutputOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) run_id: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct StoredOverride {
    name: Option<String>,
    /// Left out if it has a password or a query, which may be a key.
    url: Option<String>,
}

impl Origin {
    pub(crate) fn new(envelope: &Path, servers: &ServerOptions, output: &OutputOptions) -> Self {
        let Credentials { headers, token } = &servers.credentials;
        let store = |given: &Override| StoredOverride {
            name: given.name.clone(),
            url: (!given.may_hold_credentials()).then(|| given.url.clone()),
        };
        // JSON cannot hold a path that is not text. `resume` says what it lacks.
        let if_utf8 = |path: PathBuf| path.to_str().is_some().then_some(path);
        Self {
            envelope: if_utf8(envelope.to_owned()),
            directory: std::env::current_dir().ok().and_then(if_utf8),
            mcp_config: servers
                .mcp_config
                .as_deref()
                .map(input::absolute)
                .and_then(if_utf8),
            servers: servers.overrides.iter().map(store).collect(),
            headers: headers.iter().map(|header| header.name.clone()).collect(),
            token: token.is_some(),
            rate: servers.rate.map(|rate| rate.to_string()),
            output: output.clone(),
            run_id: None,
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    pub(crate) fn from_json(host: &Value) -> Result<Self, Error> {
        Self::deserialize(host).map_err(|cause| {
            Error::invalid(format!(
                "the journal does not say how its run was started: {cause}"
            ))
            .advise("resume it with the program that wrote it")
        })
    }

    /// Whether `new` uses the same envelope and servers. An envelope that is gone may have been
    /// moved, or been a temporary file.
    pub(crate) fn is_repeated_by(&self, new: &Self) -> bool {
        self.may_share_envelope_with(new) && self.servers == new.servers
    }

    pub(crate) fn may_share_envelope_with(&self, new: &Self) -> bool {
        let real_path = |origin: &Self| origin.envelope.as_ref()?.canonicalize().ok();
        let envelope = real_path(self);
        envelope.is_none() || envelope == real_path(new)
    }

    /// Takes the directory and the MCP configuration of `new`, which continues this run.
    pub(crate) fn move_to(&mut self, new: Self) {
        (self.directory, self.mcp_config) = (new.directory, new.mcp_config);
    }

    /// The options of the first run that the journal does not store and `given` does not have.
    pub(crate) fn missing_options(&self, given: &ServerOptions) -> Vec<String> {
        let Credentials { headers, token } = &given.credentials;
        let has_header = |name: &str| {
            headers
                .iter()
                .any(|header| header.name.eq_ignore_ascii_case(name))
        };
        let authorized = token.is_some() || has_header("authorization");
        let is_given = |name: &str| {
            has_header(name) || authorized && name.eq_ignore_ascii_case("authorization")
        };
        let servers = (self.servers.iter())
            .filter(|stored| stored.url.is_none() && !stored.is_replaced_in(given))
            .map(|stored| match &stored.name {
                Some(name) => format!("--server {name}=URL"),
                None => "--server URL".to_owned(),
            });
        let headers = (self.headers.iter())
            .filter(|name| !is_given(name))
            .map(|name| format!("--header '{name}: VALUE'"));
        let token = (self.token && !authorized).then(|| "--token TOKEN".to_owned());
        servers.chain(headers).chain(token).collect()
    }

    /// Fills in the server options that `given` leaves open.
    pub(crate) fn restore(&self, given: &mut ServerOptions) {
        let stored = self
            .servers
            .iter()
            .filter(|stored| !stored.is_replaced_in(given));
        let stored = stored.filter_map(|StoredOverride { name, url }| {
            let (name, url) = (name.clone(), url.clone()?);
            Some(Override { name, url })
        });
        given.overrides.splice(..0, stored.collect::<Vec<_>>());
        given.rate = given.rate.or_else(|| self.rate.as_ref()?.parse().ok());
        given.mcp_config = given
            .mcp_config
            .as_deref()
            .map(input::absolute)
            .or(self.mcp_config.clone());
    }
}

impl StoredOverride {
    fn is_replaced_in(&self, given: &ServerOptions) -> bool {
        // Without a name, either of them means the only server.
        let same =
            |name: &Option<String>| *name == self.name || name.is_none() || self.name.is_none();
        given.overrides.iter().any(|given| same(&given.name))
    }
}
