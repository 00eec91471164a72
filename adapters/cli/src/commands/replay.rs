//! `stepgraph replay`: runs a journal again offline, or turns it into a scenario.

use std::fs::{self, File};
use std::io::{BufRead, Cursor, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stepgraph_engine::{FailureKind, JournalError, Recording};
use stepgraph_live::internal::is_ledger;
use stepgraph_live::{JournalFile, Ledger};
use stepgraph_sim::internal::{Recorded, RecordedError, timeline_line};

use crate::commands::test::timeline;
use crate::error::{Error, Outcome};
use crate::live_run::stored;
use crate::terminal::{console, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write the run as a scenario to this new file, with secrets and URL queries masked
    #[arg(long, value_name = "OUT")]
    scenario: Option<PathBuf>,
    /// Print the run's timeline
    #[arg(long, conflicts_with = "scenario")]
    trace: bool,
    /// In a ledger, replay only this row
    #[arg(long, value_name = "KEY")]
    row: Option<String>,
    /// A journal, the id of a stored run, or a batch's ledger
    #[arg(value_name = "RUN")]
    journal: PathBuf,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let path = stored::locate(&args.journal).journal;
    match (is_ledger(&path), &args.row) {
        (true, Some(key)) => args.read(Cursor::new(Ledger::read(path)?.journal(key)?))?,
        (true, None) => args.replay_rows(&Ledger::read(path)?)?,
        (false, Some(_)) => return Err(Error::invalid("--row is for the ledger of a batch")),
        (false, None) => {
            args.read(JournalFile::read(path).map_err(|cause| Error::invalid(cause.to_string()))?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn read(&self, journal: impl BufRead + Seek) -> Result<(), Error> {
        let recording = Recording::read(journal).map_err(|cause| self.journal_error(&cause))?;
        match &self.scenario {
            Some(out) => self.write_scenario(recording, out),
            None => self.replay(recording),
        }
    }

    fn replay_rows(&self, ledger: &Ledger) -> Result<(), Error> {
        if self.trace || self.scenario.is_some() {
            return Err(
                Error::invalid("--trace and --scenario are for one row of a batch")
                    .advise("add --row KEY"),
            );
        }
        let mut count = 0;
        for row in ledger.rows() {
            let row = row?;
            let journal = match ledger.journal(&row.key)? {
                journal if journal.is_empty() => continue,
                journal => journal,
            };
            let replayed =
                Recording::read(Cursor::new(&journal)).and_then(|run| run.replay_low_memory(false));
            replayed.map_err(|cause| {
                let mut error = self.journal_error(&cause);
                error
                    .failure
                    .message
                    .insert_str(0, &format!("the row `{}` of ", row.key));
                error
            })?;
            count += 1;
        }
        let rows = text::count_rows(count);
        console::print(format!("the replay matches the journals of {rows}\n"))
    }

    fn replay(&self, recording: Recording<impl BufRead + Seek>) -> Result<(), Error> {
        let replayed = if self.trace {
            let command = recording.command().clone();
            timeline(
                &text::escape_line(&self.journal.to_string_lossy()),
                |line| {
                    recording.replay(|at, notice| {
                        timeline_line(&command, at, notice)
                            .iter()
                            .for_each(|text| line(text))
                    })
                },
            )?
        } else {
            recording.replay_low_memory(false)
        };
        let replayed = replayed.map_err(|cause| self.journal_error(&cause))?;
        let summary = match replayed.report() {
            None => {
                "the journal stops before the run's end; `stepgraph resume` continues it".into()
            }
            Some(report) => {
                let (exit, seconds) = (report.exit_code(), report.elapsed.as_secs_f64());
                let cause = report
                    .failure
                    .as_ref()
                    .map(|failure| format!("\n{}", text::escape_line(&failure.message)));
                format!("exit {exit} at {seconds:.3} s{}", cause.unwrap_or_default())
            }
        };
        console::print(format!("the replay matches the journal: {summary}\n"))
    }

    fn write_scenario(&self, recording: Recording<impl BufRead>, out: &Path) -> Result<(), Error> {
        let recorded = Recorded::new(recording).map_err(|cause| match cause {
            RecordedError::Journal(cause) => self.journal_error(&cause),
            RecordedError::Mismatch(_) => Error::new(FailureKind::Failed, cause.to_string())
                .advise("see the run with `replay --trace`, and write its scenario by hand"),
        })?;
        let failed = |cause| {
            let message = format!("cannot write the scenario {}: {cause}", out.display());
            Error::new(FailureKind::Download, message)
                .advise("name a new file in a folder that exists")
        };
        let mut file = File::create_new(out).map_err(failed)?;
        if let Err(cause) = file.write_all(recorded.json.as_bytes()) {
            let _ = fs::remove_file(out);
            return Err(failed(cause));
        }
        recorded.notes.iter().for_each(console::warn);
        let out = text::escape_line(&out.to_string_lossy()).into_owned();
        console::print(format!(
            "wrote {out}, which passes; it holds the servers' replies, so read it before you share it\n"
        ))
    }

    fn journal_error(&self, cause: &JournalError) -> Error {
        let message = format!("{}: {cause}", self.journal.display());
        match cause {
            JournalError::Differs { .. } => Error::new(FailureKind::Failed, message)
                .advise("the journal was edited, or written by a release that behaves differently"),
            JournalError::Newer { .. } => Error::invalid(message),
            _ => Error::invalid(message).advise("name a journal as `stepgraph run` wrote it"),
        }
    }
}
