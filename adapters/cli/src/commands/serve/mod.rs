//! `stepgraph serve`: each command of some envelopes as one MCP tool.

mod call;
mod catalog;
mod output_dir;
mod runners;
mod tool;

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::Value;
use smol::lock::Semaphore;
use stepgraph_engine::FailureKind;

use self::catalog::Catalog;
use self::output_dir::OutputDir;
use self::runners::Runners;
use self::tool::Allowed;
use crate::error::{Error, Outcome};
use crate::mcp_server::service::{Call, Service, ToolResult};
use crate::mcp_server::stdio;
use crate::server_config::ServerOptions;
use crate::terminal::signals::Signals;

/// Each holds a journal open, and must leave file descriptors for its requests.
const MAX_CALLS: usize = 128;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The only place where calls may save files; without it they save none
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Offer sensitive commands too
    #[arg(long, short)]
    yes: bool,
    /// Take servers from an editor's or agent's MCP configuration
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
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
    let folder = args
        .output_dir
        .as_deref()
        .map(OutputDir::create)
        .transpose()?;
    let pipelines = Pipelines {
        runners: Runners::new(&catalog, folder.as_ref().map(OutputDir::root)),
        catalog,
        folder,
        slots: Semaphore::new(MAX_CALLS),
        signals: Signals::listen()?,
    };
    let signals = &pipelines.signals;
    let code = Cell::new(0);
    smol::block_on(async {
        let stop = async { code.set(FailureKind::Interrupted(signals.first().await).exit_code()) };
        stdio::serve(&pipelines, stop).await;
        signals.unless_repeated(pipelines.runners.close()).await;
    });
    Ok(ExitCode::from(code.get()))
}

struct Pipelines {
    catalog: Catalog,
    runners: Runners,
    folder: Option<OutputDir>,
    slots: Semaphore,
    signals: Signals,
}

impl Service for Pipelines {
    const NAME: &'static str = "stepgraph";
    const HAS_RESOURCES: bool = true;

    fn tools(&self) -> Vec<Value> {
        self.catalog
            .entries()
            .map(|entry| entry.tool.describe())
            .collect()
    }

    async fn call(&self, call: Call) -> Option<ToolResult> {
        let entry = self.catalog.get(&call.tool)?;
        let runner = self.runners.get(entry)?;
        let Some(_slot) = self.slots.try_acquire() else {
            let full =
                format!("{MAX_CALLS} calls are under way, which is the limit; nothing was sent");
            return Some(call::error_result(
                &Error::invalid(full).advise("call again when one has ended"),
            ));
        };
        let result = call::run(entry, runner, self.folder.as_ref(), &self.signals, call).await;
        Some(result.unwrap_or_else(|error| call::error_result(&error)))
    }

    fn resources(&self) -> Vec<Value> {
        self.folder.iter().flat_map(OutputDir::resources).collect()
    }

    async fn read(&self, uri: &str) -> Result<Value, String> {
        let folder = self.folder.as_ref().ok_or("this server saves no files")?;
        folder.read(uri).await
    }
}
