//! A server that is named on the command line, and not by an envelope.

use std::path::{Path, PathBuf};

use stepgraph_schema::{OAuthClient, Server};

use super::{Credentials, check_headers, http_url, read_config};
use crate::error::Error;
use crate::input::SystemHost;
use crate::terminal::console;

// Where a server's name is looked up, and what is sent to it.
#[derive(clap::Args)]
pub(crate) struct Lookup {
    /// Take servers from an editor's or agent's MCP configuration, or from an envelope
    #[arg(long, value_name = "FILE")]
    pub(crate) mcp_config: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) credentials: Credentials,
}

// A server to log in to.
#[derive(clap::Args)]
pub(crate) struct OneServer {
    /// A URL, or a name from --mcp-config
    server: String,
    #[command(flatten)]
    lookup: Lookup,
}

// The options for a server whose tools are listed or called.
#[derive(clap::Args)]
pub(crate) struct ToolServer {
    /// Start this program as the server, in place of SERVER
    #[arg(long, value_name = "'COMMAND ARGS…'", conflicts_with = "mcp_config")]
    pub(crate) stdio: Option<String>,
    #[command(flatten)]
    pub(crate) lookup: Lookup,
}

impl Lookup {
    fn resolve(&self, word: &str) -> Result<(String, Server), Error> {
        match (http_url(word), &self.mcp_config) {
            (Some(url), _) => self.finish(url.origin().ascii_serialization(), Server::http(word)),
            (None, Some(path)) => {
                let config = read_config(path)?;
                console::warnings(&config.warnings(word));
                self.finish(
                    word.to_owned(),
                    config.server(word, &SystemHost::default())?,
                )
            }
            (None, None) => Err(Error::invalid("SERVER is not an http or https URL").advise(
                "to use a server's name, add --mcp-config FILE; `tools`, `call` and `init` start \
                 a program with --stdio 'COMMAND ARGS…'",
            )),
        }
    }

    fn finish(&self, name: String, mut server: Server) -> Result<(String, Server), Error> {
        self.credentials.apply(&name, &mut server)?;
        check_headers(&name, &server)?;
        Ok((name, server))
    }
}

impl OneServer {
    /// The server, and a name for it that holds no credential.
    pub(crate) fn resolve(&self) -> Result<(String, Server), Error> {
        self.lookup.resolve(&self.server)
    }

    /// What its configuration says about logging in.
    pub(crate) fn oauth_client(&self) -> Result<OAuthClient, Error> {
        let (None, Some(path)) = (http_url(&self.server), &self.lookup.mcp_config) else {
            return Ok(OAuthClient::default());
        };
        Ok(read_config(path)?.oauth_client(&self.server, &SystemHost::default())?)
    }
}

impl ToolServer {
    /// The server that `--stdio` or else `word` gives, and a name for it that holds no credential.
    pub(crate) fn resolve(&self, word: Option<&str>) -> Result<(String, Server), Error> {
        let line = match (&self.stdio, word) {
            (None, Some(word)) => return self.lookup.resolve(word),
            (Some(line), None) => line,
            _ => {
                return Err(Error::invalid("give either SERVER or --stdio")
                    .advise("put a program's whole command line in quotes after --stdio"));
            }
        };
        let words = shlex::split(line).unwrap_or_default();
        let Some((program, args)) = words.split_first() else {
            return Err(Error::invalid("--stdio is empty, or has an unclosed quote")
                .advise("write it like --stdio 'npx -y my-server'"));
        };
        if program.contains('=') && !Path::new(program).exists() {
            return Err(
                Error::invalid("--stdio starts with a variable, and no shell runs it")
                    .advise("set the variable before `stepgraph`; the server inherits it"),
            );
        }
        let name = Path::new(program).file_name().unwrap_or("server".as_ref());
        let name = name.to_string_lossy().into_owned();
        self.lookup.finish(name, Server::stdio(program, args))
    }
}
