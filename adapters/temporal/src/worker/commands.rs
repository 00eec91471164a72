//! The commands that a worker offers, and the machines that it makes of them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value};
use stepgraph_engine::{Failure, FileName, Machine, Plan, Resume, Target};
use stepgraph_live::internal::{self, RowMachines, StoredJournal};
use stepgraph_live::{LiveTransport, RunOptions, Runner};
use stepgraph_schema::{Command, Host, Inputs, UsageError, bind_row};
use tokio::task::JoinSet;

use super::rates::RateShare;
use crate::messages::{Attempt, CommandId, Settings};
use crate::{Cluster, invalid};

type Flags = Map<String, Value>;
type Bind = Box<dyn Fn(&Command, &str, &Flags) -> Result<Inputs, UsageError> + Send + Sync>;

/// The servers that some commands have in common.
pub(super) struct Servers {
    pub(super) runner: Runner,
    /// By the server's name.
    pub(super) rates: BTreeMap<String, RateShare>,
}

pub(super) struct Offered {
    id: CommandId,
    pub(super) plan: Plan,
    pub(super) servers: Arc<Servers>,
}

pub(super) struct Commands {
    bind: Bind,
    offered: Vec<Offered>,
    servers: Vec<Arc<Servers>>,
}

impl Commands {
    pub(super) fn new(host: impl Host + Send + Sync + 'static) -> Self {
        Self {
            bind: Box::new(move |command, key, flags| bind_row(command, key, flags, &host)),
            offered: Vec::new(),
            servers: Vec::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
        transport: LiveTransport,
        output_dir: OutputDir,
    ) -> Result<(), Failure> {
        let plans: Vec<_> = (commands.into_iter().map(|one| Plan::compile(&one))).collect();
        let names = plans.iter().flat_map(Plan::servers);
        let transport = transport.base_dir(output_dir.root.clone().unwrap_or_default());
        let rule = move |target: &Target| output_dir.check(target);
        let servers = Arc::new(Servers {
            runner: Runner::new(transport).restrict_outputs(rule),
            rates: (names.map(|name| (name.into(), RateShare::default()))).collect(),
        });
        self.servers.push(Arc::clone(&servers));
        for plan in plans {
            let (id, servers) = (CommandId::of(plan.command()), Arc::clone(&servers));
            if self.offered.iter().any(|offered| offered.id == id) {
                let message = format!("two envelopes have the same command `{}`", id.words);
                return Err(
                    invalid(message).advise("Give one of them another `cliName` or `group`.")
                );
            }
            self.offered.push(Offered { id, plan, servers });
        }
        Ok(())
    }

    pub(super) fn runners(&self) -> impl Iterator<Item = &Runner> {
        self.servers.iter().map(|servers| &servers.runner)
    }

    /// Keeps the worker's share of each server's rate up to date, until the result is dropped.
    pub(super) fn share_rates(&self, cluster: &Cluster) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for servers in &self.servers {
            for name in servers.rates.keys() {
                let (servers, name, cluster) = (Arc::clone(servers), name.clone(), cluster.clone());
                tasks.spawn(async move {
                    if let Some(share) = servers.rates.get(&name) {
                        share.renew_forever(&cluster, &servers.runner, &name).await;
                    }
                });
            }
        }
        tasks
    }

    /// `Err` continues a sentence about the worker.
    pub(super) fn find(&self, id: &CommandId) -> Result<&Offered, String> {
        let words = &id.words;
        let mut named = self.offered.iter().filter(|one| one.id.words == *words);
        match (named.clone().next(), named.find(|one| one.id == *id)) {
            (_, Some(offered)) => Ok(offered),
            (Some(_), None) => Err(format!(
                "has the command `{words}` with other steps or flags than the envelope that was \
                 submitted; give the workers and the submitter the same envelope"
            )),
            (None, None) => Err(format!(
                "has no command `{words}`; start each worker on the queue with its envelope, and \
                 look at the warnings that the worker prints as it starts"
            )),
        }
    }

    /// A row that has begun goes on with the steps in its journal, if the worker has just those.
    pub(super) fn find_for(
        &self,
        journal: &StoredJournal,
        settings: &Settings,
    ) -> Result<&Offered, String> {
        let mut named = (self.offered.iter()).filter(|one| one.id.words == settings.command.words);
        if settings.reload {
            // A cancellation has no envelope to name a version by.
            let only = named.next().filter(|_| named.next().is_none());
            return self.find(&settings.command).or_else(|why| only.ok_or(why));
        }
        self.find(&CommandId::of(journal.command()))
            .map_err(|why| match named.next() {
                Some(_) => format!(
                    "has the command `{}` with other steps or flags than a row was started with; \
                 give the workers the earlier envelope too, or add --reload",
                    settings.command.words
                ),
                None => why,
            })
    }

    /// Makes the checks that come before a job is paid for.
    pub(super) fn check(
        &self,
        offered: &Offered,
        key: &str,
        flags: &Flags,
    ) -> Result<Inputs, Failure> {
        let inputs = self.inputs(offered, key, flags)?;
        (offered.servers.runner).check(&offered.plan, &inputs, &RunOptions::default())?;
        Ok(inputs)
    }

    pub(super) fn start(&self, offered: &Offered, attempt: &Attempt) -> Result<Machine, Failure> {
        let inputs = self.check(offered, &attempt.row.key, &attempt.flags)?;
        let machine = machines(offered, &attempt.settings).start(inputs)?;
        Ok(machine.journaled(Value::Null))
    }

    pub(super) fn resume(
        &self,
        offered: &Offered,
        attempt: &Attempt,
        journal: StoredJournal,
    ) -> Result<Machine, Failure> {
        let machines = machines(offered, &attempt.settings);
        let inputs = || self.inputs(offered, &attempt.row.key, &attempt.flags);
        let secrets = || Some(inputs().map(|inputs| inputs.flags));
        let machine = machines.resume(journal, &attempt.action, secrets)?;
        // Whoever can signal a workflow can write a journal, and must not choose a file to upload.
        let uploads = machine.uploads();
        if !uploads.is_empty() {
            let own = machines.start(inputs()?)?.uploads();
            if !uploads.iter().all(|file| own.contains(file)) {
                return Err(invalid("it uploads another file than this worker would"));
            }
        }
        Ok(machine)
    }

    fn inputs(&self, offered: &Offered, key: &str, flags: &Flags) -> Result<Inputs, Failure> {
        let inputs = (self.bind)(offered.plan.command(), key, flags);
        inputs.map_err(|error| internal::usage_failure(&error))
    }
}

fn machines(offered: &Offered, settings: &Settings) -> RowMachines {
    let mut resume = Resume::default();
    resume.command = Some(offered.plan.command().clone());
    resume.timing.poll_timeout = settings.poll_timeout;
    resume.timing.poll_interval = settings.poll_interval;
    resume.timing.call_timeout = settings.call_timeout;
    resume.policy.cancel_on_timeout = settings.cancel_on_timeout;
    resume.policy.cancel_on_failure = settings.cancel_on_failure;
    RowMachines::new(offered.plan.clone(), resume, settings.reload)
}

/// Where rows may write.
#[derive(Clone)]
pub(super) struct OutputDir {
    pub(super) root: Option<PathBuf>,
    pub(super) protected: Vec<PathBuf>,
}

impl OutputDir {
    fn check(&self, target: &Target) -> Result<(), String> {
        let root = self.root.as_deref();
        let root = root.ok_or("the worker has no --output-dir, so it saves no files")?;
        internal::check_target(Some(root), target)?;
        let mut file = root.join(&target.output);
        if matches!(target.name, FileName::Chosen(_)) && file.is_dir() {
            file.push(target.file_name(None, None));
        }
        match file
            .canonicalize()
            .is_ok_and(|file| self.protected.contains(&file))
        {
            true => Err(format!(
                "{} would replace a file that the worker needs",
                target.output
            )),
            false => Ok(()),
        }
    }
}
