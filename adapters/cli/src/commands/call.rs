//! `stepgraph call`.

use std::process::ExitCode;
use std::sync::mpsc;

use serde_json::{Map, Value};
use stepgraph_engine::Plan;
use stepgraph_live::{Journal, RunOptions};
use stepgraph_schema::single_call;

use crate::error::{Error, Outcome};
use crate::live_run::Foreground;
use crate::options::ConnectionOptions;
use crate::options::TimingOptions;
use crate::output::errors;
use crate::output::{OutputOptions, Printer, Shape};
use crate::server_config::ToolServer;

#[derive(clap::Args)]
#[command(mut_arg("poll-timeout", |option| option.hide(true)), mut_arg("poll-interval", |option| option.hide(true)))]
#[command(override_usage = "stepgraph call [OPTIONS] SERVER TOOL\n       \
                            stepgraph call [OPTIONS] --stdio 'COMMAND ARGS…' TOOL")]
pub(crate) struct Args {
    /// A URL, or a name from --mcp-config; left out with --stdio
    #[arg(value_name = "SERVER", required_unless_present = "stdio")]
    first: Option<String>,
    /// The tool's name
    #[arg(value_name = "TOOL", required_unless_present = "stdio")]
    second: Option<String>,
    #[command(flatten)]
    source: ToolServer,
    /// Print the whole result as the server sent it, also if it reports an error
    #[arg(long)]
    raw: bool,
    /// The arguments, as one JSON object
    #[arg(
        long,
        value_name = "ARGS",
        default_value = "{}",
        hide_default_value = true
    )]
    json: String,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    timing: TimingOptions,
}

pub(crate) fn run(args: &Args) -> Outcome {
    call(args).map_err(|error| errors::echo_json_if(args.output.wants_json_errors(), error))
}

fn call(args: &Args) -> Outcome {
    let printer = Printer::new(&args.output, Shape::default())?;
    let arguments: Map<String, Value> = serde_json::from_str(&args.json).map_err(|cause| {
        Error::invalid(format!("--json is not a JSON object: {cause}"))
            .advise(r#"write it in single quotes, as in --json '{"id": 7}'"#)
    })?;
    let (server, tool) = match (&args.first, &args.second) {
        (server, Some(tool)) => (server.as_deref(), tool),
        (Some(tool), None) => (None, tool),
        (None, None) => {
            return Err(Error::invalid("name the tool to call")
                .advise("`stepgraph tools` lists a server's tools"));
        }
    };
    let (name, server) = args.source.resolve(server)?;
    let mut invocation = single_call(&name, tool, arguments).map_err(Error::rendered)?;
    invocation.inputs.timing = args.timing.0;
    let plan = Plan::compile(&invocation.command);
    let name = invocation.command.server().to_owned();
    let mut options = RunOptions::default();
    // `--raw` prints the reply itself, so it needs it parsed.
    options.low_memory = !args.raw;
    options.journal = Journal::None;
    let mut foreground =
        Foreground::new(vec![(name, server)], printer, ConnectionOptions::default())?;
    if !args.raw {
        return foreground.execute(&plan, |runner| {
            runner.start(&plan, invocation.inputs, &options)
        });
    }

    let (sender, results) = mpsc::channel();
    foreground.results = Some(sender);
    let (ended, recovery, printer) = foreground.run_to_end(&plan, |runner| {
        runner.start(&plan, invocation.inputs, &options)
    })?;
    let failure = ended.finish().failure;
    let error = failure.map(|failure| Error::from(failure).with_recovery(recovery));
    let Some(result) = results.try_iter().last() else {
        return error.map_or(Ok(ExitCode::SUCCESS), Err);
    };
    printer.print(&result)?;
    // Stdout holds the result, so the error is not repeated there as JSON.
    Ok(error.map_or(ExitCode::SUCCESS, |error| errors::report(&error)))
}
