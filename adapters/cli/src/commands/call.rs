//! `stepgraph call`.

use serde_json::{Map, Value};
use stepgraph_engine::Plan;
use stepgraph_live::{Journal, RunOptions};
use stepgraph_schema::Invocation;

use crate::error::{Error, Outcome};
use crate::live_run::Foreground;
use crate::options::ConnectionOptions;
use crate::options::TimingOptions;
use crate::output::errors;
use crate::output::{OutputOptions, Printer, Shape};
use crate::server_config::OneServer;

#[derive(clap::Args)]
#[command(mut_arg("poll-timeout", |option| option.hide(true)), mut_arg("poll-interval", |option| option.hide(true)))]
pub(crate) struct Args {
    #[command(flatten)]
    server: OneServer,
    /// The tool's name
    tool: String,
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
    let (name, server) = args.server.resolve()?;
    let mut invocation = Invocation::call(&name, &args.tool, arguments).map_err(Error::rendered)?;
    invocation.inputs.timing = args.timing.0;
    let plan = Plan::compile(&invocation.command);
    let name = invocation.command.server().to_owned();
    let mut options = RunOptions::default();
    options.journal = Journal::None;
    Foreground::new(vec![(name, server)], printer, ConnectionOptions::default())?
        .execute(&plan, |runner| {
            runner.start(&plan, invocation.inputs, &options)
        })
}
