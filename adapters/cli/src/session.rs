//! Running a machine live: the part that `run`, `resume` and `call` share.

use std::process::ExitCode;
use std::sync::Arc;

use stepgraph_engine::{Driver, Machine, Notice, Plan, Report};
use stepgraph_live::{LiveTransport, SmolClock};

use crate::error::{Error, Outcome};
use crate::journals::Journal;
use crate::output::Printer;
use crate::progress::{Reporter, Screen};
use crate::servers::{self, Servers};
use crate::signals::Signals;
use crate::{console, elicit, ending, prompt};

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
        let files = LiveTransport::new();
        for target in machine.outputs() {
            files
                .check_output(&target)
                .map_err(|fault| Error::invalid(fault.message))?;
        }
        Ok(Self {
            machine,
            servers,
            printer,
            signals: Signals::listen()?,
            withheld: Vec::new(),
        })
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
        let transport = asking(servers::transport(servers), &screen)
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
            error.aftermath.withheld = withheld;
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
        Some(failure) => Err(ending::error(failure, report, plan, resumable.as_deref())),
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
