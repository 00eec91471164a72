//! Gives a worker its commands, and runs it until a signal comes.

use std::cell::Cell;
use std::process::ExitCode;

use stepgraph_engine::FailureKind;
use stepgraph_schema::{Command, Endpoint, Host};
use stepgraph_temporal::{Worker, WorkerNotice};

use super::Args;
use crate::error::{Error, Outcome};
use crate::input::SystemHost;
use crate::live_run::offer;
use crate::live_run::temporal::Temporal;
use crate::server_config::{self, ServerOptions, Servers};
use crate::terminal::signals::Signals;
use crate::terminal::{console, text, trace};

pub(crate) fn run(args: &Args) -> Outcome {
    let groups = load(args)?;
    let names = groups.iter().flat_map(|(_, commands)| commands);
    let names: Vec<_> = names.map(|command| command.words().join(" ")).collect();
    let mut worker = Worker::new(SystemHost::default(), args.output_dir.as_deref())?.observe(log);
    (args.envelopes.iter().chain(&args.mcp_config)).for_each(|file| worker.protect(file));
    for (servers, commands) in groups {
        warn_of_stdio_servers(&servers);
        commands.iter().for_each(hide_secret_flags);
        worker.add(
            commands,
            args.connections.apply(server_config::transport(servers)),
        )?;
    }
    let Temporal {
        cluster, runtime, ..
    } = &Temporal::connect(&args.cluster)?;
    let signals = Signals::listen()?;
    let line = format!("Working on {cluster}. Commands: {}", names.join(", "));
    console::message(text::escape_line(&line));
    let code = Cell::new(0);
    let shutdown = async {
        code.set(FailureKind::Interrupted(signals.first().await).exit_code());
        console::message(
            "Stopping: the open rows go to other workers. A second signal stops at once.",
        );
    };
    let stopped = async {
        signals.second().await;
        Ok(())
    };
    runtime.block_on(smol::future::or(worker.run(cluster, shutdown), stopped))?;
    Ok(ExitCode::from(code.get()))
}

/// The commands by their servers, so that they share connections and child processes.
fn load(args: &Args) -> Result<Vec<(Servers, Vec<Command>)>, Error> {
    let options = ServerOptions {
        mcp_config: args.mcp_config.clone(),
        ..ServerOptions::default()
    };
    let mut groups: Vec<(Servers, Vec<Command>)> = Vec::new();
    offer::each_command(&args.envelopes, &options, args.yes, |offered| {
        match groups
            .iter_mut()
            .find(|(known, _)| *known == offered.servers)
        {
            Some((_, commands)) => commands.push(offered.command),
            None => groups.push((offered.servers, vec![offered.command])),
        }
        Ok(())
    })?;
    Ok(groups)
}

fn warn_of_stdio_servers(servers: &Servers) {
    for (name, server) in servers {
        if matches!(server.endpoint, Endpoint::Stdio(_)) {
            console::warn(format_args!(
                "the server `{name}` is a process of this worker; a job that runs inside it ends \
                 with the worker, and no other worker can collect it"
            ));
        }
    }
}

/// A stdio server may write them to its stderr, which `--verbose` shows.
fn hide_secret_flags(command: &Command) {
    for flag in command.flags().iter().filter(|flag| flag.secret) {
        let set = flag
            .env_default
            .as_ref()
            .and_then(|name| SystemHost::default().var(name));
        trace::add_secrets(flag.default.iter().chain(&set.map(Into::into)));
    }
}

fn log(notice: &WorkerNotice<'_>) {
    match *notice {
        WorkerNotice::Step {
            key,
            runner,
            plan,
            notice,
            ..
        } => {
            trace::notice(runner, plan, Some(key), notice);
        }
        WorkerNotice::Ended {
            batch,
            key,
            state,
            job_id,
            error,
            ..
        } => {
            if console::prints_events() {
                let (row, state) = (("row", key.into()), ("state", state.name().into()));
                let (job, error) = (("jobId", job_id.into()), ("error", error.into()));
                return console::event("row", [("batchId", batch.into()), row, state, job, error]);
            }
            let job = job_id.map(|id| format!(", job {id}")).unwrap_or_default();
            let error = error.map(|error| format!(": {error}")).unwrap_or_default();
            let line = format!("{}: batch {batch}, row {key}{job}{error}", state.name());
            console::message(text::escape_line(&line));
        }
        _ => {}
    }
}
