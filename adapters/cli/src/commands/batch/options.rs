//! The options of `stepgraph batch`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use serde_json::Value;
use stepgraph_live::BatchOptions;
use stepgraph_schema::Sheet;

use crate::error::Error;
use crate::input;
use crate::options::{LiveOptions, TemporalOptions};

#[derive(Clone, clap::Args)]
pub(super) struct Options {
    /// The sheet: CSV, TSV, XLSX, JSON Lines or a JSON list, or - for stdin
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    rows: Option<PathBuf>,
    /// The worksheet of an XLSX file
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The column that identifies a row [default: all cells that reach flags]
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,
    /// Where the rows' states are kept [default: the sheet's path, ending in .stepgraph]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    ledger: Option<PathBuf>,
    /// How many rows run at the same time [default: 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Start at most this many new rows, as a trial
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Start no more rows after this many failures [default: after 10 in a row]
    #[arg(long, value_name = "N")]
    max_failures: Option<NonZeroUsize>,
    /// Run the failed rows again, from the step that failed
    #[arg(long)]
    retry_failed: bool,
    /// Run this row again from its start
    #[arg(long, value_name = "KEY")]
    redo: Vec<String>,
    /// Send this row's call in doubt again
    #[arg(long, value_name = "KEY")]
    resend: Vec<String>,
    /// Treat this row's call in doubt as having run, with this JSON as its reply
    #[arg(long, value_name = "KEY=JSON", value_parser = parse_adopt)]
    adopt: Vec<(String, Value)>,
    /// Apply the edits made to the envelope to rows that have already started
    #[arg(long)]
    pub(super) reload: bool,
    /// Check the rows and say how many would be submitted; send and write nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Do not ask before a sensitive command
    #[arg(long, short)]
    pub(super) yes: bool,
    #[command(flatten)]
    pub(super) live: LiveOptions,
    #[command(flatten)]
    pub(super) temporal: TemporalOptions,
}

/// A key may hold a `=` too, so the first one that JSON follows divides the two.
fn parse_adopt(text: &str) -> Result<(String, Value), String> {
    let split_at = |(at, _)| {
        let reply = serde_json::from_str(text.get(at + 1..)?).ok()?;
        Some((text.get(..at)?.to_owned(), reply))
    };
    (text.match_indices('=').find_map(split_at))
        .ok_or_else(|| r#"write KEY=JSON, as in --adopt 'a17={"jobId": "J7"}'"#.to_owned())
}

impl Options {
    pub(super) fn merge(self, later: Self) -> Self {
        Self {
            rows: later.rows.or(self.rows),
            sheet: later.sheet.or(self.sheet),
            key: later.key.or(self.key),
            ledger: later.ledger.or(self.ledger),
            jobs: later.jobs.or(self.jobs),
            limit: later.limit.or(self.limit),
            max_failures: later.max_failures.or(self.max_failures),
            retry_failed: self.retry_failed || later.retry_failed,
            redo: [self.redo, later.redo].concat(),
            resend: [self.resend, later.resend].concat(),
            adopt: [self.adopt, later.adopt].concat(),
            reload: self.reload || later.reload,
            dry_run: self.dry_run || later.dry_run,
            yes: self.yes || later.yes,
            live: self.live.merge(later.live),
            temporal: self.temporal.merge(later.temporal),
        }
    }

    pub(super) fn rows(&self) -> Result<&Path, Error> {
        let missing = || Error::invalid("a batch needs its rows").advise("add --rows FILE");
        self.rows.as_deref().ok_or_else(missing)
    }

    pub(super) fn ledger(&self) -> Result<PathBuf, Error> {
        let rows = self.rows()?;
        match &self.ledger {
            Some(ledger) => Ok(ledger.clone()),
            None if rows == "-" || rows.exists() && !rows.is_file() && !rows.is_dir() => {
                let message = "rows from stdin or a pipe have no path to keep their ledger beside";
                Err(Error::invalid(message).advise("add --ledger FILE"))
            }
            None => Ok(rows.with_extension("stepgraph")),
        }
    }

    pub(super) fn read_sheet(&self) -> Result<Sheet, Error> {
        let is_for_workers = self.temporal.batch_id(None)?.is_some();
        match is_for_workers {
            true => self.refuse_local_options()?,
            false => drop(self.ledger()?),
        }
        let path = self.rows()?;
        let bytes = input::read_up_to("sheet", path, Sheet::MAX_BYTES)?;
        let mut sheet = match path == "-" {
            true => Sheet::new("stdin", bytes),
            false => Sheet::new(&path.to_string_lossy(), bytes),
        };
        if let Some(name) = &self.sheet {
            sheet = sheet.worksheet(name);
        }
        if let Some(column) = &self.key {
            sheet = sheet.key(column);
        }
        Ok(if is_for_workers {
            sheet.for_workers()
        } else {
            sheet
        })
    }

    fn refuse_local_options(&self) -> Result<(), Error> {
        self.live.servers.refuse_for_workers()?;
        let (option, reason) = if self.ledger.is_some() {
            ("--ledger", "Temporal keeps the rows' states")
        } else if self.live.connections.are_given() {
            ("--connections", "that is an option of each worker")
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "a batch on Temporal does not take {option}, since {reason}"
        )))
    }

    pub(super) fn for_batch(&self, host: Value) -> Result<BatchOptions, Error> {
        let mut options = BatchOptions::default();
        options.policy.jobs = self.jobs.unwrap_or(options.policy.jobs);
        options.policy.max_failures = self.max_failures;
        (options.stop_policy, options.timing) = (self.live.policy(), self.live.timing.0);
        (options.limit, options.retry_failed) = (self.limit, self.retry_failed);
        (options.reload, options.host) = (self.reload, host);
        options.redo = self.redo.iter().cloned().collect();
        options.resend = self.resend.iter().cloned().collect();
        for (key, reply) in &self.adopt {
            if options.adopt.insert(key.clone(), reply.clone()).is_some() {
                return Err(Error::invalid(format!(
                    "--adopt names the row `{key}` twice"
                )));
            }
        }
        Ok(options)
    }
}
