//! The stepgraph command line.

mod completions;
mod console;
mod error;
mod input;
mod output;
mod prompt;
mod replay;
mod server;
mod signals;
mod test;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Outcome;

/// Run submit, poll and download pipelines of MCP tool calls
#[derive(Parser)]
#[command(name = "stepgraph", version)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Run scenarios against scripted servers, in virtual time
    Test(test::Args),
    /// Check a journal offline, or turn it into a scenario
    Replay(replay::Args),
    /// Run an MCP server with one slow export job on stdio, to try pipelines on
    DemoServer,
}

impl Action {
    fn run(self) -> Outcome {
        match self {
            Self::Completions(args) => completions::run(&args),
            Self::Test(args) => test::run(&args),
            Self::Replay(args) => replay::run(&args),
            Self::DemoServer => server::demo::run(),
        }
    }
}

fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(cli) => cli.action.run(),
        Err(usage) => error::usage(&usage),
    };
    outcome.unwrap_or_else(|error| error.report())
}
