//! `stepgraph tools`.

use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::{Cause, Failure, Fault};
use stepgraph_schema::Server;

use crate::error::{self, Error, Outcome};
use crate::output::errors;
use crate::output::{self, OutputOptions, Printer, Shape};
use crate::server_config::{self, ToolServer};
use crate::terminal::signals::Signals;
use crate::terminal::{console, text};

/// Long enough for a launcher to install its server first.
const LIST_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A URL, or a name from --mcp-config
    #[arg(required_unless_present = "stdio")]
    server: Option<String>,
    #[command(flatten)]
    source: ToolServer,
    #[command(flatten)]
    output: OutputOptions,
}

pub(crate) fn run(args: &Args) -> Outcome {
    show(args).map_err(|error| errors::echo_json_if(args.output.wants_json_errors(), error))
}

fn show(args: &Args) -> Outcome {
    let columns = ["name", "description"].map(str::to_owned).to_vec();
    let printer = Printer::new(
        &args.output,
        Shape {
            columns,
            wrapped: false,
        },
    )?;
    let (name, server) = args.source.resolve(args.server.as_deref())?;
    let tools = list(&name, server, &Signals::listen()?)?;
    if printer.owns_stdout() {
        printer.print(&tools.into())?;
    } else if tools.is_empty() {
        console::message("The server has no tools.");
    } else {
        let entries: Vec<_> = tools.iter().map(describe).collect();
        console::print(entries.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Connects to `server` just for its tools.
pub(crate) fn list(name: &str, server: Server, signals: &Signals) -> Result<Vec<Value>, Error> {
    let transport = server_config::transport(vec![(name.to_owned(), server)]);
    let timeout = async {
        smol::Timer::after(LIST_TIMEOUT).await;
        let message = format!("no answer within {} s", LIST_TIMEOUT.as_secs());
        Err(Fault::new(Cause::Lost, message))
    };
    let listed = smol::block_on(async {
        let listed = signals
            .interruptible(smol::future::or(transport.list_tools(name), timeout))
            .await;
        transport.close().await;
        listed
    });
    let list = listed?.map_err(|fault| {
        let message = format!("cannot list the tools of {name}: {fault}");
        Failure::new(error::kind_of(fault.cause), message).advise(advice_for(fault.cause))
    })?;
    list.warnings.iter().for_each(console::warn);
    Ok(list.tools)
}

fn advice_for(cause: Cause) -> &'static str {
    match cause {
        Cause::Auth | Cause::Http(401 | 403) => "check the credentials",
        Cause::Http(402) => "the server wants payment; check the account's balance or plan",
        Cause::Http(429) => "the server is limiting requests; wait, then try again",
        Cause::Http(500..) => "the server had an internal error; try again later",
        Cause::Rpc(_) | Cause::Protocol => "check that it is an MCP server that offers tools",
        Cause::Lost => "check that the server is running and answers, then try again",
        Cause::File => "check that file and its permissions",
        _ => "check the server's URL or command",
    }
}

fn describe(tool: &Value) -> String {
    let mut entry = format!("{}\n", text::escape_line(&text::from_value(&tool["name"])));
    if let Some(summary) = summary(tool) {
        let _ = writeln!(entry, "  {summary}");
    }
    let schema = &tool["inputSchema"];
    let required = |name: &String| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|other| other == name))
    };
    let arguments = schema["properties"].as_object().into_iter().flatten();
    let lines = arguments.map(|(name, argument)| {
        let need = match argument.get("default") {
            _ if required(name) => "required".to_owned(),
            Some(default) if !default.is_null() => format!("default {default}"),
            _ => "optional".to_owned(),
        };
        let cells = [
            format!("    {name}"),
            kind(argument),
            need,
            summary(argument).unwrap_or_default(),
        ];
        cells
            .map(|cell| text::escape_line(&cell).into_owned())
            .to_vec()
    });
    entry + &output::align(&lines.collect::<Vec<_>>())
}

/// The first line of the description.
fn summary(described: &Value) -> Option<String> {
    let first = described["description"].as_str()?.trim().lines().next()?;
    Some(text::escape_line(first).into_owned())
}

/// A schema's type in a word or a few.
fn kind(schema: &Value) -> String {
    let either = |options: &[Value], name: fn(&Value) -> String| {
        options.iter().map(name).collect::<Vec<_>>().join("|")
    };
    let alternatives = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    match (&schema["enum"], &schema["type"], alternatives) {
        (Value::Array(values), ..) => either(values, Value::to_string),
        (_, Value::Array(types), _) => either(types, |name| text::from_value(name).into_owned()),
        (_, Value::String(name), _) if name == "array" => format!("[{}]", kind(&schema["items"])),
        (_, Value::String(name), _) => name.clone(),
        (.., Some(alternatives)) => either(alternatives, kind),
        _ => match (schema.get("const"), schema["$ref"].as_str()) {
            (Some(only), _) => only.to_string(),
            (_, Some(reference)) => reference.rsplit('/').next().unwrap_or(reference).to_owned(),
            _ => "any".to_owned(),
        },
    }
}
