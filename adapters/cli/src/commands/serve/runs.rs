//! Starting, taking over, resuming and cancelling the served runs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value};
use smol::future::or;
use smol::{LocalExecutor, Timer};
use stepgraph_engine::FailureKind;
use stepgraph_live::{JournalFile, JournalFileError, Run, StoredRun};

use super::active_run::ActiveRun;
use super::catalog::Entry;
use super::context::{Context, ServedRun};
use super::ending::{Ending, EndingKind};
use super::identity::{self, FixedClock};
use super::records::{Record, Records};
use crate::error::Error;
use crate::input::SystemHost;
use crate::terminal::{console, trace};

/// Each holds a journal open, and must leave file descriptors for its requests.
const MAX_RUNS: usize = 128;
/// How long a cancellation waits for the run to stop. A drain takes 5 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a run stands.
pub(super) enum Standing {
    Active(Rc<ActiveRun>),
    /// Another process is executing it, or this one has no room for it yet.
    Blocked,
    Ended(Ending),
    /// It stopped before it had sent anything, and left nothing.
    Gone,
}

pub(super) struct Runs<'a> {
    pub(super) context: &'a Context,
    pub(super) executor: LocalExecutor<'a>,
    /// By id.
    active: Rc<RefCell<HashMap<String, Rc<ActiveRun>>>>,
    /// Numbers the runs that have no journal, and so no id.
    unnamed: Cell<u64>,
    is_stopping: Cell<bool>,
}

impl<'a> Runs<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self {
            context,
            executor: LocalExecutor::new(),
            active: Rc::default(),
            unnamed: Cell::new(0),
            is_stopping: Cell::new(false),
        }
    }

    /// Takes over an identical call's run, or else starts one. This process then holds it.
    ///
    /// A run that `may_detach` is refused unless it can be stored.
    pub(super) fn take_or_start(
        &self,
        entry: &'a Entry,
        arguments: &Map<String, Value>,
        may_detach: bool,
    ) -> Result<ServedRun<'a>, Error> {
        let (tool, folder) = (&entry.tool, self.context.folder.as_ref());
        let inputs = tool.bind(arguments.clone(), folder, &SystemHost::default())?;
        let comparable = tool.bind(arguments.clone(), folder, &FixedClock)?;
        let command = self.context.identify(entry);
        let call = identity::of_call(&command, entry, &comparable);
        if let Some(records) = &self.context.records {
            let claimed = records.claim(&call, |record| self.prepare_takeover(records, record));
            if let Some(record) = claimed.map_err(record_error)? {
                let (name, id) = (&entry.tool.name, &record.id);
                console::message(format_args!(
                    "{name}: an identical call takes over run {id}"
                ));
                return Ok(ServedRun { entry, record });
            }
        }
        if self.is_full() {
            let full =
                format!("{MAX_RUNS} calls are under way, which is the limit; nothing was sent");
            return Err(Error::invalid(full).advise("call again when one has ended"));
        }
        let run = self.context.start(entry, inputs, may_detach)?;
        let records = self.context.records.as_ref().filter(|_| run.id().is_some());
        let unnamed = || self.unnamed.replace(self.unnamed.get() + 1).to_string();
        let record = Record {
            id: run.id().map_or_else(unnamed, str::to_owned),
            command,
            call,
            created: SystemTime::now(),
            holder: records.and_then(Records::holder),
            is_detached: false,
            is_delivered: false,
            ending: None,
        };
        (records.map_or(Ok(()), |records| records.create(&record))).map_err(record_error)?;
        let served = ServedRun { entry, record };
        self.spawn(&served, run, false);
        Ok(served)
    }

    /// The run that a caller names. Only those that `serve` started have a record.
    pub(super) fn find(&self, id: &str) -> Option<ServedRun<'a>> {
        let record = self.context.records.as_ref()?.find(id)?;
        let mut entries = self.context.catalog.entries();
        let entry = entries.find(|entry| self.context.identify(entry) == record.command)?;
        Some(ServedRun { entry, record })
    }

    pub(super) fn active(&self, served: &ServedRun<'_>) -> Option<Rc<ActiveRun>> {
        self.active.borrow().get(&served.record.id).cloned()
    }

    /// Resumes the run, unless it is going or has ended.
    pub(super) fn advance(&self, served: &ServedRun<'a>) -> Result<Standing, Error> {
        if let Some(active) = self.active(served) {
            return Ok(Standing::Active(active));
        }
        let Some(records) = &self.context.records else {
            return Ok(Standing::Gone);
        };
        // An ending is stored before the journal is unlocked, so the order of these two matters.
        let path = records.journal(&served.record);
        let was_locked = is_locked(&path);
        match records.reload(&served.record).map(|record| record.ending) {
            None => return Ok(Standing::Gone),
            Some(Some(ending)) => return Ok(Standing::Ended(ending)),
            Some(None) if was_locked || self.is_full() || self.is_stopping() => {
                return Ok(Standing::Blocked);
            }
            Some(None) if !path.exists() => return Err(journal_is_gone()),
            Some(None) => {}
        }
        let stored = match StoredRun::open(&path) {
            Ok(stored) => stored,
            // Another process has been quicker.
            Err(_) if is_locked(&path) => {
                return Ok(Standing::Blocked);
            }
            Err(failure) => return Err(failure.into()),
        };
        // `stepgraph cancel` may have ended it meanwhile, and then its other jobs must not start.
        let failure = stored.report().and_then(|report| report.failure.as_ref());
        let cancel = failure.is_some_and(|failure| failure.kind == FailureKind::Cancelled);
        self.resume(served, stored, cancel).map(Standing::Active)
    }

    /// Stops the run wherever it is going, and cancels its jobs. Gives how it has ended, which
    /// is not as cancelled if it had succeeded already.
    pub(super) async fn cancel(&self, served: &ServedRun<'a>) -> Result<Ending, Error> {
        let records = self.context.records.as_ref().ok_or_else(journal_is_gone)?;
        let path = records.journal(&served.record);
        let timeout = async {
            Timer::after(STOP_TIMEOUT).await;
            Err(Error::invalid("the run is in use, and does not stop").advise("try again"))
        };
        let stop = async { Ok(StoredRun::stop(&path).await?) };
        let stored = self
            .context
            .signals
            .interruptible(or(stop, timeout))
            .await?;
        let ending = records
            .reload(&served.record)
            .and_then(|record| record.ending);
        let is_final = |ending: &Ending| {
            ending.kind == EndingKind::Succeeded || !ending.keeps_journal || !path.exists()
        };
        if let Some(ending) = ending.filter(is_final) {
            return Ok(ending);
        }
        let active = self.resume(served, stored?, true)?;
        Ok(active.ending.wait().await.clone())
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    /// Drains every run, and resumes none from now on.
    pub(super) fn stop(&self) {
        self.is_stopping.set(true);
        self.context.records.iter().for_each(Records::release_all);
        for active in self.active.borrow().values() {
            active.set_abandoned(true);
            active.drain();
        }
    }

    pub(super) async fn join(&self) {
        let runs: Vec<_> = self.active.borrow().values().cloned().collect();
        for active in runs {
            active.ending.wait().await;
        }
    }

    fn is_full(&self) -> bool {
        self.active.borrow().len() >= MAX_RUNS
    }

    /// Whether anything is left of the run. One in doubt is resumed, which submits nothing again
    /// and notices if the doubt has been settled.
    fn prepare_takeover(&self, records: &Records, record: &mut Record) -> bool {
        (record.ending).take_if(|ending| ending.kind == EndingKind::InDoubt);
        // Without its journal, a failure that could be resumed is out of date.
        let is_final =
            |ending: &Ending| ending.kind == EndingKind::Succeeded || !ending.keeps_journal;
        record.ending.as_ref().is_some_and(is_final)
            || self.active.borrow().contains_key(&record.id)
            || fs::metadata(records.journal(record)).is_ok_and(|journal| journal.len() > 0)
    }

    fn resume(
        &self,
        served: &ServedRun<'a>,
        stored: StoredRun,
        cancel: bool,
    ) -> Result<Rc<ActiveRun>, Error> {
        let run = self.context.resume(served, stored, cancel)?;
        Ok(self.spawn(served, run, cancel))
    }

    /// Executes the run apart from any request.
    fn spawn(&self, served: &ServedRun<'a>, run: Run<'a>, is_cancelling: bool) -> Rc<ActiveRun> {
        let (context, served, all) = (self.context, served.clone(), Rc::clone(&self.active));
        let (tool, runner) = (&served.entry.tool, context.runners.get(served.entry));
        let active = Rc::new(ActiveRun::new(&tool.plan));
        (all.borrow_mut()).insert(served.record.id.clone(), Rc::clone(&active));
        if self.is_stopping() {
            active.drain();
        }
        let handle = Rc::clone(&active);
        let execute = async move {
            let active = &*active;
            let ended = run
                .observe(|_, notice| {
                    if let Some(runner) = runner {
                        trace::notice(runner, &tool.plan, None, notice);
                    }
                    active.observe(notice, &tool.plan);
                })
                .drain_on(active.draining())
                .stop_on(context.signals.second())
                .execute()
                .await;
            let ending = Ending::log_new(tool, &ended, active.is_abandoned(), is_cancelling);
            context.update(&served, |record| {
                let kind = ending.kind;
                record.is_delivered |= !ended.report().sent || kind == EndingKind::Cancelled;
                let goes_on = kind == EndingKind::Interrupted && ended.report().sent;
                record.ending = (!goes_on).then(|| ending.clone());
            });
            // The journal stays until a caller has the ending.
            drop(ended);
            all.borrow_mut().remove(&served.record.id);
            let _ = active.ending.set(ending).await;
        };
        self.executor.spawn(execute).detach();
        handle
    }
}

fn is_locked(journal: &Path) -> bool {
    matches!(
        JournalFile::open(journal),
        Err(JournalFileError::Locked { .. })
    )
}

pub(super) fn record_error(cause: std::io::Error) -> Error {
    Error::invalid(format!("cannot keep a record of served runs: {cause}"))
        .advise("set XDG_STATE_HOME to a folder that can be written")
}

fn journal_is_gone() -> Error {
    Error::invalid("the run's journal is gone: it was finished by `stepgraph resume`, or deleted")
        .advise("ask the user for its result; another call of the tool starts a new job")
}
