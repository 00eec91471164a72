//! The stepgraph command line.

mod commands;
mod error;
mod input;
mod live_run;
mod mcp_server;
mod options;
mod output;
mod server_config;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    batch, call, cancel, check, completions, demo_server, graph, init, login, replay, resume, run,
    runs, schema, serve, status, test, tools, worker,
};
use crate::error::Outcome;
use crate::options::Logged;
use crate::output::errors;

/// Run submit, poll and download pipelines on HTTP APIs and MCP servers
#[derive(Parser)]
#[command(name = "stepgraph", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

// Only the chosen subcommand's options are built. A doc comment on its `Args`, or on anything
// flattened into them, would then replace its line of help.
#[derive(Subcommand)]
#[command(defer = true)]
enum Action {
    /// Run a command of an envelope
    Run(run::Args),
    /// Run a command once for each row of a sheet
    Batch(Box<batch::Args>),
    /// Continue a run that stopped, from its journal
    Resume(resume::Args),
    /// List the stored runs
    Runs(runs::Args),
    /// Show the state of a run or a batch, and what to do next
    Status(status::Args),
    /// Stop a run or a batch, and cancel its unfinished jobs
    Cancel(cancel::Args),
    /// Write a first envelope, and a scenario that tests it
    Init(Logged<init::Args>),
    /// Report every error and warning in envelopes
    Check(Logged<check::Args>),
    /// Draw a command's steps as DOT or Mermaid
    Graph(graph::Args),
    /// List a server's tools and their arguments
    Tools(Logged<tools::Args>),
    /// Call one MCP tool, and print its result as a later step would read it
    Call(Logged<call::Args>),
    /// Log in to an HTTP server with OAuth
    Login(Logged<login::Args>),
    /// Revoke and forget a server's login
    Logout(Logged<server_config::OneServer>),
    /// Run scenarios against scripted servers, in virtual time
    Test(test::Args),
    /// Check a journal or a ledger offline, or turn it into a scenario
    Replay(replay::Args),
    /// Offer envelopes' commands as MCP tools on stdio
    Serve(Logged<serve::Args>),
    /// Run the rows of batches that are submitted to Temporal
    Worker(Logged<worker::Args>),
    /// Print the JSON Schema of envelopes or scenarios, for editors
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Serve a slow export job over MCP or as a REST API, to try pipelines on
    DemoServer(demo_server::Args),
}

impl Action {
    fn run(self) -> Outcome {
        match self {
            Self::Run(args) => run::run(&args),
            Self::Batch(args) => batch::run(&args),
            Self::Resume(args) => resume::run(&args),
            Self::Runs(args) => runs::run(&args),
            Self::Status(args) => status::run(&args),
            Self::Cancel(args) => cancel::run(&args),
            Self::Init(args) => args.run(init::run),
            Self::Check(args) => args.run(check::run),
            Self::Graph(args) => graph::run(&args),
            Self::Tools(args) => args.run(tools::run),
            Self::Call(args) => args.run(call::run),
            Self::Login(args) => args.run(login::run),
            Self::Logout(server) => server.run(login::logout),
            Self::Schema(args) => schema::run(&args),
            Self::Completions(args) => completions::run(&args, Cli::command()),
            Self::Test(args) => test::run(&args),
            Self::Replay(args) => replay::run(&args),
            Self::Serve(args) => args.run(serve::run),
            Self::Worker(args) => args.run(worker::run),
            Self::DemoServer(args) => demo_server::run(&args),
        }
    }
}

fn main() -> ExitCode {
    terminal::signals::catch_file_size_signal();
    let outcome = match Cli::try_parse() {
        Ok(cli) => cli.action.run(),
        Err(usage) => output::run_if_filter().map_or_else(|| options::report_usage(&usage), Ok),
    };
    outcome.unwrap_or_else(|error| errors::report(&error))
}
