//! `stepgraph serve`: each command of some envelopes as one MCP tool.

mod active_run;
mod catalog;
mod context;
mod ending;
mod identity;
mod output_dir;
mod pipelines;
mod records;
mod run_tools;
mod runners;
mod runs;
mod tool;
mod waiting;

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use stepgraph_engine::FailureKind;

use self::catalog::Catalog;
use self::context::Context;
use self::output_dir::OutputDir;
use self::pipelines::Pipelines;
use self::records::Records;
use self::runners::Runners;
use self::runs::Runs;
use self::tool::Allowed;
use crate::error::Outcome;
use crate::mcp_server::stdio;
use crate::options::ConnectionOptions;
use crate::server_config::ServerOptions;
use crate::terminal::console;
use crate::terminal::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The only place where calls may save files; without it they save none
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Offer sensitive commands too
    #[arg(long, short)]
    yes: bool,
    /// Answer a call that takes longer with a run id, and offer tools that wait for it or cancel it
    #[arg(long, value_name = "SEC", value_parser = parse_seconds)]
    wait: Option<Duration>,
    /// Take servers from an editor's or agent's MCP configuration
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
    #[command(flatten)]
    connections: ConnectionOptions,
    /// The envelope files whose commands become tools
    #[arg(value_name = "ENVELOPE", required = true)]
    envelopes: Vec<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let allowed = Allowed {
        sensitive: args.yes,
        files: args.output_dir.is_some(),
    };
    let servers = ServerOptions {
        mcp_config: args.mcp_config.clone(),
        ..ServerOptions::default()
    };
    let catalog = Catalog::load(&args.envelopes, &servers, allowed)?;
    if args.wait.is_some() {
        run_tools::check_names(&catalog)?;
    }
    let records = match Records::open() {
        Ok(records) => Some(records),
        Err(cause) if args.wait.is_some() => return Err(runs::record_error(cause)),
        Err(cause) => {
            console::warn(format_args!(
                "cannot keep a record of served runs: {cause}. No call takes over an earlier \
                 one's job, and there are no tasks; set XDG_STATE_HOME to a folder that can be written"
            ));
            None
        }
    };
    let folder = args
        .output_dir
        .as_deref()
        .map(OutputDir::create)
        .transpose()?;
    let context = Context {
        runners: Runners::new(
            &catalog,
            folder.as_ref().map(OutputDir::root),
            args.connections,
        ),
        catalog,
        folder,
        records,
        signals: Signals::listen()?,
    };
    let pipelines = Pipelines {
        runs: Runs::new(&context),
        wait: args.wait,
    };
    let signals = &context.signals;
    let code = Cell::new(0);
    smol::block_on(pipelines.runs.executor.run(async {
        let stop = async { code.set(FailureKind::Interrupted(signals.first().await).exit_code()) };
        stdio::serve(&pipelines, stop).await;
        pipelines.runs.join().await;
        signals.unless_repeated(context.runners.close()).await;
    }));
    Ok(ExitCode::from(code.get()))
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, such as 45")
}
