//! The commands that `serve` and `worker` offer to callers from elsewhere.

use std::path::{Path, PathBuf};

use stepgraph_engine::Plan;
use stepgraph_schema::Command;

use crate::error::Error;
use crate::input;
use crate::output::errors;
use crate::server_config::{ServerOptions, Servers};
use crate::terminal::console;

pub(crate) struct Offered<'a> {
    pub(crate) command: Command,
    pub(crate) servers: Servers,
    /// As it was typed.
    pub(crate) envelope: &'a Path,
}

/// Hands `take` each command that can be run, and warns of the others and of those it refuses.
pub(crate) fn each_command<'a>(
    envelopes: &'a [PathBuf],
    options: &ServerOptions,
    allows_sensitive: bool,
    mut take: impl FnMut(Offered<'a>) -> Result<(), String>,
) -> Result<(), Error> {
    let mut has_command = false;
    for envelope in envelopes {
        let loaded = input::load_envelope(envelope)?;
        let sources = options.sources(Some(&loaded))?;
        for command in loaded.envelope.commands() {
            let command = match command {
                Ok(command) => command,
                Err(problems) => {
                    console::message(format_args!(
                        "warning: a broken command is not offered\n{problems}"
                    ));
                    continue;
                }
            };
            let words = command.words().join(" ");
            let taken = match sources.for_plan(&Plan::compile(&command)) {
                _ if command.is_sensitive() && !allows_sensitive => {
                    Err("it is sensitive; add --yes to offer it".into())
                }
                Ok(servers) => take(Offered {
                    command,
                    servers,
                    envelope,
                }),
                Err(error) => Err(format!(
                    "its server is not usable\n{}",
                    errors::to_text(&error)
                )),
            };
            match taken {
                Ok(()) => has_command = true,
                Err(reason) => {
                    console::message(format_args!("warning: `{words}` is not offered: {reason}"));
                }
            }
        }
    }
    match has_command {
        true => Ok(()),
        false => Err(Error::invalid("there is no command to offer")
            .advise("see the warnings above, or `stepgraph check`")),
    }
}
