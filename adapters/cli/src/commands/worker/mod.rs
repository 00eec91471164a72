//! `stepgraph worker`.

#[cfg(feature = "temporal")]
mod work;

use std::path::PathBuf;

#[cfg(feature = "temporal")]
pub(crate) use self::work::run;
use crate::options::{ClusterOptions, ConnectionOptions};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The only place where rows may save files; without it they save none
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Run sensitive commands too
    #[arg(long, short)]
    yes: bool,
    /// Take servers from an editor's or agent's MCP configuration
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
    #[command(flatten)]
    connections: ConnectionOptions,
    /// The envelope files whose commands it runs
    #[arg(value_name = "ENVELOPE", required = true)]
    envelopes: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[cfg(not(feature = "temporal"))]
pub(crate) fn run(_: &Args) -> crate::error::Outcome {
    ClusterOptions::check_feature().map(|()| std::process::ExitCode::SUCCESS)
}
