//! `stepgraph schema`.

use std::process::ExitCode;

use stepgraph_schema::Envelope;

use crate::error::Outcome;
use crate::terminal::console;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The kind of file that the schema describes
    #[arg(default_value = "envelope")]
    kind: Kind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Envelope,
    Scenario,
}

pub(crate) fn run(args: &Args) -> Outcome {
    console::print(match args.kind {
        Kind::Envelope => Envelope::JSON_SCHEMA,
        Kind::Scenario => stepgraph_sim::SCENARIO_SCHEMA,
    })?;
    Ok(ExitCode::SUCCESS)
}
