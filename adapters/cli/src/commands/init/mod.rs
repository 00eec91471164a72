//! `stepgraph init`: writes a first envelope, and a scenario for it.

mod api;
mod commented;
mod mcp;
mod tool_schema;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_schema::json::Format;
use stepgraph_schema::{Endpoint, closest};

use self::commented::Commented;
use crate::commands::tools;
use crate::error::{Error, Outcome};
use crate::server_config::{Credentials, ToolServer, http_url};
use crate::terminal::signals::Signals;
use crate::terminal::{console, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The envelope to write: YAML if its name ends in .yaml or .yml, and otherwise JSON
    file: PathBuf,
    /// Wrap this MCP server: a URL, or a name from --mcp-config
    #[arg(long, conflicts_with = "stdio")]
    server: Option<String>,
    /// The server's tool that starts a job; its arguments become the flags
    #[arg(long, value_name = "TOOL")]
    submit: Option<String>,
    /// The server's tool that reports a job's state
    #[arg(long, value_name = "TOOL", requires = "submit")]
    poll: Option<String>,
    /// Wrap the HTTP API at this URL
    #[arg(long, value_name = "URL", conflicts_with_all = ["server", "stdio", "submit", "mcp_config"])]
    api: Option<String>,
    #[command(flatten)]
    source: ToolServer,
}

/// What differs between the envelopes for an MCP server and for an API.
struct Draft {
    /// The envelope's fields that declare the server.
    server: Commented,
    command: Commented,
    /// The flags that the scenario gives.
    argv: Vec<String>,
    /// The scenario's replies and what it expects.
    script: Commented,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let (path, format) = (&args.file, Format::of(&args.file.to_string_lossy()));
    let file_name = path.file_name().and_then(|name| name.to_str());
    let file_name = file_name.filter(|_| format != Format::Toml);
    let file_name = file_name
        .filter(|name| path.to_string_lossy().ends_with(name))
        .ok_or_else(|| {
            Error::invalid(format!("{} cannot be an envelope", path.display()))
                .advise("name a .yaml or .json file")
        })?;
    let (stem, extension) = file_name.rsplit_once('.').unwrap_or((file_name, "json"));
    let extension = if format == Format::Yaml || extension == "jsonc" {
        extension
    } else {
        "json"
    };
    let scenario_path = path.with_file_name(format!("{stem}.scenario.{extension}"));
    for path in [path, &scenario_path] {
        if path.symlink_metadata().is_ok() {
            return Err(already_exists(path));
        }
    }

    let name = tool_schema::flag_name(stem).unwrap_or("run".to_owned());
    let draft = args.draft()?;
    let mut envelope = draft.server;
    envelope.insert("commands", Commented::object([(&*name, draft.command)]));
    let argv = [vec![name.clone()], draft.argv].concat();
    let mut scenario = Commented::from(json!({"envelope": file_name, "argv": argv}));
    scenario.extend(draft.script);
    let envelope =
        envelope.note("A stepgraph envelope. `stepgraph check FILE` finds its mistakes.");
    let scenario =
        scenario.note("`stepgraph test FILE` plays this in virtual time, with no server.");
    create(path, &envelope.render(format))?;
    create(&scenario_path, &scenario.render(format)).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })?;

    let [envelope, scenario] = [path, &scenario_path].map(|path| shell_word(path));
    let config = args.source.lookup.mcp_config.as_deref();
    let config = config.map_or(String::new(), |path| {
        format!("--mcp-config {} ", shell_word(path))
    });
    console::print(format!(
        "Wrote {envelope} and {scenario}. Read their comments, then try:\n  \
         stepgraph check {envelope}\n  \
         stepgraph test {scenario}\n  \
         stepgraph run {config}{envelope} {name} --help\n"
    ))?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn draft(&self) -> Result<Draft, Error> {
        let lookup = &self.source.lookup;
        if let Some(url) = &self.api {
            return Ok(api::draft(endpoint("API", url, &lookup.credentials)?));
        }
        let has_options = lookup.mcp_config.is_some() || lookup.credentials.are_given();
        if self.server.is_none() && self.source.stdio.is_none() {
            if self.submit.is_some() || has_options {
                return Err(Error::invalid("no server is named")
                    .advise("add --server SERVER, --stdio 'COMMAND ARGS…' or --api URL"));
            }
            return Ok(mcp::demo());
        }
        let (name, server) = self.source.resolve(self.server.as_deref())?;
        let declared =
            |server| Commented::object([("mcpServers", Commented::object([("main", server)]))]);
        let declaration = match (&self.server, &server.endpoint) {
            (None, Endpoint::Stdio(stdio)) => {
                declared(json!({"command": stdio.command, "args": stdio.args}).into())
            }
            (Some(url), _) if http_url(url).is_some() => {
                declared(endpoint("MCP", url, &lookup.credentials)?)
            }
            // The configuration may hold credentials, so it is not copied.
            _ => Commented::from(json!({"id": name})).comment(
                "id",
                "The server of this name in the file that you give with --mcp-config.",
            ),
        };
        let tools = tools::list(&name, server, &Signals::listen()?)?;
        let submit = find_tool(&tools, self.submit.as_deref())?;
        let poll = self.poll.as_deref();
        let poll = poll.map(|name| find_tool(&tools, Some(name))).transpose()?;
        Ok(mcp::draft(declaration, submit, poll))
    }
}

fn find_tool<'a>(tools: &'a [Value], name: Option<&str>) -> Result<&'a Value, Error> {
    const MAX_LISTED: usize = 20;
    let names = tools.iter().filter_map(|tool| tool["name"].as_str());
    let listed: Vec<_> = names.clone().take(MAX_LISTED).collect();
    let listed = match tools.len() {
        0 => "the server has no tools".to_owned(),
        1..=MAX_LISTED => format!("the server's tools are {}", listed.join(", ")),
        _ => "`stepgraph tools` lists the server's tools".to_owned(),
    };
    let Some(name) = name else {
        let message = "name the tool that starts a job with --submit, and any that reports its \
                       state with --poll";
        return Err(Error::invalid(message).advise(listed));
    };
    let found = tools.iter().find(|tool| tool["name"] == name);
    found.ok_or_else(|| {
        let near = closest(name, names).map(|near| format!("did you mean `{near}`?"));
        Error::invalid(format!("the server has no tool `{name}`")).advise(near.unwrap_or(listed))
    })
}

/// The `url` and `headers` of a server or API. Whatever may be a credential becomes a variable.
fn endpoint(prefix: &str, url: &str, credentials: &Credentials) -> Result<Commented, Error> {
    let parsed = http_url(url).ok_or_else(|| {
        Error::invalid("--api takes an http or https URL")
            .advise("write it like https://api.example.com/v1")
    })?;
    let is_bare =
        parsed.username().is_empty() && parsed.password().is_none() && parsed.query().is_none();
    let mut endpoint = match is_bare {
        true => Commented::from(json!({"url": url.trim()})),
        false => Commented::from(json!({"url": format!("${{{prefix}_URL}}")})).comment(
            "url",
            "The URL may hold a credential, so set this environment variable to it.",
        ),
    };
    let mut headers = serde_json::Map::new();
    for header in &credentials.headers {
        let variable = header.name.to_uppercase();
        let variable = variable.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        headers.insert(
            header.name.clone(),
            format!("${{{prefix}_{variable}}}").into(),
        );
    }
    let bearer = format!("Bearer ${{{prefix}_TOKEN}}");
    if credentials.token.is_some() {
        headers.insert("Authorization".to_owned(), bearer.clone().into());
    }
    let comment = match headers.is_empty() {
        true => {
            format!("Take credentials from the environment: {{\"Authorization\": \"{bearer}\"}}")
        }
        false => "Set these environment variables before a run.".to_owned(),
    };
    endpoint.insert("headers", Value::from(headers).into());
    Ok(endpoint.comment("headers", &comment))
}

fn create(path: &Path, content: &str) -> Result<(), Error> {
    let cannot_write = |cause: io::Error| {
        Error::invalid(format!("cannot write {}: {cause}", path.display()))
            .advise("check the folder and its permissions")
    };
    fs::create_dir_all(path.parent().unwrap_or(Path::new(""))).map_err(cannot_write)?;
    let mut file = File::create_new(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => already_exists(path),
        _ => cannot_write(cause),
    })?;
    file.write_all(content.as_bytes()).map_err(|cause| {
        let _ = fs::remove_file(path);
        cannot_write(cause)
    })
}

fn already_exists(path: &Path) -> Error {
    Error::invalid(format!("{} already exists", path.display()))
        .advise("choose another name, or remove that file; nothing was written")
}

fn shell_word(path: &Path) -> String {
    text::escape_line(&text::shell_quote(&path.to_string_lossy())).into_owned()
}
