//! A batch in virtual time, under the same admission, driver and limiters as a live one.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepgraph_engine::{
    BatchPolicy, Clock, Driver, Failure, Fault, JournalSink, Limiters, Machine, Notice, Progress,
    Reply, Report, Request, RowOutcome, RowStart, RowState, StepId, StopPolicy, Transport,
    batch_exit_code, run_rows,
};
use stepgraph_schema::{Inputs, printable};

use crate::playback::Playback;
use crate::servers::{ScriptPosition, ScriptedServers};
use crate::simulation::{Trace, interrupt_at};
use crate::{Script, SimError, Simulation, Traffic, VirtualClock, lock, timeline};

/// A command with its rows, ready to be run against a script.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    /// The command and the settings that the rows share. Its inputs are not used.
    pub(crate) simulation: Simulation,
    pub(crate) rows: Arc<[BatchRow]>,
    pub(crate) policy: BatchPolicy,
}

#[derive(Debug)]
pub(crate) struct BatchRow {
    pub(crate) key: String,
    pub(crate) inputs: Inputs,
}

/// How a simulated batch went.
pub(crate) struct BatchRun {
    /// The rows that were started, by index. One whose run could not begin has no report.
    pub(crate) rows: BTreeMap<usize, (RowOutcome, Option<Report>)>,
    /// Why no more rows were started.
    pub(crate) halt: Option<Failure>,
    pub(crate) elapsed: Duration,
    pub(crate) traffic: Traffic,
}

/// The servers and the ledger of a batch. Rows go by their index.
pub(crate) trait BatchHost: Sync {
    /// The row's new or resumed run.
    fn machine(&self, row: usize) -> Result<Machine, Failure>;

    fn send(
        &self,
        row: usize,
        request: Request,
        progress: Progress,
    ) -> impl Future<Output = Result<Reply, Fault>> + Send;

    fn append(&self, row: usize, lines: &[u8], sync: bool) -> io::Result<()>;

    fn finish(&self, row: usize, outcome: &RowOutcome, report: Option<Report>);
}

/// What the rows of one run of the batch share.
pub(crate) struct BatchProcess<'a, 't> {
    pub(crate) clock: &'a VirtualClock,
    pub(crate) trace: &'a Mutex<Trace<'t>>,
    /// The times of a first and a second signal.
    pub(crate) drain_at: Option<Duration>,
    pub(crate) stop_at: Option<Duration>,
}

impl Batch {
    pub(crate) fn run(&self, script: &Script, trace: Trace<'_>) -> Result<BatchRun, SimError> {
        let clock = self.simulation.clock();
        let host = ScriptedHost {
            batch: self,
            clock: &clock,
            servers: Mutex::new(ScriptedServers::new(
                script,
                Some(self.simulation.command.pipeline()),
            )),
            positions: Mutex::default(),
            ended: Mutex::default(),
        };
        let (drain_at, stop_at) = self.simulation.signals();
        let process = BatchProcess {
            clock: &clock,
            trace: &Mutex::new(trace),
            drain_at,
            stop_at,
        };
        let rows = (0..self.rows.len()).map(|row| (row, RowStart::New));
        let halt = clock.block_on(self.execute(&host, &process, rows))?;
        let mut servers = lock(&host.servers);
        servers.script_error.take().map_or(Ok(()), Err)?;
        Ok(BatchRun {
            rows: std::mem::take(&mut lock(&host.ended)),
            halt,
            elapsed: clock.now(),
            traffic: std::mem::take(&mut servers.traffic),
        })
    }

    /// Runs `rows` as one process would, and tells why it started no more of them.
    pub(crate) async fn execute(
        &self,
        host: &impl BatchHost,
        process: &BatchProcess<'_, '_>,
        rows: impl IntoIterator<Item = (usize, RowStart)>,
    ) -> Option<Failure> {
        let limiters = &self.simulation.limiters();
        let run = |row| async move {
            let (outcome, report) = match self.execute_row(host, process, limiters, row).await {
                Ok(report) => (RowOutcome::of_report(&report), Some(report)),
                Err(failure) => (RowOutcome::unstarted(failure), None),
            };
            host.finish(row, &outcome, report);
            outcome
        };
        run_rows(self.policy, rows, run).await
    }

    async fn execute_row(
        &self,
        host: &impl BatchHost,
        process: &BatchProcess<'_, '_>,
        limiters: &Limiters,
        row: usize,
    ) -> Result<Report, Failure> {
        let (machine, clock) = (host.machine(row)?, process.clock);
        let (transport, mut journal) = (RowHost { host, row }, RowHost { host, row });
        let observer = |_, notice: &Notice| {
            if let Some(trace) = &mut *lock(process.trace)
                && let Some(line) =
                    timeline::notice_line(&self.simulation.command, clock.now(), notice)
            {
                trace(&format!("{:<8}{line}", printable(self.key(row))));
            }
        };
        let driver = Driver::new(clock, &transport)
            .limiters(limiters)
            .journal(&mut journal)
            .observe(observer)
            .drain_on(interrupt_at(clock, process.drain_at))
            .stop_on(interrupt_at(clock, process.stop_at));
        Ok(driver.run(machine).await)
    }

    pub(crate) fn key(&self, row: usize) -> &str {
        self.rows.get(row).map_or("", |row| &row.key)
    }

    pub(crate) fn inputs(&self, row: usize) -> Inputs {
        self.rows
            .get(row)
            .map(|row| row.inputs.clone())
            .unwrap_or_default()
    }

    /// The run that is the `number`th to be started, which gives it a seed of its own.
    pub(crate) fn new_machine(
        &self,
        row: usize,
        number: u64,
        mut policy: StopPolicy,
    ) -> Result<Machine, Failure> {
        policy.in_batch = true;
        let seed = self.simulation.seed.wrapping_add(number);
        Ok(Machine::new(&self.simulation.plan, self.inputs(row), seed)?.stop_policy(policy))
    }
}

/// The exit code of a batch whose rows are in `states`.
pub(crate) fn exit_code(halt: Option<&Failure>, states: impl IntoIterator<Item = RowState>) -> u8 {
    let mut counts = BTreeMap::new();
    for state in states {
        *counts.entry(state).or_default() += 1;
    }
    batch_exit_code(&counts, 0, halt)
}

/// The host as one row's driver sees it.
struct RowHost<'a, H> {
    host: &'a H,
    row: usize,
}

impl<H: BatchHost> Transport for RowHost<'_, H> {
    async fn send(&self, request: Request, progress: Progress) -> Result<Reply, Fault> {
        self.host.send(self.row, request, progress).await
    }

    fn supports_http(&self) -> bool {
        true
    }
}

impl<H: BatchHost> JournalSink for RowHost<'_, H> {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        self.host.append(self.row, lines, sync)
    }
}

/// Follows the script, and keeps no journals.
struct ScriptedHost<'a> {
    batch: &'a Batch,
    clock: &'a VirtualClock,
    servers: Mutex<ScriptedServers<'a>>,
    /// Those of the open rows.
    positions: Mutex<BTreeMap<usize, ScriptPosition>>,
    ended: Mutex<BTreeMap<usize, (RowOutcome, Option<Report>)>>,
}

impl ScriptedHost<'_> {
    fn respond(&self, row: usize, step: StepId, request: &Request) -> Playback {
        let mut positions = lock(&self.positions);
        lock(&self.servers).at_position(positions.entry(row).or_default(), |servers| {
            servers.respond_at(self.clock.now(), step, request)
        })
    }
}

impl BatchHost for ScriptedHost<'_> {
    fn machine(&self, row: usize) -> Result<Machine, Failure> {
        (self.batch).new_machine(row, row as u64, self.batch.simulation.policy)
    }

    async fn send(&self, row: usize, request: Request, progress: Progress) -> Result<Reply, Fault> {
        let playback = self.respond(row, progress.attempt().step(), &request);
        playback.play(self.clock, &progress).await
    }

    fn append(&self, _: usize, _: &[u8], _: bool) -> io::Result<()> {
        Ok(())
    }

    fn finish(&self, row: usize, outcome: &RowOutcome, report: Option<Report>) {
        lock(&self.positions).remove(&row);
        lock(&self.ended).insert(row, (outcome.clone(), report));
    }
}
