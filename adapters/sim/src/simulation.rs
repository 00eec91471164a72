//! One run of a command against a script.

use std::future::pending;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use stepgraph_engine::{Clock, Driver, Machine, Notice, Plan, Report, Signal, StopPolicy};
use stepgraph_schema::mask::{MASK, Matcher, encodings};
use stepgraph_schema::{Command, Inputs};

use crate::explore::Explorer;
use crate::{Exploration, Script, ScriptedTransport, SimError, Traffic, VirtualClock, timeline};

/// A command with its inputs, ready to be run against any [`Script`].
#[derive(Clone, Debug)]
pub struct Simulation {
    pub(crate) command: Command,
    pub(crate) plan: Plan,
    pub(crate) inputs: Inputs,
    seed: u64,
    pub(crate) interrupt_at: Option<Duration>,
    pub(crate) start: Option<SystemTime>,
    policy: StopPolicy,
}

/// How a simulated run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// What the engine says.
    pub report: Report,
    /// What the servers saw.
    pub traffic: Traffic,
}

impl Simulation {
    /// Compiles `command`.
    pub fn new(command: &Command, inputs: Inputs) -> Self {
        Self {
            command: command.clone(),
            plan: Plan::compile(command),
            inputs,
            seed: 0,
            interrupt_at: None,
            start: None,
            policy: StopPolicy::default(),
        }
    }

    /// Sets the seed of the polls' jitter, which is otherwise 0.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Stops the run at this time, without waiting for replies, as a second Ctrl-C would.
    #[must_use]
    pub fn interrupt_at(mut self, time: Duration) -> Self {
        self.interrupt_at = Some(time);
        self
    }

    /// Detaches the run, or cancels its jobs, as `--detach` and `--cancel-on` do.
    /// [`explore`](Self::explore) leaves this out.
    ///
    /// If jobs are cancelled on an interrupt, [`interrupt_at`](Self::interrupt_at) acts as a first
    /// Ctrl-C.
    #[must_use]
    pub fn stop_policy(mut self, policy: StopPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// Plays the run in virtual time, under the same driver as a live one.
    pub fn run(&self, script: &Script) -> Result<Run, SimError> {
        self.run_traced(script, None)
    }

    /// Like [`run`](Self::run), and hands over a line for everything that happens. The wording of
    /// the lines may change.
    pub fn trace(
        &self,
        script: &Script,
        mut line: impl FnMut(&str) + Send,
    ) -> Result<Run, SimError> {
        self.run_traced(script, Some(&mut line))
    }

    /// Repeats the run once for each of `seeds`, under faults and crashes that the seed decides,
    /// and checks the engine's invariants against what the servers see. It also tries single
    /// faults at each step.
    pub fn explore(
        &self,
        script: &Script,
        seeds: impl IntoIterator<Item = u64>,
    ) -> Result<Exploration, SimError> {
        Ok(Explorer::new(self, script)?.explore(seeds))
    }

    /// The secret flags that are set, with their values.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (&String, &Value)> {
        let names = self.inputs.secrets.iter();
        names.filter_map(|name| Some((name, self.inputs.flags.get(name)?)))
    }

    /// The values of the secret flags, as text.
    pub(crate) fn secret_texts(&self) -> impl Iterator<Item = String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let texts = self.secrets().map(move |(_, value)| text(value));
        texts.filter(|text| !text.is_empty())
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let forms = self.secret_texts().flat_map(|secret| encodings(&secret));
        let Some(matcher) = Matcher::new(forms.map(|(_, form)| form)) else {
            return MASK.into();
        };
        let mut text = text.to_owned();
        matcher.replace(&mut text, |_| Some(MASK));
        text
    }

    pub(crate) fn machine(&self, plan: &Plan) -> Result<Machine, SimError> {
        Machine::new(plan, self.inputs.clone(), self.seed).map_err(SimError::Invalid)
    }

    pub(crate) fn run_traced(
        &self,
        script: &Script,
        mut trace: Trace<'_>,
    ) -> Result<Run, SimError> {
        let clock = VirtualClock::new();
        let transport = ScriptedTransport::new(&clock, script).command(&self.command);
        self.start
            .into_iter()
            .for_each(|time| clock.set_system_time(time));
        let driver = Driver::new(&clock, &transport)
            .observe(|at, notice| trace_notice(&mut trace, &self.command, at, notice));
        let signal = interrupt_at(&clock, self.interrupt_at);
        let driver = match self.policy.cancel_on_interrupt {
            true => driver.drain_on(signal),
            false => driver.stop_on(signal),
        };
        let machine = self.machine(&self.plan)?.stop_policy(self.policy);
        let report = clock.block_on(driver.run(machine))?;
        let traffic = transport.traffic()?;
        Ok(Run { report, traffic })
    }
}

/// Where the lines of a timeline go, if anywhere.
pub(crate) type Trace<'a> = Option<&'a mut (dyn FnMut(&str) + Send)>;

pub(crate) fn trace_notice(
    trace: &mut Trace<'_>,
    command: &Command,
    at: Duration,
    notice: &Notice,
) {
    if let Some(trace) = trace
        && let Some(line) = timeline::notice_line(command, at, notice)
    {
        trace(&line);
    }
}

async fn interrupt_at(clock: &VirtualClock, time: Option<Duration>) -> Signal {
    match time {
        Some(time) => clock.sleep_until(time).await,
        None => pending().await,
    }
    Signal::Interrupt
}
