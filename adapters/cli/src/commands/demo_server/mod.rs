//! `stepgraph demo-server`: one slow export job, over MCP and as a REST API, to try pipelines on.

mod api;
mod job;
mod listener;
mod store;
mod tools;

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use smol::future;
use smol::net::TcpListener;
use stepgraph_engine::FailureKind;

use self::api::Api;
use self::tools::Tools;
pub(crate) use self::tools::list as tool_list;
use crate::error::{Error, Outcome};
use crate::mcp_server::stdio;
use crate::terminal::console;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Serve only the REST API, on this port of 127.0.0.1 (8750 if not given, 0 for any free one)
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "8750")]
    http: Option<u16>,
}

/// Serves until stdin ends, or with `--http` until a signal ends the process.
pub(crate) fn run(args: &Args) -> Outcome {
    smol::block_on(async {
        let (listener, origin) = listen(args.http.unwrap_or(0)).await?;
        let (origin, store) = (origin.as_str(), &RefCell::default());
        let api = Api::new(origin, store);
        let serve_api = listener::serve(&listener, &api);
        if args.http.is_some() {
            console::print(format!("{origin}\n"))?;
            console::message(format!("the demo API is at {origin}; Ctrl-C stops it"));
            serve_api.await;
        } else {
            let tools = Tools { origin, store };
            future::or(stdio::serve(&tools, future::pending()), serve_api).await;
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Gives the listener and its origin.
async fn listen(port: u16) -> Result<(TcpListener, String), Error> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let (address, listener) = bound
        .and_then(|listener| Ok((listener.local_addr()?, listener)))
        .map_err(|cause| {
            let message = format!("cannot listen on 127.0.0.1:{port}: {cause}");
            Error::new(FailureKind::Server, message).advise(match port {
                0 => "the demo serves its files there, so run it where loopback is available",
                _ => "give --http another port, or 0 for any free one",
            })
        })?;
    Ok((listener, format!("http://{address}")))
}
