//! What the user sees while a run is under way.

mod active_steps;
mod batch;
mod events;
mod screen;

use std::collections::{HashMap, HashSet};
use std::fmt::{Display, Write};
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use stepgraph_engine::{Notice, Plan, StepId, Update};

pub(crate) use self::batch::{BatchReporter, counts_to_json, describe_counts};
pub(crate) use self::screen::Screen;
use crate::terminal::signals::Signals;
use crate::terminal::{console, text};

/// A for-each can have thousands of links, and as many copies of one warning.
const MAX_ITEM_MESSAGES: usize = 20;

/// Turns a run's notices into lines on stdout and stderr, and keeps the screen up to date.
pub(crate) struct Reporter<'a> {
    plan: Plan,
    screen: &'a Screen,
    signals: &'a Signals,
    links_to_stdout: bool,
    links_are_on_screen: bool,
    /// The journal's path, until it has been shown.
    journal: Option<PathBuf>,
    /// Each step's last status, so that a log gets only the changes.
    last_status: HashMap<usize, String>,
    warnings: HashSet<String>,
    item_messages: usize,
    /// How many links of for-each items have gone to the terminal.
    item_links: usize,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(
        plan: Plan,
        screen: &'a Screen,
        signals: &'a Signals,
        links_to_stdout: bool,
        journal: Option<PathBuf>,
    ) -> Self {
        Self {
            plan,
            screen,
            signals,
            links_to_stdout,
            links_are_on_screen: screen.is_terminal()
                && (!links_to_stdout || io::stdout().is_terminal()),
            journal,
            last_status: HashMap::new(),
            warnings: HashSet::new(),
            item_messages: 0,
            item_links: 0,
        }
    }

    pub(crate) fn notice(&mut self, notice: &Notice) {
        self.screen.update(notice, &self.plan);
        match notice {
            Notice::Link {
                step, job_id, url, ..
            } if self.should_print_link(*step) => self.print_link(job_id.as_deref(), url),
            _ if console::prints_events() => self.print_event(notice),
            Notice::Waiting { step, status, .. } => {
                self.show_journal_path();
                self.log_status(*step, if status.is_empty() { "waiting" } else { status });
            }
            Notice::Progress {
                attempt, update, ..
            } => match update {
                Update::Message(message) => self.log_status(attempt.step(), message),
                Update::Warning(warning) if self.warnings.insert(warning.clone()) => {
                    self.warn(attempt.step(), warning);
                }
                _ => {}
            },
            Notice::Retrying {
                step, cause, delay, ..
            } => {
                let (name, delay) = (self.plan.describe(*step), delay.as_secs_f64());
                self.warn(
                    *step,
                    format_args!("{name}: {cause}; trying again in {delay:.1} s"),
                );
            }
            Notice::Failed {
                failure,
                tolerated: true,
                ..
            } => {
                let job = failure.job_id.as_ref().map(|job| format!(" (job {job})"));
                let job = job.unwrap_or_default();
                self.print_line(format_args!("warning: {failure}{job}; going on without it"));
            }
            _ => {}
        }
    }

    fn print_event(&self, notice: &Notice) {
        if self.signals.wait_until_writable(io::stderr()) {
            events::print(notice, None);
        }
    }

    /// A terminal gets only the first items' links. A file or a pipe gets them all.
    fn should_print_link(&mut self, step: StepId) -> bool {
        if step.item().is_none() || !self.links_are_on_screen {
            return true;
        }
        self.item_links += 1;
        if self.item_links == MAX_ITEM_MESSAGES + 1 {
            self.print_line("The links of further items are not shown here.");
        }
        self.item_links <= MAX_ITEM_MESSAGES
    }

    fn print_link(&self, job_id: Option<&str>, url: &str) {
        let mut lines = String::new();
        if let Some(job_id) = job_id {
            let _ = writeln!(lines, "jobId: {}", text::escape_line(job_id));
        }
        let _ = writeln!(lines, "downloadUrl: {}", text::escape_line(url));
        if self.links_are_on_screen {
            self.screen.clear();
        }
        if !self.links_to_stdout {
            if self.signals.wait_until_writable(io::stderr()) {
                console::message(lines);
            }
        } else if self.signals.wait_until_writable(io::stdout()) {
            // A stdout that fails is no reason to drop the job. Printing the result will tell.
            let _ = console::print(lines);
        }
    }

    /// Shown at the first wait, since a run that is killed later cannot print it.
    fn show_journal_path(&mut self) {
        if let Some(journal) = self.journal.take() {
            self.print_line(format_args!("journal: {}", journal.display()));
        }
    }

    /// Without a screen, a step's status gets a line when it changes.
    fn log_status(&mut self, step: StepId, status: &str) {
        let known = self
            .last_status
            .get(&step.index())
            .is_some_and(|last| last == status);
        if !known && !self.screen.is_terminal() && step.item().is_none() {
            self.print_line(format_args!("{}: {status}", self.plan.describe(step)));
            self.last_status.insert(step.index(), status.to_owned());
        }
    }

    fn warn(&mut self, step: StepId, warning: impl Display) {
        self.item_messages += usize::from(step.item().is_some());
        if step.item().is_none() || self.item_messages <= MAX_ITEM_MESSAGES {
            self.print_line(format_args!("warning: {warning}"));
        } else if self.item_messages == MAX_ITEM_MESSAGES + 1 {
            self.print_line("warning: further transient errors of for-each items are not shown");
        }
    }

    fn print_line(&self, line: impl Display) {
        self.screen.clear();
        if self.signals.wait_until_writable(io::stderr()) {
            console::message(text::escape_line(&line.to_string()));
        }
    }
}
