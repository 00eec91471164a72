//! `stepgraph cancel`.

mod batch;

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::Duration;

use clap::{FromArgMatches, ValueHint};
use serde_json::{Map, Value, json};
use smol::Timer;
use stepgraph_engine::{Failure, FailureKind, Job, Plan, Report, Resume};
use stepgraph_live::internal::is_ledger;
use stepgraph_live::{RunSnapshot, StoredRun};

use crate::error::{Error, Outcome};
use crate::input;
use crate::live_run::setup::RunSetup;
use crate::live_run::stored::{self, RunState};
use crate::options::{
    self, ConnectionOptions, EnvelopeOption, LogOptions, TemporalOptions, TrailingArgs,
};
use crate::output::{OutputOptions, Printer, Shape, errors};
use crate::server_config::ServerOptions;
use crate::terminal::{console, text};

/// A run that is asked to stop needs 5 s for its submits, and more if it cancels jobs itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const NO_WAY_TO_CANCEL: &str = "the job has no `cancel` call, or that call was interrupted";

type Secrets = Map<String, Value>;

#[derive(clap::Args)]
#[command(override_usage = "stepgraph cancel [OPTIONS] RUN [SECRET FLAGS]
       stepgraph cancel [OPTIONS] --temporal ADDRESS --batch-id NAME")]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// A journal, an id or a ledger, then the secret flags of its command
    #[arg(value_name = "RUN", required_unless_present_any = ["batch_id", "temporal"], trailing_var_arg = true, value_hint = ValueHint::FilePath)]
    line: Vec<OsString>,
    #[command(flatten)]
    temporal: TemporalOptions,
}

#[derive(Clone, clap::Args)]
struct Options {
    /// Read the `cancel` calls from the current envelope, instead of the journal
    #[arg(long)]
    reload: bool,
    #[command(flatten)]
    envelope: EnvelopeOption,
    #[command(flatten)]
    servers: ServerOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    log: LogOptions,
}

impl Options {
    /// Parses what was typed after the run: the secret flags in `names`, and more options.
    fn parse_rest(
        &self,
        setup: &RunSetup,
        names: &[String],
        tail: &TrailingArgs<'_>,
    ) -> Result<ControlFlow<ExitCode, (Secrets, Self)>, Error> {
        let late_options = tail.options::<Self>("cancel");
        let (secrets, matches) = match setup.bind_secrets(names, &tail.words, &late_options) {
            Ok(parsed) => parsed,
            Err(usage) => return options::report_envelope_usage(&usage).map(ControlFlow::Break),
        };
        let later = Self::from_arg_matches(&matches).map_err(Error::rendered)?;
        let options = self.clone().merge(later);
        options.log.apply();
        Ok(ControlFlow::Continue((secrets, options)))
    }

    fn merge(self, later: Self) -> Self {
        Self {
            reload: self.reload || later.reload,
            envelope: self.envelope,
            servers: self.servers.merge(later.servers),
            output: self.output.merge(later.output),
            log: later.log,
        }
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.options.log.apply();
    cancel(args).map_err(|error| errors::echo_json_if(options::json_format_is_requested(), error))
}

fn cancel(args: &Args) -> Outcome {
    let (tail, early) = (TrailingArgs::split(&args.line)?, &args.options);
    let run = tail.file.to_str().filter(|_| !args.line.is_empty());
    match args.temporal.batch_id(run)? {
        #[cfg(feature = "temporal")]
        Some(id) if tail.words.is_empty() => {
            batch::cancel_on_temporal(id, &args.temporal.cluster, early)
        }
        Some(_) => Err(Error::invalid(
            "for a batch on Temporal, put the options before its id",
        )),
        None => cancel_stored(&tail, early),
    }
}

/// The run is stopped last, so that a mistake in the command leaves it going.
fn cancel_stored(tail: &TrailingArgs<'_>, early: &Options) -> Outcome {
    let located = stored::locate(tail.file);
    let journal = input::absolute(&located.journal);
    if is_ledger(&journal) {
        return batch::cancel(&journal, tail, early);
    }
    let run = RunSnapshot::read(&journal)?;
    let has_succeeded = RunState::of_snapshot(&run, &run.status()) == RunState::Succeeded;
    let envelope = early.envelope.find(tail, run.secret_flags());
    let setup = RunSetup::read(run.host(), run.plan(), envelope)?;
    let names = if has_succeeded {
        &[][..]
    } else {
        run.secret_flags()
    };
    let (secrets, options) = match early.parse_rest(&setup, names, tail)? {
        ControlFlow::Continue(parsed) => parsed,
        ControlFlow::Break(code) => return Ok(code),
    };
    let printer = Printer::new(&options.output, Shape::default())?;
    if let Some(report) = run.report().filter(|_| has_succeeded) {
        return print_outcome(&located.id, report, run.plan(), &printer);
    }

    let mut resume = Resume::default();
    resume.low_memory = true;
    (resume.cancel, resume.secrets) = (true, secrets);
    let (servers, reload) = (options.servers, options.reload);
    let (foreground, plan) = setup.prepare(
        servers,
        ConnectionOptions::default(),
        printer,
        &mut resume,
        reload,
    )?;
    if run.is_running() {
        console::message("The run is still going; asking it to stop.");
    }
    let stored = foreground.wait_for(within_stop_timeout(StoredRun::stop(&journal)))??;
    let (ended, _, printer) =
        foreground.run_to_end(&plan, |runner| runner.resume(stored, resume))?;
    print_outcome(&located.id, ended.report(), &plan, &printer)
}

async fn within_stop_timeout<T>(
    stop: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Error> {
    let timeout = async {
        Timer::after(STOP_TIMEOUT).await;
        let message = format!(
            "the run has not stopped within {} s",
            STOP_TIMEOUT.as_secs()
        );
        Err(Error::new(FailureKind::Failed, message)
            .advise("end its process yourself, and cancel again; no job was cancelled"))
    };
    smol::future::or(async { Ok(stop.await?) }, timeout).await
}

/// Exits 0 only if nothing of the run can still be at work on a server.
fn print_outcome(id: &str, report: &Report, plan: &Plan, printer: &Printer) -> Outcome {
    if printer.owns_stdout() {
        printer.print(&to_json(id, report))?;
    } else {
        console::print(to_text(report, plan))?;
    }
    Ok(match report.jobs.is_empty() && report.in_doubt.is_empty() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn to_json(id: &str, report: &Report) -> Value {
    let job = |job: &Job, error: Option<&str>| {
        let step = job.step.to_string();
        json!({"step": step, "jobId": job.id, "cancelled": error.is_none(), "error": error})
    };
    let cancelled = report.cancelled.iter().map(|one| job(one, None));
    let left = (report.jobs.iter()).map(|one| job(one, Some(why_not_cancelled(one, report))));
    json!({
        "runId": id,
        "jobs": cancelled.chain(left).collect::<Value>(),
        "inDoubt": report.in_doubt.iter().map(ToString::to_string).collect::<Value>(),
    })
}

fn to_text(report: &Report, plan: &Plan) -> String {
    let describe = |job: &Job| errors::describe_job(job, &plan.describe(job.step));
    let cancelled = (report.cancelled.iter()).map(|job| format!("cancelled: {}", describe(job)));
    let left = report.jobs.iter().map(|job| {
        let reason = why_not_cancelled(job, report);
        format!("not cancelled: {}: {reason}", describe(job))
    });
    let in_doubt = report.doubts.iter().map(|doubt| {
        let (call, request) = (plan.describe(doubt.step), &doubt.request);
        format!("not cancelled: {call} is in doubt, and may have started a job: {request}")
    });
    let lines = cancelled.chain(left).chain(in_doubt);
    let lines: String = lines
        .map(|line| text::escape_line(&line).into_owned() + "\n")
        .collect();
    match lines.is_empty() {
        true => "The run has no job to cancel.\n".to_owned(),
        false => lines,
    }
}

/// The failures of cancel calls come last in a report.
fn why_not_cancelled<'a>(job: &Job, report: &'a Report) -> &'a str {
    let failure = report.other_failures.iter().rfind(|failure| {
        let is_in_item = failure
            .step
            .is_some_and(|step| step.item() == job.step.item());
        failure.message.contains("could not be cancelled")
            && job
                .id
                .as_ref()
                .map_or(is_in_item, |id| failure.job_id.as_ref() == Some(id))
    });
    failure.map_or(NO_WAY_TO_CANCEL, |failure| &failure.message)
}
