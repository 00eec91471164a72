//! `--run-id`: one run for each name, however often the command is typed.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use smol::Timer;
use stepgraph_engine::{FailureKind, Job, Plan, Resume};
use stepgraph_live::{JournalStore, NamedRun, RunSnapshot, StoredRun};

use super::{Options, Typed};
use crate::error::{Error, Outcome, RecoveryInfo};
use crate::input;
use crate::live_run::origin::Origin;
use crate::live_run::setup::RunSetup;
use crate::live_run::stored::RunState;
use crate::options::LiveOptions;
use crate::output::errors;
use crate::terminal::{console, text};

/// How long `--detach` waits for another process, which may be about to detach too.
const DETACHED_WAIT: Duration = Duration::from_secs(5);

pub(super) fn journal_path(name: &str, options: &Options) -> Result<PathBuf, Error> {
    let in_store = || Some(JournalStore::for_user()?.named_path(name));
    let path = options.journal.as_deref().map(input::absolute);
    path.or_else(in_store).ok_or_else(|| {
        Error::invalid("there is no home folder for the run's journal")
            .advise("set XDG_STATE_HOME, or add --journal FILE")
    })
}

/// Takes the run's journal, once no other process has it.
pub(super) fn claim(name: &str, path: &Path, options: &Options) -> Result<NamedRun, Error> {
    let announce = || {
        let name = text::escape_line(name);
        console::message(format_args!(
            "Waiting for the process that is running `{name}`"
        ));
    };
    let give_up = async {
        if !options.live.policy().detach {
            pending::<()>().await;
        }
        Timer::after(DETACHED_WAIT).await;
        let id = options.journal.is_none().then_some(name);
        let run = RunSnapshot::read(path)?;
        let recovery = recovery_info(id, path, run.plan(), run.status().jobs);
        let error = Error::new(FailureKind::Pending, "another process is still running it");
        Err(error.with_recovery(recovery))
    };
    let claimed = async { Ok(NamedRun::claim(path, announce).await?) };
    smol::block_on(smol::future::or(claimed, give_up))
}

/// Continues the run with the envelope and in the directory that it was typed with this time.
pub(super) fn resume(
    name: &str,
    path: &Path,
    stored: StoredRun,
    typed: Typed,
    options: &LiveOptions,
) -> Outcome {
    let mut origin = Origin::from_json(stored.host())?;
    check_is_same_run(name, &stored, &origin, &typed)?;
    let status = stored.status();
    if RunState::of_stopped(stored.report(), &status) == RunState::Ended(FailureKind::Cancelled) {
        let error = Error::new(
            FailureKind::Cancelled,
            format!("the run `{name}` was cancelled"),
        )
        .advise("choose another --run-id for a new run; only `resume` continues this one");
        return Err(error.with_recovery(recovery_info(None, path, stored.plan(), status.jobs)));
    }
    let mut resume = Resume::default();
    resume.low_memory = true;
    let value_of = |name: &String| Some((name.clone(), typed.inputs.flags.get(name)?.clone()));
    resume.secrets = stored.secret_flags().iter().filter_map(value_of).collect();
    (resume.timing, resume.policy) = (options.timing.0, options.policy());
    origin.move_to(typed.origin);
    let setup = RunSetup::new(origin, stored.plan(), Ok(typed.loaded));
    setup.resume(stored, options, resume, false)
}

fn check_is_same_run(
    name: &str,
    stored: &StoredRun,
    origin: &Origin,
    typed: &Typed,
) -> Result<(), Error> {
    if origin.run_id.as_deref() != Some(name) {
        let other = match &origin.run_id {
            Some(other) => format!("the run `{other}`"),
            None => "a run without a name".to_owned(),
        };
        return Err(Error::invalid(format!("the journal belongs to {other}"))
            .advise("give each --run-id a --journal of its own; nothing was sent"));
    }
    let command = typed.plan.command();
    let is_edited = command.definition() != stored.plan().command().definition();
    let difference = if !stored.was_started_with(command, &typed.inputs) {
        "another command or other flags"
    } else if is_edited && !origin.may_share_envelope_with(&typed.origin) {
        "another envelope"
    } else {
        if is_edited && !stored.is_complete() {
            console::warn(
                "the command was edited after the run started; use `resume --reload` to apply the edit",
            );
        }
        return Ok(());
    };
    let message = format!("the run `{name}` was started with {difference}");
    Err(Error::invalid(message)
        .advise("type it as before, or choose another --run-id; nothing was sent"))
}

fn recovery_info(id: Option<&str>, journal: &Path, plan: &Plan, jobs: Vec<Job>) -> RecoveryInfo {
    let with_call = |job: Job| {
        let call = plan.describe(job.step);
        (job, call)
    };
    RecoveryInfo {
        jobs: jobs.into_iter().map(with_call).collect(),
        run_id: errors::run_id(id, Some(journal)),
        resume: Some(errors::resume_command(journal)),
        ..RecoveryInfo::default()
    }
}
