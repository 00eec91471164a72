//! `stepgraph runs`.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::process::ExitCode;
use std::time::SystemTime;

use serde_json::{Value, json};
use stepgraph_engine::Recording;
use stepgraph_live::{JournalStore, RunSnapshot, StoreEntry};

use crate::error::{Error, Outcome};
use crate::live_run::stored::RunState;
use crate::output::{self, OutputOptions, Printer, Shape, doubts, errors};
use crate::terminal::{console, text};

/// How many bytes of journals are replayed in all. The largest are left out first.
const REPLAY_BUDGET: u64 = 16 << 20;
/// How much of a journal that is not replayed is searched for its command.
const MAX_HEADER: u64 = 1 << 18;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    output: OutputOptions,
}

struct Row {
    entry: StoreEntry,
    command: Option<String>,
    state: &'static str,
    jobs: Option<usize>,
    started: Option<SystemTime>,
}

pub(crate) fn run(args: &Args) -> Outcome {
    list(args).map_err(|error| errors::echo_json_if(args.output.wants_json_errors(), error))
}

fn list(args: &Args) -> Outcome {
    let printer = Printer::new(&args.output, Shape::default())?;
    let store = JournalStore::for_user().ok_or_else(|| {
        Error::invalid("there is no home folder to look in").advise("set XDG_STATE_HOME")
    })?;
    let rows = read_rows(store.list());
    if printer.owns_stdout() {
        printer.print(&rows.iter().map(Row::to_json).collect())?;
    } else if rows.is_empty() {
        let folder = store.directory().display();
        console::message(format_args!("There are no runs in {folder}"));
    } else {
        let header = ["id", "command", "state", "jobs", "age"].map(str::to_owned);
        let lines = [header.to_vec()]
            .into_iter()
            .chain(rows.iter().map(Row::to_cells));
        console::print(output::align(&lines.collect::<Vec<_>>()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Newest first. An empty journal is that of a run that has not begun.
fn read_rows(entries: Vec<StoreEntry>) -> Vec<Row> {
    let with_metadata = |entry: StoreEntry| Some((fs::metadata(entry.path()).ok()?, entry));
    let mut entries: Vec<_> = entries.into_iter().filter_map(with_metadata).collect();
    entries.retain(|(metadata, _)| metadata.len() > 0);
    entries.sort_by_key(|(metadata, _)| metadata.len());
    let mut total = 0;
    let read = |(metadata, entry): (fs::Metadata, _)| {
        total += metadata.len();
        let mut row = match total <= REPLAY_BUDGET {
            true => Row::replay(entry)?,
            false => Row::skim(entry),
        };
        row.started = row.started.or(metadata.modified().ok());
        Some(row)
    };
    let mut rows: Vec<_> = entries.into_iter().filter_map(read).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.started));
    rows
}

impl Row {
    /// `None` if the run has just succeeded and removed its journal.
    fn replay(entry: StoreEntry) -> Option<Self> {
        let Ok(run) = RunSnapshot::read(entry.path()) else {
            return entry.path().exists().then(|| Self {
                state: "damaged",
                ..Self::skim(entry)
            });
        };
        let status = run.status();
        Some(Self {
            entry,
            command: Some(run.plan().command().words().join(" ")),
            state: RunState::of_snapshot(&run, &status).name(),
            jobs: Some(status.jobs.len()),
            started: status.started,
        })
    }

    /// What the header and the lock tell.
    fn skim(entry: StoreEntry) -> Self {
        let file = File::open(entry.path()).ok();
        let header =
            file.and_then(|file| Recording::read(BufReader::new(file.take(MAX_HEADER))).ok());
        Self {
            command: header.map(|header| header.command().words().join(" ")),
            state: if entry.is_running() {
                "running"
            } else {
                "stopped"
            },
            jobs: None,
            started: None,
            entry,
        }
    }

    fn to_json(&self) -> Value {
        json!({
            "runId": self.entry.id(),
            "command": self.command,
            "state": self.state,
            "jobs": self.jobs,
            "started": self.started.and_then(doubts::timestamp),
            "journal": self.entry.path().to_string_lossy(),
        })
    }

    fn to_cells(&self) -> Vec<String> {
        let age = self
            .started
            .map(|started| started.elapsed().unwrap_or_default());
        let cells = [
            Some(self.entry.id().to_owned()),
            self.command.clone(),
            Some(self.state.to_owned()),
            self.jobs.map(|jobs| jobs.to_string()),
            age.map(|age| format_age(age.as_secs())),
        ];
        let escape =
            |cell: Option<String>| text::escape_line(cell.as_deref().unwrap_or("?")).into();
        cells.map(escape).into()
    }
}

fn format_age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..172_800 => format!("{} h", seconds / 3_600),
        _ => format!("{} d", seconds / 86_400),
    }
}
