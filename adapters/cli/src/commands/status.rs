//! `stepgraph status`.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{FailureKind, RunStatus, StepState, StepStatus};
use stepgraph_live::internal::is_ledger;
use stepgraph_live::{Ledger, RunSnapshot};

use crate::error::Outcome;
use crate::live_run::stored::{self, RunState};
#[cfg(feature = "temporal")]
use crate::live_run::temporal::{self, Temporal};
use crate::options::TemporalOptions;
use crate::output::batch::{self, Summary};
use crate::output::{self, OutputOptions, Printer, Shape, doubts, errors};
use crate::terminal::{console, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A journal, the id of a stored run, or a batch's ledger
    #[arg(required_unless_present_any = ["batch_id", "temporal"])]
    run: Option<PathBuf>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    temporal: TemporalOptions,
}

struct View {
    id: String,
    run: RunSnapshot,
    status: RunStatus,
    state: RunState,
    /// The command that resumes the run. One that is running cannot be resumed.
    resume: Option<String>,
}

pub(crate) fn run(args: &Args) -> Outcome {
    show(args).map_err(|error| errors::echo_json_if(args.output.wants_json_errors(), error))
}

fn show(args: &Args) -> Outcome {
    let printer = Printer::new(&args.output, Shape::default())?;
    let run = args.run.as_deref();
    match args.temporal.batch_id(run.and_then(Path::to_str))? {
        #[cfg(feature = "temporal")]
        Some(id) => {
            let temporal = Temporal::connect(&args.temporal.cluster)?;
            let batch = temporal.runtime.block_on(temporal.cluster.read_batch(id))?;
            temporal::warn_of_dropped_rows(&batch);
            let ended = batch.into_results()?;
            ended.halt.iter().for_each(batch::report_halt);
            show_batch(&ended.ledger, temporal.arguments(id), &printer)
        }
        _ => show_stored(run.unwrap_or(Path::new("")), &printer),
    }
}

fn show_stored(run: &Path, printer: &Printer) -> Outcome {
    let located = stored::locate(run);
    if is_ledger(&located.journal) {
        let arguments = errors::run_argument(&located.journal.to_string_lossy());
        return show_batch(&Ledger::read(&located.journal)?, arguments, printer);
    }
    let run = RunSnapshot::read(&located.journal)?;
    let status = run.status();
    let view = View {
        state: RunState::of_snapshot(&run, &status),
        resume: (!run.is_running()).then(|| errors::command_for("resume", &located.id)),
        id: located.id,
        run,
        status,
    };
    match printer.owns_stdout() {
        true => printer.print(&view.to_json())?,
        false => console::print(view.to_string())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show_batch(ledger: &Ledger, arguments: String, printer: &Printer) -> Outcome {
    let mut summary = Summary::new(ledger, arguments, 0);
    batch::print_rows(
        ledger,
        printer.owns_stdout().then_some(printer),
        &mut summary,
    )?;
    if !printer.owns_stdout() {
        let command = ledger.plan().command().words().join(" ");
        console::print(format!(
            "command: {}\n{summary}",
            text::escape_line(&command)
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl View {
    fn error(&self) -> Option<&str> {
        let failure = self.run.report()?.failure.as_ref()?;
        (failure.kind != FailureKind::Pending).then_some(&failure.message)
    }

    fn step_state(&self, step: &StepStatus) -> &'static str {
        match step.state {
            StepState::Running if !self.run.is_running() => "unfinished",
            state => state.name(),
        }
    }

    fn next(&self) -> String {
        let command = |subcommand| errors::command_for(subcommand, &self.id);
        let (resume, cancel) = (command("resume"), command("cancel"));
        let (doubts, has_jobs) = (&self.status.doubts, !self.status.jobs.is_empty());
        let failure = self.run.report().and_then(|report| report.failure.as_ref());
        match self.state {
            RunState::Running => format!("wait for it, or stop it with `{cancel}`"),
            RunState::Succeeded => format!("nothing; `{resume}` prints its result again"),
            _ if doubts.iter().any(|doubt| !doubt.resume_can_settle) => {
                "look up each call in doubt on its server, then adopt or resend it".to_owned()
            }
            RunState::Ended(FailureKind::Cancelled) if has_jobs => {
                format!("its open jobs may still be running; `{cancel}` tries again")
            }
            RunState::Ended(FailureKind::Cancelled) => {
                format!(
                    "nothing is needed; `{resume}` would continue the steps that were not cancelled"
                )
            }
            _ if has_jobs => format!("`{resume}` collects its jobs, and `{cancel}` cancels them"),
            _ if doubts.is_empty() && failure.is_some_and(|failure| failure.needs_resend) => {
                format!(
                    "the failed call may have had an effect; only `{resume} --resend` repeats it"
                )
            }
            RunState::Ended(FailureKind::Failed) => format!(
                "if its job failed, start a new run; if the envelope is wrong, correct it and run `{resume} --reload`"
            ),
            _ => format!("`{resume}` continues it"),
        }
    }

    fn to_json(&self) -> Value {
        let Self { run, status, .. } = self;
        let step = |step: &StepStatus| {
            json!({
                "step": step.step.to_string(),
                "name": run.plan().describe(step.step),
                "state": self.step_state(step),
                "jobId": step.job_id,
                "file": step.file,
                "error": step.error,
            })
        };
        let doubts = status.doubts.iter();
        let doubts = doubts.map(|doubt| doubts::to_json(doubt, self.resume.as_deref()));
        json!({
            "runId": self.id,
            "command": run.plan().command().words().join(" "),
            "state": self.state.name(),
            "started": status.started.and_then(doubts::timestamp),
            "error": self.error(),
            "steps": status.steps.iter().map(step).collect::<Value>(),
            "jobs": errors::job_list(&status.jobs),
            "doubts": doubts.collect::<Value>(),
            "files": status.steps.iter().filter_map(|step| step.file.as_deref()).collect::<Value>(),
            "next": self.next(),
        })
    }

    fn step_cells(&self, step: &StepStatus) -> Vec<String> {
        let detail = step.error.as_ref().or(step.file.as_ref());
        let cells: [&str; 4] = [
            &self.run.plan().describe(step.step),
            self.step_state(step),
            step.job_id.as_deref().unwrap_or_default(),
            detail.map_or("", String::as_str),
        ];
        cells.map(|cell| text::escape_line(cell).into()).into()
    }
}

impl Display for View {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plan, status) = (self.run.plan(), &self.status);
        let summary = [
            ("run", Some(self.id.clone())),
            ("command", Some(plan.command().words().join(" "))),
            ("state", Some(self.state.name().to_owned())),
            ("started", status.started.and_then(doubts::timestamp)),
            ("error", self.error().map(str::to_owned)),
        ];
        for (label, value) in summary {
            if let Some(value) = value {
                writeln!(out, "{label}: {}", text::escape_line(&value))?;
            }
        }
        let header = ["step", "state", "job", "file or error"].map(str::to_owned);
        let steps = status.steps.iter().map(|step| self.step_cells(step));
        let table: Vec<_> = [header.to_vec()].into_iter().chain(steps).collect();
        write!(out, "\n{}", output::align(&table))?;
        for job in &status.jobs {
            let job = errors::describe_job(job, &plan.describe(job.step));
            write!(out, "\nopen: {}", text::escape_line(&job))?;
        }
        for doubt in &status.doubts {
            let call = plan.describe(doubt.step);
            write!(out, "\nin doubt: {}", text::escape_line(&call))?;
            doubts::write_details(out, doubt, self.resume.as_deref())?;
        }
        writeln!(out, "\nnext: {}", text::escape_line(&self.next()))
    }
}
