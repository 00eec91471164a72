//! Finds the flags of a local batch's rows in its sheet.

use stepgraph_engine::{Failure, Machine};
use stepgraph_schema::mask::MIN_LENGTH;
use stepgraph_schema::{Inputs, Row, Rows, UsageError};

use super::machines::{RowMachines, StoredJournal, Unresumable};
use super::schedule::Work;
use crate::runner::internal::usage_failure;
use crate::runner::invalid;

type Bind<'a> = Box<dyn Fn(&Row<'_>) -> Result<Inputs, UsageError> + Send + Sync + 'a>;

pub(super) struct SheetRows<'a> {
    /// A cancellation has no sheet.
    pub(super) sheet: Option<(&'a Rows, Bind<'a>)>,
    pub(super) machines: RowMachines,
}

pub(super) struct NewRun {
    pub(super) machine: Machine,
    /// The hash of the row's flags.
    pub(super) digest: String,
    /// The files that its flags name, unless a secret is part of the name.
    pub(super) outputs: Vec<String>,
}

impl SheetRows<'_> {
    fn row_of(&self, work: &Work) -> Option<Row<'_>> {
        self.sheet.as_ref()?.0.get(work.index?)
    }

    pub(super) fn key_of<'w>(&'w self, work: &'w Work) -> &'w str {
        let stored = work.stored.as_ref().map(|row| row.key.as_str());
        (stored.or_else(|| Some(self.row_of(work)?.key()))).unwrap_or_default()
    }

    /// Says in `failure` which row it is about.
    pub(super) fn attribute(&self, work: &Work, mut failure: Failure) -> Failure {
        let line = self
            .row_of(work)
            .map(|row| format!(" in line {}", row.line()));
        let (key, line) = (self.key_of(work), line.unwrap_or_default());
        failure.message = format!("the row `{key}`{line}: {failure}");
        failure
    }

    fn inputs_of(&self, work: &Work) -> Option<Result<Inputs, Failure>> {
        let inputs = self.sheet.as_ref()?.1(&self.row_of(work)?);
        Some(inputs.map_err(|error| usage_failure(&error)))
    }

    pub(super) fn start(&self, work: &Work) -> Result<NewRun, Failure> {
        let (Some(row), Some(inputs)) = (self.row_of(work), self.inputs_of(work)) else {
            return Err(invalid("it has left the sheet"));
        };
        let inputs = inputs?;
        let secrets = inputs.secrets.iter();
        let secrets = secrets.filter_map(|name| Some(inputs.flags.get(name)?.as_str()?.to_owned()));
        let secrets: Vec<_> = secrets.collect();
        let machine = self.machines.start(inputs)?;
        let files = (machine.outputs().into_iter()).filter(|target| !target.names_directory());
        // A short secret is in many a name by chance.
        let reveals = |path: &String, secret: &String| {
            path == secret || secret.len() >= MIN_LENGTH && path.contains(secret)
        };
        let is_public = |path: &String| !secrets.iter().any(|secret| reveals(path, secret));
        Ok(NewRun {
            outputs: files.map(|file| file.output).filter(is_public).collect(),
            machine,
            digest: row.digest().to_string(),
        })
    }

    pub(super) fn resume(&self, work: &Work, journal: &[u8]) -> Result<Machine, Unresumable> {
        let flags = || Some(self.inputs_of(work)?.map(|inputs| inputs.flags));
        let resumed = (self.machines).resume(StoredJournal::read(journal)?, &work.action, flags);
        resumed.map_err(Unresumable::Refused)
    }
}
