//! Holding an envelope's calls against the tools that its servers list.

use serde_json::Value;
use stepgraph_engine::{Failure, FailureKind, Plan};
use stepgraph_schema::{Diagnostics, Server, ToolUse};

use super::arguments;
use crate::commands::tools;
use crate::error::Error;
use crate::input::EnvelopeFile;
use crate::server_config::ServerOptions;
use crate::terminal::signals::Signals;

pub(super) struct Inspector<'a> {
    options: &'a ServerOptions,
    signals: Signals,
    /// Each server is asked once.
    asked: Vec<(Server, Result<Vec<Value>, Failure>)>,
}

impl<'a> Inspector<'a> {
    pub(super) fn new(options: &'a ServerOptions) -> Result<Self, Error> {
        Ok(Self {
            options,
            signals: Signals::listen()?,
            asked: Vec::new(),
        })
    }

    /// Adds what is wrong with the calls to `report`, and gives what kept any from being checked.
    pub(super) fn inspect(
        &mut self,
        loaded: &EnvelopeFile,
        report: &mut Diagnostics,
    ) -> Result<Vec<Error>, Error> {
        let sources = self.options.sources(Some(loaded))?;
        let mut troubles: Vec<Error> = Vec::new();
        let mut note = |trouble: Error| {
            if troubles
                .iter()
                .all(|known| known.failure != trouble.failure)
            {
                troubles.push(trouble);
            }
        };
        // A command that cannot be read is in the report already.
        for command in loaded.envelope.commands().into_iter().flatten() {
            let servers = sources.for_plan(&Plan::compile(&command));
            let calls = command.tool_uses();
            for (name, server) in servers.map_err(&mut note).unwrap_or_default() {
                match self.tools_of(&name, server) {
                    Ok(tools) => (calls.iter().filter(|call| *call.server == name))
                        .for_each(|call| check_call(call, tools, report)),
                    Err(error) if matches!(error.failure.kind, FailureKind::Interrupted(_)) => {
                        return Err(error);
                    }
                    Err(error) => note(error),
                }
            }
        }
        Ok(troubles)
    }

    fn tools_of(&mut self, name: &str, server: Server) -> Result<&[Value], Error> {
        let place = self.asked.iter().position(|(asked, _)| *asked == server);
        let place = place.unwrap_or_else(|| {
            let listed = tools::list(name, server.clone(), &self.signals);
            self.asked
                .push((server, listed.map_err(|error| *error.failure)));
            self.asked.len() - 1
        });
        self.asked[place]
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
