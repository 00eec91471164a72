//! What all served runs share, and how one is prepared from it.

use stepgraph_engine::Resume;
use stepgraph_live::{Journal, JournalFile, Run, RunOptions, Runner, StoredRun};
use stepgraph_schema::Inputs;

use super::catalog::{Catalog, Entry};
use super::ending::{Ending, EndingKind};
use super::identity;
use super::output_dir::OutputDir;
use super::records::{Record, Records};
use super::runners::Runners;
use crate::error::Error;
use crate::input::SystemHost;
use crate::live_run::{self, duplicates};
use crate::terminal::signals::Signals;
use crate::terminal::{console, trace};

/// What the runs share, and what outlives them.
pub(super) struct Context {
    pub(super) catalog: Catalog,
    pub(super) runners: Runners,
    pub(super) folder: Option<OutputDir>,
    /// Without a state folder, a run lasts only as long as its call.
    pub(super) records: Option<Records>,
    pub(super) signals: Signals,
}

/// A run of one of the offered commands.
#[derive(Clone)]
pub(super) struct ServedRun<'a> {
    pub(super) entry: &'a Entry,
    pub(super) record: Record,
}

impl Context {
    pub(super) fn identify(&self, entry: &Entry) -> String {
        identity::of_command(entry, self.folder.as_ref().map(OutputDir::root))
    }

    pub(super) fn start(
        &self,
        entry: &Entry,
        inputs: Inputs,
        may_detach: bool,
    ) -> Result<Run<'_>, Error> {
        let plan = &entry.tool.plan;
        let duplicates = duplicates::find(plan.command(), &inputs, &entry.origin);
        trace::add_secret_flags(&inputs);
        let mut options = RunOptions::default();
        options.journal = match may_detach {
            true => Journal::Store,
            false => Journal::StoreIfPossible,
        };
        options.host = entry.origin.to_json();
        let run = self.runner(entry)?.start(plan, inputs, &options)?;
        live_run::warn_if_journal_is_missing(&run);
        for duplicate in duplicates.iter().filter(|other| !other.is_running) {
            console::message(format_args!("{}: {duplicate}", entry.tool.name));
        }
        Ok(run)
    }

    pub(super) fn resume(
        &self,
        served: &ServedRun<'_>,
        stored: StoredRun,
        cancel: bool,
    ) -> Result<Run<'_>, Error> {
        let (current, recorded) = (&served.entry.tool.command, stored.plan().command());
        let mut resume = Resume::default();
        resume.cancel = cancel;
        let (host, no_options) = (SystemHost::default(), clap::Command::new("serve"));
        let secrets = current.bind_secrets(stored.secret_flags(), [""; 0], &host, &no_options);
        resume.secrets = secrets.map_err(Error::rendered)?.0;
        trace::add_secrets(resume.secrets.values());
        if recorded.has_step_headers() {
            resume.command = Some(recorded.with_headers_of(current).map_err(Error::rendered)?);
        }
        Ok(self.runner(served.entry)?.resume(stored, resume)?)
    }

    /// Notes that a caller has `ending`, so that an identical call is a new job.
    pub(super) fn mark_delivered(&self, served: &ServedRun<'_>, ending: &Ending) {
        self.update(served, |record| {
            self.release(record);
            record.is_delivered |= ending.kind != EndingKind::InDoubt;
        });
        if let Some(records) = self.records.as_ref().filter(|_| !ending.keeps_journal)
            && let Ok(journal) = JournalFile::open(records.journal(&served.record))
        {
            // One that stays is pruned in time.
            let _ = journal.remove();
        }
    }

    fn runner(&self, entry: &Entry) -> Result<&Runner, Error> {
        let runner = self.runners.get(entry);
        runner.ok_or_else(|| Error::invalid("the command has no servers"))
    }

    pub(super) fn release(&self, record: &mut Record) {
        self.records
            .iter()
            .for_each(|records| records.release(record));
    }

    /// A record that cannot be written is no reason to withhold a result.
    pub(super) fn update(&self, served: &ServedRun<'_>, change: impl FnOnce(&mut Record)) {
        let updated = (self.records.as_ref()).map(|records| records.update(&served.record, change));
        if let Some(Err(cause)) = updated {
            let id = &served.record.id;
            console::warn(format_args!(
                "cannot update the record of run {id}: {cause}"
            ));
        }
    }
}
