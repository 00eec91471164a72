//! A live run from start to end: its checks, its journal, its driver and its clean-up.

pub(crate) mod cancel_request;
pub(crate) mod internal;
mod journal;
mod preflight;
mod run;
mod run_id;
mod run_transport;
mod snapshot;
mod store;
mod stored_run;

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;

use serde_json::Value;
use stepgraph_engine::{
    Driver, Failure, FailureKind, Limiters, Machine, Plan, Resume, StopPolicy, Target, Transport,
};
use stepgraph_schema::{Inputs, Rate};

pub use self::journal::Journal;
use self::journal::OpenJournal;
pub(crate) use self::preflight::Preflight;
pub use self::run::{EndedRun, Run};
pub(crate) use self::run_transport::RunTransport;
pub use self::snapshot::RunSnapshot;
pub use self::store::{JournalStore, StoreEntry};
pub use self::stored_run::{NamedRun, StoredRun};
use crate::{JournalFile, LiveTransport, SmolClock};

/// Runs that share a limiter must agree on the time.
static CLOCK: LazyLock<SmolClock> = LazyLock::new(SmolClock::new);

type OutputRule = Box<dyn Fn(&Target) -> Result<(), String> + Send + Sync>;

/// Starts and resumes runs against real servers, files and time. It prints nothing.
///
/// Any number of runs may be under way at once, and they share the transport's connections and
/// child processes, and each server's rate limit.
///
/// ```no_run
/// # use stepgraph_engine::Plan;
/// # use stepgraph_live::{LiveTransport, RunOptions, Runner};
/// # async fn export(envelope: stepgraph_schema::Envelope) -> Result<(), Box<dyn std::error::Error>> {
/// let call = envelope.invoke(["export", "--node", "q3", "--output", "out/"], &())?;
/// let runner = Runner::new(LiveTransport::new().server("sheet", envelope.server("sheet", &())?));
/// let run = runner.start(&Plan::compile(&call.command), call.inputs, &RunOptions::default())?;
/// let report = run.execute().await.finish();
/// runner.close().await;
/// # Ok(()) }
/// ```
pub struct Runner {
    transport: LiveTransport,
    limiters: Limiters,
    store: Option<JournalStore>,
    output_rule: Option<OutputRule>,
}

/// How a new run is recorded, and when it stops.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Where its journal goes.
    pub journal: Journal,
    /// The host's own data, kept in the journal for [`StoredRun::host`]. Put no secret in it.
    ///
    /// If it has a `directory`, pruning takes relative outputs to be in that folder.
    pub host: Value,
    /// Whether it detaches, and when it cancels its jobs.
    pub policy: StopPolicy,
    /// Run as with [`Machine::low_memory`], which changes how the result is taken from the report.
    pub low_memory: bool,
}

impl Runner {
    /// A runner that keeps journals in [the user's store](JournalStore::for_user).
    ///
    /// It decides for each run whether partial files stay, whatever `transport` was told.
    pub fn new(transport: LiveTransport) -> Self {
        let limiters = Limiters::new();
        for (name, server) in transport.servers() {
            server
                .rate_limit
                .inspect(|rate| limiters.declare(name, *rate));
        }
        Self {
            transport: transport.keep_partial_files(true),
            limiters,
            store: JournalStore::for_user(),
            output_rule: None,
        }
    }

    /// Keeps journals in `store` instead.
    #[must_use]
    pub fn store(mut self, store: JournalStore) -> Self {
        self.store = Some(store);
        self
    }

    /// Sends `server` no more than `rate`, whatever limit it declares.
    #[must_use]
    pub fn rate_limit(self, server: &str, rate: Rate) -> Self {
        self.limiters.declare(server, rate);
        self
    }

    /// Writes only where `rule` allows. Its error says why not.
    ///
    /// The rule is asked before a run starts, and again before each write, which may be hours later.
    #[must_use]
    pub fn restrict_outputs(
        mut self,
        rule: impl Fn(&Target) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.output_rule = Some(Box::new(rule));
        self
    }

    /// Makes the checks of [`start`](Self::start) alone, and leaves nothing behind.
    ///
    /// # Errors
    /// If a flag or a server is missing, a header cannot be sent, a file to upload cannot be
    /// read, or an output cannot be written.
    pub fn check(&self, plan: &Plan, inputs: &Inputs, options: &RunOptions) -> Result<(), Failure> {
        let journal = options.journal.named_path();
        self.checked_machine(plan, inputs.clone(), options, journal)
            .map(drop)
    }

    /// Checks a new run and creates its journal. Nothing is sent before [`Run::execute`].
    ///
    /// # Errors
    /// Those of [`check`](Self::check), or if the journal cannot be created.
    pub fn start(
        &self,
        plan: &Plan,
        inputs: Inputs,
        options: &RunOptions,
    ) -> Result<Run<'_>, Failure> {
        let machine = self.checked_machine(plan, inputs, options, options.journal.named_path())?;
        let create_in_store = || {
            let store = self.store.as_ref();
            let store = store.ok_or_else(|| invalid("there is no home folder for journals"))?;
            store.prune(self.transport.output_base());
            let file = store.create(plan.command())?;
            Ok(OpenJournal::new(file, Some(store)))
        };
        let journal = match &options.journal {
            Journal::None if options.policy.detach => {
                return Err(invalid("a run cannot be detached without a journal"));
            }
            Journal::None => return Ok(Run::new(self, machine, None, options.low_memory)),
            Journal::File(path) => OpenJournal::create_named(path)?,
            Journal::Store => create_in_store()?,
            Journal::StoreIfPossible if options.policy.detach => create_in_store()?,
            Journal::StoreIfPossible => match create_in_store() {
                Ok(journal) => journal,
                Err(failure) => {
                    return Ok(
                        Run::new(self, machine, None, options.low_memory).lacking_journal(failure)
                    );
                }
            },
        };
        let machine = machine.journaled(options.host.clone());
        Ok(Run::new(self, machine, Some(journal), options.low_memory))
    }

    /// Like [`start`](Self::start), with the empty journal of a [`NamedRun::New`] in place of
    /// [`RunOptions::journal`].
    ///
    /// # Errors
    /// Those of [`check`](Self::check). The empty journal is then removed.
    pub fn start_in(
        &self,
        file: JournalFile,
        plan: &Plan,
        inputs: Inputs,
        options: &RunOptions,
    ) -> Result<Run<'_>, Failure> {
        if !file.is_empty() {
            let path = file.path().display();
            return Err(invalid(format!("the journal {path} is not empty")));
        }
        let machine = match self.checked_machine(plan, inputs, options, Some(file.path())) {
            Ok(machine) => machine,
            Err(failure) => {
                let _ = file.remove();
                return Err(failure);
            }
        };
        let journal = OpenJournal::new(file, self.store.as_ref());
        if let Some(store) = self.store.as_ref().filter(|_| journal.id().is_some()) {
            store.prune(self.transport.output_base());
        }
        let machine = machine.journaled(options.host.clone());
        Ok(Run::new(self, machine, Some(journal), options.low_memory))
    }

    /// Checks a stopped run as [`start`](Self::start) does a new one, and prepares to continue it.
    ///
    /// A run that [is complete](StoredRun::is_complete) needs no servers and nothing from
    /// `resume`: executing it only gives its report again. [`Resume::now`] is filled in if it is
    /// not set. With [`Resume::cancel`], outputs and uploads are not checked.
    ///
    /// # Errors
    /// If a check fails, or `resume` lacks something. The journal is then left as it was.
    pub fn resume(&self, stored: StoredRun, mut resume: Resume) -> Result<Run<'_>, Failure> {
        let completed = stored.completed_report().cloned();
        let StoredRun {
            mut file,
            mut replayed,
            ..
        } = stored;
        let open = |file| OpenJournal::new(file, self.store.as_ref());
        if let Some(mut report) = completed {
            if !resume.low_memory {
                report.parse_result();
            }
            return Ok(Run::completed(self, report, open(file)));
        }
        if !replayed.has_values_for(&resume) {
            drop(replayed);
            replayed = stored_run::replay_keeping_values(&file)?;
        }
        let intact_len = replayed.intact_len();
        let (cancels, low_memory) = (resume.cancel, resume.low_memory);
        resume.policy.paced = true;
        resume.now.get_or_insert_with(SystemTime::now);
        let machine = replayed.resume(resume)?;
        if !cancels {
            preflight::check(self, &machine, Some(file.path()))?;
        }
        file.truncate(intact_len).map_err(|cause| {
            let path = file.path().display();
            invalid(format!("cannot write the journal {path}: {cause}"))
        })?;
        Ok(Run::new(self, machine, Some(open(file)), low_memory).cancelling(cancels))
    }

    /// `text` without the credentials of the MCP servers in use. A tool's result may repeat one,
    /// so pass a notice through this before it is logged. Replies from APIs come masked.
    pub fn mask(&self, text: &str) -> String {
        self.transport.mask(text)
    }

    /// Ends sessions and lets child processes exit. Dropping the runner kills them instead.
    pub async fn close(&self) {
        self.transport.close().await;
    }

    pub(crate) fn driver<'a, T: Transport>(&'a self, transport: &'a T) -> Driver<'a, SmolClock, T> {
        Driver::new(&*CLOCK, transport).limiters(&self.limiters)
    }

    fn checked_machine(
        &self,
        plan: &Plan,
        inputs: Inputs,
        options: &RunOptions,
        journal: Option<&Path>,
    ) -> Result<Machine, Failure> {
        let machine = Machine::new(plan, inputs, fastrand::u64(..))?;
        preflight::check(self, &machine, journal)?;
        Ok((machine.stop_policy(paced(options.policy))).low_memory(options.low_memory))
    }

    fn check_output_rule(&self, target: &Target) -> Result<(), String> {
        (self.output_rule.as_ref()).map_or(Ok(()), |rule| rule(target))
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Runner")
            .field("transport", &self.transport)
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}

pub(crate) fn paced(mut policy: StopPolicy) -> StopPolicy {
    policy.paced = true;
    policy
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Invalid, message)
}
