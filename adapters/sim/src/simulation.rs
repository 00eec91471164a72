//! One run of a command against a script.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use stepgraph_engine::{
    Clock, Driver, Limiters, Machine, Notice, Plan, Report, Signal, StopPolicy,
};
use stepgraph_schema::mask::{MASK, Matcher, encodings};
use stepgraph_schema::{Command, Inputs, Rate};

use crate::explore::Explorer;
use crate::{Exploration, Script, ScriptedTransport, SimError, Traffic, VirtualClock, timeline};

/// A command with its inputs, ready to be run against any [`Script`].
#[derive(Clone, Debug)]
pub struct Simulation {
    pub(crate) command: Command,
    pub(crate) plan: Plan,
    pub(crate) inputs: Inputs,
    pub(crate) seed: u64,
    pub(crate) interrupt_at: Option<Duration>,
    pub(crate) start: Option<SystemTime>,
    pub(crate) policy: StopPolicy,
    /// The declared limits, by server.
    pub(crate) rates: Vec<(String, Rate)>,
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
            rates: Vec::new(),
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
        secrets(&self.inputs)
    }

    /// The values of the secret flags, as text.
    pub(crate) fn secret_texts(&self) -> impl Iterator<Item = String> {
        secret_texts(&self.inputs)
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        masker([&self.inputs])(text)
    }

    pub(crate) fn clock(&self) -> VirtualClock {
        let clock = VirtualClock::new();
        self.start.inspect(|time| clock.set_system_time(*time));
        clock
    }

    pub(crate) fn limiters(&self) -> Limiters {
        let limiters = Limiters::new();
        for (server, rate) in &self.rates {
            limiters.declare(server, *rate);
        }
        limiters
    }

    /// The interrupt as a first signal, which lets jobs be cancelled, or else as a second.
    pub(crate) fn signals(&self) -> (Option<Duration>, Option<Duration>) {
        match self.policy.cancel_on_interrupt {
            true => (self.interrupt_at, None),
            false => (None, self.interrupt_at),
        }
    }

    pub(crate) fn machine(&self, plan: &Plan) -> Result<Machine, SimError> {
        Machine::new(plan, self.inputs.clone(), self.seed).map_err(SimError::Invalid)
    }

    pub(crate) fn run_traced(
        &self,
        script: &Script,
        mut trace: Trace<'_>,
    ) -> Result<Run, SimError> {
        let clock = self.clock();
        let transport = ScriptedTransport::new(&clock, script).command(&self.command);
        let (drain_at, stop_at) = self.signals();
        let driver = Driver::new(&clock, &transport)
            .limiters(&self.limiters())
            .observe(|at, notice| trace_notice(&mut trace, &self.command, at, notice))
            .drain_on(interrupt_at(&clock, drain_at))
            .stop_on(interrupt_at(&clock, stop_at));
        let mut policy = self.policy;
        policy.paced |= script.throttle.is_some() || !self.rates.is_empty();
        let machine = self.machine(&self.plan)?.stop_policy(policy);
        let report = clock.block_on(driver.run(machine))?;
        let traffic = transport.traffic()?;
        Ok(Run { report, traffic })
    }
}

fn secrets(inputs: &Inputs) -> impl Iterator<Item = (&String, &Value)> {
    let names = inputs.secrets.iter();
    names.filter_map(|name| Some((name, inputs.flags.get(name)?)))
}

fn secret_texts(inputs: &Inputs) -> impl Iterator<Item = String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let texts = secrets(inputs).map(move |(_, value)| text(value));
    texts.filter(|text| !text.is_empty())
}

/// A function that masks the secret flags of all these runs.
pub(crate) fn masker<'a>(runs: impl IntoIterator<Item = &'a Inputs>) -> impl Fn(&str) -> String {
    let secrets: BTreeSet<_> = runs.into_iter().flat_map(secret_texts).collect();
    let forms = secrets.iter().flat_map(|secret| encodings(secret));
    let matcher = Matcher::new(forms.map(|(_, form)| form));
    move |text| {
        let Some(matcher) = &matcher else {
            return MASK.into();
        };
        let mut text = text.to_owned();
        matcher.replace(&mut text, |_| Some(MASK));
        text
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

pub(crate) async fn interrupt_at(clock: &VirtualClock, time: Option<Duration>) -> Signal {
    match time {
        Some(time) => clock.sleep_until(time).await,
        None => pending().await,
    }
    Signal::Interrupt
}
