//! Reading a journal, and feeding its events to a fresh scheduler.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use stepgraph_schema::{Command, Inputs};

use super::difference::{Difference, first_difference};
use super::format::{EffectRecord, Header, Json, Record, Version, to_json};
use super::recorder::plan_of;
use super::{Recorder, Replayed};
use crate::rules::Rules;
use crate::scheduler::{Input, Scheduler};
use crate::{Notice, Plan, Report};

/// Room for a reply at its limit and the calls that it starts, but not for an endless line.
const MAX_LINE: u64 = 1 << 30;
const HEADER_START: &[u8] = b"{\"stepgraphJournal\":";

/// Why a journal cannot be replayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// Reading failed.
    #[error("the journal cannot be read: {0}")]
    Io(#[from] io::Error),
    /// The file has no header, so no run ever sent anything under it.
    #[error("this is not a stepgraph journal, or its run never started")]
    NotAJournal,
    /// A later release wrote it.
    #[error(
        "the journal has format version {version}, and this release reads up to {}; use a newer stepgraph",
        Rules::CURRENT.version
    )]
    #[non_exhaustive]
    Newer {
        /// The journal's format version.
        version: u64,
    },
    /// A line other than a torn last one makes no sense.
    #[error("line {line} of the journal is damaged: {reason}")]
    #[non_exhaustive]
    Damaged {
        /// Counted from 1.
        line: u64,
        /// What is wrong with it.
        reason: String,
    },
    /// The events do not cause the effects that were recorded.
    #[error(
        "the replay differs at line {line} of the journal, in {field}\n  recorded: {recorded}\n  replayed: {replayed}"
    )]
    #[non_exhaustive]
    Differs {
        /// Counted from 1.
        line: u64,
        /// The path of the first field that differs.
        field: String,
        /// What the journal has there.
        recorded: String,
        /// What the replay gave.
        replayed: String,
    },
}

/// A journal whose header has been read.
pub struct Recording<R> {
    lines: Lines<R>,
    scheduler: Scheduler,
    host: Value,
}

impl<R: BufRead> Recording<R> {
    /// Reads the header. The records are read one at a time by [`replay`](Self::replay).
    pub fn read(mut reader: R) -> Result<Self, JournalError> {
        let mut start = Vec::new();
        reader
            .by_ref()
            .take(HEADER_START.len() as u64)
            .read_to_end(&mut start)?;
        let mut lines = Lines {
            reader,
            text: start,
            number: 0,
            intact_len: 0,
        };
        if lines.text != HEADER_START || !lines.finish_line()? {
            return Err(JournalError::NotAJournal);
        }
        let rules = match lines.parse::<Version>()?.version {
            0 => return Err(JournalError::NotAJournal),
            version => Rules::of_version(version).ok_or(JournalError::Newer { version })?,
        };
        let (scheduler, host) =
            open(lines.parse()?, rules).map_err(|reason| lines.damaged(reason))?;
        Ok(Self {
            lines,
            scheduler,
            host,
        })
    }

    /// The command as it ran, without the literal text of its download headers.
    pub fn command(&self) -> &Command {
        self.scheduler.plan.command()
    }

    /// The plan of that command.
    pub fn plan(&self) -> &Plan {
        &self.scheduler.plan
    }

    /// The run's inputs, with placeholders for secret flags.
    pub fn inputs(&self) -> &Inputs {
        &self.scheduler.inputs
    }

    /// The seed that was given to [`Machine::new`](crate::Machine::new).
    pub fn seed(&self) -> u64 {
        self.scheduler.seed
    }

    /// What was given to [`Machine::journaled`](crate::Machine::journaled).
    pub fn host(&self) -> &Value {
        &self.host
    }

    /// The secret flags that were set, whose values a resume needs again.
    pub fn secret_flags(&self) -> Vec<&str> {
        super::resume::secret_flags(self.inputs()).collect()
    }

    /// Replays every record without sending anything, and checks that it has the same effects.
    pub fn replay(
        mut self,
        observer: impl FnMut(Duration, &Notice),
    ) -> Result<Replayed, JournalError> {
        let replayed = self.lines.replay(self.scheduler, observer)?;
        replayed.ok_or_else(|| self.lines.damaged("it needs values that were dropped"))
    }

    /// Replays as a [low-memory](crate::Machine::low_memory) run. Values are kept if
    /// `keep_values` is set, or if a recorded resume changed the envelope or restarted failed jobs.
    pub fn replay_low_memory(mut self, keep_values: bool) -> Result<Replayed, JournalError>
    where
        R: Seek,
    {
        self.scheduler.retention.set_low_memory(true);
        if !keep_values {
            let Scheduler {
                plan,
                inputs,
                seed,
                rules,
                ..
            } = &self.scheduler;
            let mut dropping = Scheduler::new(plan.clone(), inputs.clone(), *seed, rules);
            (dropping.policy, dropping.retention) =
                (self.scheduler.policy, self.scheduler.retention);
            let lines = &mut self.lines;
            let (start, header) = (
                lines.reader.stream_position()?,
                (lines.number, lines.intact_len),
            );
            if let Some(replayed) = lines.replay(dropping, |_, _| ())? {
                return Ok(replayed);
            }
            lines.reader.seek(SeekFrom::Start(start))?;
            (lines.number, lines.intact_len) = header;
        }
        self.scheduler.retention.drops_values = false;
        self.replay(|_, _| ())
    }
}

impl<R: BufRead> Lines<R> {
    /// `None` if it comes to a corrected envelope or a restart of jobs, which may read values that have been dropped.
    fn replay(
        &mut self,
        mut scheduler: Scheduler,
        mut observer: impl FnMut(Duration, &Notice),
    ) -> Result<Option<Replayed>, JournalError> {
        let mut recorder = Recorder::default();
        let mut report: Option<Box<Report>> = None;
        while self.advance()? {
            let record: Record<Json> = self.parse()?;
            let input = recorder
                .read_event(record.event, scheduler.retention.defers_result)
                .map_err(|reason| self.damaged(reason))?;
            if matches!(&input, Input::Resume(resume) if resume.plan.is_some() || resume.restart_failed_jobs)
                && scheduler.retention.has_dropped
            {
                return Ok(None);
            }
            if record.at < scheduler.now || !scheduler.expects(record.at, &input) {
                return Err(self.damaged("its event cannot follow from the lines before it"));
            }
            report = scheduler.handle(record.at, input);
            let effects = recorder.effects(&scheduler.outputs, report.as_deref());
            let difference = compare(record.effects.as_deref(), &effects)
                .map_err(|error| self.damaged(error))?;
            if let Some(Difference {
                field,
                recorded,
                replayed,
            }) = difference
            {
                return Err(JournalError::Differs {
                    line: self.number,
                    field,
                    recorded,
                    replayed,
                });
            }
            for output in scheduler.outputs.drain(..) {
                observer(record.at.into(), &output.into_notice());
            }
        }
        Ok(Some(Replayed {
            scheduler,
            recorder,
            report,
            intact_len: self.intact_len,
        }))
    }
}

impl<R> fmt::Debug for Recording<R> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Recording").finish_non_exhaustive()
    }
}

fn open(
    header: Header,
    rules: &'static Rules,
) -> Result<(Scheduler, Value), Box<dyn std::error::Error>> {
    let parse = |json: &RawValue| serde_json::from_str::<Value>(json.get());
    let parse_each = |values: BTreeMap<String, Json>| {
        let parsed = values
            .into_iter()
            .map(|(name, json)| Ok((name, parse(&json)?)));
        parsed.collect::<serde_json::Result<Map<_, _>>>()
    };
    let plan = plan_of(&parse(&header.envelope)?)?;
    let mut inputs = Inputs::default();
    inputs.flags = parse_each(header.flags)?;
    inputs.arguments = parse_each(header.arguments)?;
    inputs.secrets = header.secrets;
    inputs.timing = header.timing.into();
    inputs.file_prefix = header.file_prefix;
    let seed = u64::from_str_radix(&header.seed, 16)?;
    let mut scheduler = Scheduler::new(plan, inputs, seed, rules);
    scheduler.policy = header.policy;
    Ok((scheduler, parse(&header.host)?))
}

/// Equal text is the quick case. Another build may order keys or spell numbers differently.
fn compare(
    recorded: Option<&RawValue>,
    replayed: &[EffectRecord<'_>],
) -> serde_json::Result<Option<Difference>> {
    let recorded = recorded.map_or("[]", RawValue::get);
    let replayed = to_json(&replayed);
    if recorded == replayed.get() {
        return Ok(None);
    }
    let (recorded, replayed) = (
        serde_json::from_str(recorded)?,
        serde_json::from_str(replayed.get())?,
    );
    Ok(first_difference(
        "effects",
        Some(&recorded),
        Some(&replayed),
    ))
}

struct Lines<R> {
    reader: R,
    text: Vec<u8>,
    number: u64,
    intact_len: u64,
}

impl<R: BufRead> Lines<R> {
    /// Reads the next line. False at the end, or at a last line that lacks its line feed.
    fn advance(&mut self) -> Result<bool, JournalError> {
        self.text.clear();
        self.finish_line()
    }

    fn finish_line(&mut self) -> Result<bool, JournalError> {
        self.number += 1;
        let length = self
            .reader
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut self.text)?;
        if self.text.ends_with(b"\n") {
            self.intact_len += self.text.len() as u64;
            Ok(true)
        } else if length as u64 == MAX_LINE {
            Err(self.damaged("it passes the limit of 1 GiB"))
        } else {
            Ok(false)
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, JournalError> {
        serde_json::from_slice(&self.text).map_err(|error| self.damaged(error))
    }

    fn damaged(&self, reason: impl fmt::Display) -> JournalError {
        // A later release may have resumed the run, and written what this one cannot read.
        let record: Value = serde_json::from_slice(&self.text).unwrap_or_default();
        if let Some(version) = record["event"]["resume"]["version"].as_u64()
            && version > Rules::CURRENT.version
        {
            return JournalError::Newer { version };
        }
        JournalError::Damaged {
            line: self.number,
            reason: reason.to_string(),
        }
    }
}
