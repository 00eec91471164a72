//! From options, an editor's configuration and an envelope to the servers that a run reaches.

mod one_server;
mod values;

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use stepgraph_engine::Plan;
use stepgraph_live::{LiveTransport, Logins};
use stepgraph_schema::{McpConfig, Rate, Server};

pub(crate) use self::one_server::{OneServer, ToolServer};
use self::values::SecretParser;
pub(crate) use self::values::{Credentials, Override, http_url};
use crate::error::Error;
use crate::input;
use crate::input::EnvelopeFile;
use crate::terminal::console;

/// Servers with the names that steps call them by.
pub(crate) type Servers = Vec<(String, Server)>;

// What changes the servers of an envelope.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct ServerOptions {
    /// Use this URL for the named server, or for the only one, without its configured headers
    #[arg(long = "server", value_name = "[NAME=]URL", value_parser = SecretParser(Override::parse))]
    pub(crate) overrides: Vec<Override>,
    #[command(flatten)]
    pub(crate) credentials: Credentials,
    /// Take servers from an editor's or agent's MCP configuration
    #[arg(long, value_name = "FILE")]
    pub(crate) mcp_config: Option<PathBuf>,
    /// Send the command's server at most this many requests, such as 10/s or 30/min
    #[arg(long, value_name = "N/s")]
    pub(crate) rate: Option<Rate>,
}

impl ServerOptions {
    /// These options and then the `later` ones, as if typed on one command line.
    pub(crate) fn merge(mut self, later: Self) -> Self {
        self.overrides.extend(later.overrides);
        self.credentials.headers.extend(later.credentials.headers);
        self.credentials.token = later.credentials.token.or(self.credentials.token);
        self.mcp_config = later.mcp_config.or(self.mcp_config);
        self.rate = later.rate.or(self.rate);
        self
    }

    /// Fails if a server or a credential is given, as they cannot be for a batch on Temporal.
    pub(crate) fn refuse_for_workers(&self) -> Result<(), Error> {
        if !self.credentials.are_given() && self.overrides.is_empty() && self.mcp_config.is_none() {
            return Ok(());
        }
        Err(
            Error::invalid("on Temporal, the workers choose the servers and hold the credentials")
                .advise("leave out --server, --mcp-config, --header and --token"),
        )
    }

    /// Every server that `plan` calls, by name.
    pub(crate) fn for_plan(&self, file: &EnvelopeFile, plan: &Plan) -> Result<Servers, Error> {
        self.sources(Some(file))?.for_plan(plan)
    }

    /// The limit that `--rate` or the envelope gives each server of `plan`, for a dry run.
    pub(crate) fn rate_limits(
        &self,
        file: &EnvelopeFile,
        plan: &Plan,
    ) -> Result<Map<String, Value>, Error> {
        let given = self.given_rate(plan)?;
        let limit_of = |name: &str| {
            let given = given
                .filter(|(server, _)| *server == name)
                .map(|(_, rate)| rate);
            let rate = given.or_else(|| file.envelope.rate_limit(name, &file.host()))?;
            Some((name.to_owned(), rate.to_string().into()))
        };
        Ok(plan.servers().into_iter().filter_map(limit_of).collect())
    }

    /// `--rate`, with the server that it is for.
    pub(crate) fn given_rate<'p>(&self, plan: &'p Plan) -> Result<Option<(&'p str, Rate)>, Error> {
        let Some(rate) = self.rate else {
            return Ok(None);
        };
        let own = plan.command().server();
        match plan.servers()[..] {
            [only] => Ok(Some((only, rate))),
            ref names if names.contains(&own) => Ok(Some((own, rate))),
            _ => Err(Error::invalid(
                "--rate applies to the command's own server, but no step calls that server",
            )
            .advise("declare each server in `apis` or `mcpServers`, with a `rateLimit`")),
        }
    }

    /// Reads `--mcp-config`, once for any number of plans.
    pub(crate) fn sources<'a>(
        &'a self,
        file: Option<&'a EnvelopeFile>,
    ) -> Result<Sources<'a>, Error> {
        let config = self.mcp_config.as_deref().map(read_config).transpose()?;
        Ok(Sources {
            options: self,
            config,
            file,
        })
    }
}

/// The places where a server's name is looked up, in that order.
pub(crate) struct Sources<'a> {
    options: &'a ServerOptions,
    config: Option<McpConfig>,
    file: Option<&'a EnvelopeFile>,
}

impl Sources<'_> {
    pub(crate) fn for_plan(&self, plan: &Plan) -> Result<Servers, Error> {
        let (names, own) = (plan.servers(), plan.command().server());
        self.check_overrides(&names)?;
        let credentials = &self.options.credentials;
        if credentials.are_given() && !names.contains(&own) {
            let message =
                format!("--header and --token are for the server `{own}`, which no step calls");
            return Err(
                Error::invalid(message).advise("put credentials in each server's `headers`")
            );
        }
        let given_rate = self.options.given_rate(plan)?;
        let resolve = |&name: &&str| {
            let mut server = self.find(name, name == own && plan.command().server_is_implied())?;
            if name == own {
                credentials.apply(name, &mut server)?;
            }
            if let Some((_, rate)) = given_rate.filter(|(limited, _)| *limited == name) {
                server.rate_limit = Some(rate);
            }
            check_headers(name, &server)?;
            Ok((name.to_owned(), server))
        };
        names.iter().map(resolve).collect()
    }

    /// A `--server` that is passed over would send the run to the configured endpoint.
    fn check_overrides(&self, used: &[&str]) -> Result<(), Error> {
        for given in &self.options.overrides {
            let message = match given.name.as_deref() {
                None if used.len() > 1 => "--server must say which server it replaces".to_owned(),
                Some(name) if !used.contains(&name) && !self.is_declared(name) => {
                    format!("--server names `{name}`, and there is no such server")
                }
                _ => continue,
            };
            let advice = format!(
                "write --server NAME=URL; this command calls {}",
                used.join(", ")
            );
            return Err(Error::invalid(message).advise(advice));
        }
        Ok(())
    }

    fn is_declared(&self, name: &str) -> bool {
        let in_envelope = self
            .file
            .iter()
            .flat_map(|file| file.envelope.server_names());
        let in_config = self.config.iter().flat_map(McpConfig::server_names);
        in_envelope
            .chain(in_config)
            .any(|declared| declared == name)
    }

    /// With `is_implied`, the configuration's only server will do for one that nobody declares.
    fn find(&self, name: &str, is_implied: bool) -> Result<Server, Error> {
        let mut overrides = self.options.overrides.iter();
        if let Some(given) =
            overrides.rfind(|given| given.name.as_ref().is_none_or(|given| given == name))
        {
            let mut server = Server::http(&given.url);
            server.rate_limit =
                (self.file).and_then(|file| file.envelope.rate_limit(name, &file.host()));
            return Ok(server);
        }
        // An editor may well have an MCP server with the name of an API.
        let is_api = self.file.is_some_and(|file| file.envelope.is_api(name));
        if let Some(config) = self.config.as_ref().filter(|_| !is_api) {
            let names: Vec<_> = config.server_names().collect();
            let chosen = match names.as_slice() {
                _ if self.is_declared(name) => names.contains(&name).then_some(name),
                [only] if is_implied => Some(*only),
                _ => Some(name),
            };
            if let Some(chosen) = chosen {
                console::warnings(&config.warnings(chosen));
                return Ok(config.server(
                    chosen,
                    &self.file.map(EnvelopeFile::host).unwrap_or_default(),
                )?);
            }
        }
        let file = self.file.ok_or_else(|| {
            Error::invalid(format!(
                "there is no envelope to declare the server `{name}`"
            ))
            .advise("give it with --server or --mcp-config")
        })?;
        Ok(file.envelope.server(name, &file.host())?)
    }
}

fn check_headers(name: &str, server: &Server) -> Result<(), Error> {
    let checked = LiveTransport::new()
        .server(name, server.clone())
        .check_server(name);
    checked.map_err(|fault| Error::invalid(fault.message).advise("correct it; nothing was sent"))
}

fn read_config(path: &Path) -> Result<McpConfig, Error> {
    let bytes = input::read("MCP configuration", path)?;
    let here = env::current_dir().unwrap_or_default();
    McpConfig::parse(&path.to_string_lossy(), &bytes, &here).map_err(Error::rendered)
}

/// A transport to `servers` that uses the user's stored logins.
pub(crate) fn transport(servers: Servers) -> LiveTransport {
    let transport = match Logins::for_user() {
        Some(logins) => LiveTransport::new().logins(logins),
        None => LiveTransport::new(),
    };
    (servers.into_iter()).fold(transport, |transport, (name, server)| {
        transport.server(name, server)
    })
}
