//! `stepgraph graph`.

use std::path::PathBuf;
use std::process::ExitCode;

use stepgraph_engine::Plan;

use crate::error::{Error, Outcome};
use crate::input;
use crate::terminal::console;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The language of the drawing
    #[arg(long, short, default_value = "dot")]
    format: Language,
    /// The envelope file
    envelope: PathBuf,
    /// The command's words, unless the envelope has only one command
    #[arg(value_name = "COMMAND WORDS")]
    words: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Dot,
    Mermaid,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let words: Vec<_> = args.words.iter().map(String::as_str).collect();
    let command = input::load_envelope(&args.envelope)?
        .envelope
        .command(&words);
    let plan = Plan::compile(&command.map_err(Error::rendered)?);
    console::print(match args.format {
        Language::Dot => plan.to_dot(),
        Language::Mermaid => plan.to_mermaid(),
    })?;
    Ok(ExitCode::SUCCESS)
}
