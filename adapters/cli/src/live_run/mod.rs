//! A run in the foreground, with progress, prompts and signals: what `run`, `batch`, `resume`,
//! `cancel` and `call` share.

mod batch;
pub(crate) mod duplicates;
pub(crate) mod offer;
pub(crate) mod origin;
pub(crate) mod setup;
pub(crate) mod stored;
#[cfg(feature = "temporal")]
pub(crate) mod temporal;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};

use serde_json::Value;
use stepgraph_engine::{Failure, Notice, Plan, Reply, Signal};
use stepgraph_live::{EndedRun, Journal, LiveTransport, Run, Runner};
use stepgraph_schema::{Command, Endpoint};

use crate::error::{Error, Outcome, RecoveryInfo};
use crate::options::ConnectionOptions;
use crate::output::{Printer, errors};
use crate::server_config::{self, Servers};
use crate::terminal::progress::{Reporter, Screen};
use crate::terminal::signals::Signals;
use crate::terminal::{console, elicit, prompt, text, trace};

pub(crate) const DECLINED: &str = "declined; nothing was sent";
const DRAINING: &str =
    "Stopping: waiting up to 5 s for the calls in flight. A second signal stops at once.";

/// A [`Runner`] that is attached to the terminal, for one run.
pub(crate) struct Foreground {
    pub(crate) runner: Runner,
    /// The options that a resume will have to be given again.
    pub(crate) options_to_repeat: Vec<String>,
    /// The envelope, if it is no longer where the journal says.
    pub(crate) new_envelope: Option<PathBuf>,
    /// Gets each result as its server sent it.
    pub(crate) results: Option<mpsc::Sender<Arc<Value>>>,
    stdio_servers: Vec<String>,
    detaches: bool,
    printer: Printer,
    screen: Arc<Screen>,
    signals: Signals,
}

impl Foreground {
    pub(crate) fn new(
        servers: Servers,
        printer: Printer,
        connections: ConnectionOptions,
    ) -> Result<Self, Error> {
        let screen = Arc::new(Screen::new());
        let stdio =
            (servers.iter()).filter(|(_, server)| matches!(server.endpoint, Endpoint::Stdio(_)));
        Ok(Self {
            stdio_servers: stdio.map(|(name, _)| name.clone()).collect(),
            new_envelope: None,
            results: None,
            detaches: false,
            runner: Runner::new(with_prompts(
                connections.apply(server_config::transport(servers)),
                &screen,
            )),
            options_to_repeat: Vec::new(),
            printer,
            screen,
            signals: Signals::listen()?,
        })
    }

    /// A run that may detach keeps stdout for its JSON.
    pub(crate) fn detaching(self, detaches: bool) -> Self {
        Self { detaches, ..self }
    }

    /// Does `work`, unless a signal comes first.
    pub(crate) fn wait_for<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        smol::block_on(self.signals.interruptible(work))
    }

    /// Asks a yes-or-no question on the terminal. A signal is an error.
    pub(crate) fn confirm(&self, question: &str) -> Result<bool, Error> {
        let answer = self.wait_for(prompt::confirm(question));
        // A signal leaves the cursor behind the question.
        Ok(answer.inspect_err(|_| console::message(""))?)
    }

    /// Asks before a sensitive command is run.
    pub(crate) fn confirm_sensitive(&self, command: &Command) -> Result<(), Error> {
        if !command.is_sensitive() {
            return Ok(());
        }
        let name = command.words().join(" ");
        if !prompt::is_possible() {
            let message =
                format!("`{name}` is a sensitive command, and there is no terminal to ask on");
            return Err(Error::invalid(message).advise("add --yes to run it"));
        }
        match self.confirm(&format!("`{name}` is a sensitive command. Run it?"))? {
            true => Ok(()),
            false => Err(Error::invalid(DECLINED)),
        }
    }

    /// Executes the run that `start` gives, and prints its result.
    pub(crate) fn execute(
        self,
        plan: &Plan,
        start: impl FnOnce(&Runner) -> Result<Run<'_>, Failure>,
    ) -> Outcome {
        let (ended, recovery, printer) = self.run_to_end(plan, start)?;
        deliver(ended, recovery, &printer)
    }

    /// Executes the run that `start` gives, and leaves it to the caller to print something.
    pub(crate) fn run_to_end(
        self,
        plan: &Plan,
        start: impl FnOnce(&Runner) -> Result<Run<'_>, Failure>,
    ) -> Result<(EndedRun, RecoveryInfo, Printer), Error> {
        let ended = smol::block_on(self.drive(plan, start(&self.runner)?));
        // No child is left, so from here on a signal may simply end the process.
        drop((self.runner, self.signals));
        let mut recovery = errors::recovery_info(&ended, plan);
        recovery.options_to_repeat = self.options_to_repeat;
        if let (Some(resume), Some(path)) = (&mut recovery.resume, self.new_envelope) {
            resume.extend([" --envelope ", &text::shell_quote(&path.to_string_lossy())]);
        }
        Ok((ended, recovery, self.printer))
    }

    /// Stops the servers, and leaves signals to end the process.
    pub(crate) fn into_printer(self) -> Printer {
        self.printer
    }

    fn warn_of_stdio_servers(&self) {
        for name in self.stdio_servers.iter().filter(|_| self.detaches) {
            console::warn(format_args!(
                "the server `{name}` is a process that ends when the run detaches; a job that \
                 runs inside it ends too"
            ));
        }
    }

    async fn second_signal(&self) -> Signal {
        self.signals.debounced().await;
        self.screen.clear();
        if self.signals.wait_until_writable(io::stderr()) {
            console::message(DRAINING);
        }
        self.signals.second().await
    }

    fn trace(&self, plan: &Plan, row: Option<&str>, notice: &Notice) {
        if trace::is_enabled() && self.signals.wait_until_writable(io::stderr()) {
            trace::notice(&self.runner, plan, row, notice);
        }
    }

    async fn drive(&self, plan: &Plan, run: Run<'_>) -> EndedRun {
        warn_if_journal_is_missing(&run);
        self.warn_of_stdio_servers();
        if console::prints_events() {
            let id = errors::run_id(run.id(), run.journal_path());
            console::event("started", [("runId", id.into())]);
        }
        let mut reporter = Reporter::new(
            plan.clone(),
            &self.screen,
            &self.signals,
            !self.printer.owns_stdout() && !self.detaches,
            run.journal_path().map(Path::to_owned),
        );
        let run = run
            .observe(|_, notice| {
                self.trace(plan, None, notice);
                if let (Some(results), Notice::Settled { outcome, .. }) = (&self.results, notice)
                    && let Ok(Reply::Result(result)) = outcome
                {
                    let _ = results.send(Arc::clone(result));
                }
                reporter.notice(notice);
            })
            .drain_on(self.signals.first())
            .stop_on(self.second_signal());
        let ended = self.screen.draw_during(run.execute()).await;
        self.signals.unless_repeated(self.runner.close()).await;
        ended
    }
}

/// A plain command is one call, so there is nothing to resume.
pub(crate) fn default_journal(command: &Command) -> Journal {
    match command.pipeline().plain {
        true => Journal::None,
        false => Journal::StoreIfPossible,
    }
}

pub(crate) fn warn_if_journal_is_missing(run: &Run<'_>) {
    if let Some(cause) = run.journal_error() {
        console::warn(format_args!(
            "{cause}. This run cannot be resumed; set XDG_STATE_HOME to a folder that can be written"
        ));
    }
}

/// Prints the result or makes the error. A result that cannot be printed keeps its journal.
fn deliver(ended: EndedRun, recovery: RecoveryInfo, printer: &Printer) -> Outcome {
    let report = ended.report();
    let printed = match &report.failure {
        Some(failure) => Err(failure.clone().into()),
        None => printer.print_result(report),
    };
    if let Err(error) = printed {
        return Err(error.with_recovery(recovery));
    }
    errors::unfinished_warning(report, &recovery)
        .into_iter()
        .for_each(console::message);
    ended.finish();
    Ok(ExitCode::SUCCESS)
}

/// Without a terminal the transport answers a server's questions with their defaults.
fn with_prompts(transport: LiveTransport, screen: &Arc<Screen>) -> LiveTransport {
    if !prompt::is_possible() {
        return transport;
    }
    let screen = Arc::clone(screen);
    transport.on_elicit(move |question| {
        let screen = Arc::clone(&screen);
        async move { screen.pause_for(elicit::ask(&question)).await }
    })
}
