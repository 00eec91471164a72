//! Checking an envelope's calls against the tools that its servers list.

use serde_json::Value;
use stepgraph_engine::{Failure, FailureKind, Plan};
use stepgraph_schema::{Diagnostics, Server, ToolUse};

use super::arguments;
use crate::commands::tools;
use crate::error::Error;
use crate::input::EnvelopeFile;
use crate::server_config::ServerOptions;
use crate::terminal::signals::Signals;

pub(super) struct OnlineChecker<'a> {
    options: &'a ServerOptions,
    signals: Signals,
    /// Each server is asked once.
    listed_tools: Vec<(Server, Result<Vec<Value>, Failure>)>,
}

impl<'a> OnlineChecker<'a> {
    pub(super) fn new(options: &'a ServerOptions) -> Result<Self, Error> {
        Ok(Self {
            options,
            signals: Signals::listen()?,
            listed_tools: Vec::new(),
        })
    }

    /// Adds what is wrong with the calls to `report`, and returns the errors that prevented a check.
    pub(super) fn check(
        &mut self,
        loaded: &EnvelopeFile,
        report: &mut Diagnostics,
    ) -> Result<Vec<Error>, Error> {
        let sources = self.options.sources(Some(loaded))?;
        let mut server_errors: Vec<Error> = Vec::new();
        let mut record = |error: Error| {
            if server_errors
                .iter()
                .all(|known| known.failure != error.failure)
            {
                server_errors.push(error);
            }
        };
        // A command that cannot be read is in the report already.
        for command in loaded.envelope.commands().into_iter().flatten() {
            let servers = sources.for_plan(&Plan::compile(&command));
            let calls = command.tool_uses();
            for (name, server) in servers.map_err(&mut record).unwrap_or_default() {
                // An API lists no tools, and `--server` does not say which kind its URL is.
                if calls.iter().all(|call| *call.server != name) {
                    continue;
                }
                match self.tools_of(&name, server) {
                    Ok(tools) => (calls.iter().filter(|call| *call.server == name))
                        .for_each(|call| check_call(call, tools, report)),
                    Err(error) if matches!(error.failure.kind, FailureKind::Interrupted(_)) => {
                        return Err(error);
                    }
                    Err(error) => record(error),
                }
            }
        }
        Ok(server_errors)
    }

    fn tools_of(&mut self, name: &str, server: Server) -> Result<&[Value], Error> {
        let place = self
            .listed_tools
            .iter()
            .position(|(known, _)| *known == server);
        let place = place.unwrap_or_else(|| {
            let listed = tools::list(name, server.clone(), &self.signals);
            self.listed_tools
                .push((server, listed.map_err(|error| *error.failure)));
            self.listed_tools.len() - 1
        });
        self.listed_tools[place]
            .1
            .as_deref()
            .map_err(|failure| failure.clone().into())
    }
}

fn check_call(call: &ToolUse, tools: &[Value], report: &mut Diagnostics) {
    let ToolUse { server, tool, .. } = call;
    match tools.iter().find(|listed| listed["name"] == **tool) {
        Some(listed) => arguments::check(call, &listed["inputSchema"], report),
        None => report
            .error(
                call.place.node(),
                format!("the server `{server}` has no tool `{tool}`"),
            )
            .suggest(
                tool,
                tools.iter().filter_map(|listed| listed["name"].as_str()),
            ),
    }
}
