//! `stepgraph completions`.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::error::Outcome;
use crate::terminal::console;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn run(args: &Args, mut cli: clap::Command) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "stepgraph", &mut script);
    console::print(script)?;
    Ok(ExitCode::SUCCESS)
}
