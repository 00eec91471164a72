//! Running a machine live: the part that `run`, `resume` and `call` share.

pub(crate) mod journals;
pub(crate) mod origin;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use stepgraph_engine::{Driver, Machine, Notice, Plan, Report, Target};
use stepgraph_live::{LiveTransport, SmolClock};

use crate::error::{Error, Outcome};
use crate::input;
use crate::live_run::journals::Journal;
use crate::output::Printer;
use crate::output::errors;
use crate::server_config::{self, Servers};
use crate::terminal::progress::{Reporter, Screen};
use crate::terminal::signals::Signals;
use crate::terminal::{console, elicit, prompt};

/// A machine that has passed every check that needs no server.
pub(crate) struct Session {
    machine: Machine,
    servers: Servers,
    printer: Printer,
    signals: Signals,
    withheld: Vec<String>,
}

impl Session {
    pub(crate) fn new(machine: Machine, servers: Servers, printer: Printer) -> Result<Self, Error> {
        let (files, outputs) = (LiveTransport::new(), machine.outputs());
        for target in &outputs {
            files.check_output(target).map_err(|fault| {
                Error::invalid(fault.message)
                    .advise("choose another output, or make this one writable; nothing was sent")
            })?;
        }
        if !outputs.is_empty() {
            server_config::headers::check_downloads(&machine.plan().command().pipeline().steps)?;
        }
        Ok(Self {
            machine,
            servers,
            printer,
            signals: Signals::listen()?,
            withheld: Vec::new(),
        })
    }

    /// Refuses an output that would replace `journal`, or needs a folder in its place.
    pub(crate) fn spare(&self, journal: &Path) -> Result<(), Error> {
        let place = resolved(journal);
        let clashes = |target: &Target| resolved(target.output.as_ref()).starts_with(&place);
        if self.machine.outputs().iter().any(clashes) {
            let shown = journal.display();
            let message = format!("the journal {shown} is also where an output goes");
            return Err(Error::invalid(message).advise("give the journal a path of its own"));
        }
        Ok(())
    }

    /// Has the user agree to the sensitive command called `name`.
    pub(crate) fn confirm(&self, name: &str) -> Result<(), Error> {
        if !prompt::is_possible() {
            let message =
                format!("`{name}` is a sensitive command, and there is no terminal to ask on");
            return Err(Error::invalid(message).advise("add --yes to run it"));
        }
        let question = format!("`{name}` is a sensitive command. Run it?");
        let answer = smol::block_on(self.signals.guard(prompt::confirm(&question)));
        // A signal leaves the cursor behind the question.
        if answer.inspect_err(|_| console::say(""))? {
            return Ok(());
        }
        Err(Error::invalid("declined; nothing was sent"))
    }

    /// Names the options that a resume will have to be given again.
    pub(crate) fn withholding(self, withheld: Vec<String>) -> Self {
        Self { withheld, ..self }
    }

    pub(crate) fn run(self, mut journal: Journal) -> Outcome {
        let Self {
            machine,
            servers,
            printer,
            signals,
            withheld,
        } = self;
        let plan = machine.plan().clone();
        let screen = Arc::new(Screen::new());
        let transport = asking(server_config::transport(servers), &screen)
            .keep_partial_files(journal.path().is_some());
        let links_to_stdout = !printer.owns_stdout();
        let mut reporter = Reporter::new(
            plan.clone(),
            &screen,
            &signals,
            links_to_stdout,
            journal.path(),
        );
        let clock = SmolClock::new();
        let report: Report = smol::block_on(async {
            let driver = Driver::new(&clock, &transport)
                .journal(&mut journal)
                .observe(|_, notice: &Notice| reporter.notice(notice))
                .stop_on(signals.next());
            let report = screen.during(driver.run(machine)).await;
            transport.close().await;
            report
        });
        if report.failure.is_none() || journal.resumable(&report).is_none() {
            transport.discard_partial_files();
        }
        // No child is left, so from here on a signal may simply end the process.
        drop((transport, signals));
        conclude(&report, &plan, &printer, journal).map_err(|mut error| {
            error.recovery.withheld = withheld;
            error
        })
    }
}

/// Prints the result or makes the error, and keeps the journal only if it has a further use.
pub(crate) fn conclude(
    report: &Report,
    plan: &Plan,
    printer: &Printer,
    journal: Journal,
) -> Outcome {
    let failure = match &report.failure {
        Some(failure) => Some(failure.clone()),
        None => printer
            .print(&report.result)
            .err()
            .map(|error| *error.failure),
    };
    let resumable = journal.resumable(report);
    if failure.is_none() || resumable.is_none() {
        journal.discard();
    }
    match failure {
        None => Ok(ExitCode::SUCCESS),
        Some(failure) => Err(errors::from_report(
            failure,
            report,
            plan,
            resumable.as_deref(),
        )),
    }
}

/// Without a terminal the transport answers a server's questions with their defaults.
fn asking(transport: LiveTransport, screen: &Arc<Screen>) -> LiveTransport {
    if !prompt::is_possible() {
        return transport;
    }
    let screen = Arc::clone(screen);
    transport.on_elicit(move |question| {
        let screen = Arc::clone(&screen);
        async move { screen.pause_for(elicit::ask(&question)).await }
    })
}

/// `path` without links or `..`, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = input::absolute(path);
    let real = |part: &Path| {
        Some(
            part.canonicalize()
                .ok()?
                .join(path.strip_prefix(part).ok()?),
        )
    };
    path.ancestors()
        .find_map(real)
        .unwrap_or_else(|| path.clone())
}
