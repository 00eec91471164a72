//! Everything outside the process during a faulted run: servers, the journal's disk, and luck.

use std::collections::BTreeSet;
use std::future::pending;
use std::io;
use std::sync::{Mutex, MutexGuard};

use stepgraph_engine::{AttemptId, Clock, Fault, JournalSink, Progress, Reply, Request, Transport};

use super::disk::Disk;
use super::ledger::Ledger;
use super::memory::Memory;
use super::rules::Rules;
use super::weather::{Mishap, Weather};
use crate::playback::Playback;
use crate::servers::ScriptedServers;
use crate::{Script, VirtualClock, lock};

#[derive(Debug)]
pub(super) struct World<'a> {
    pub(super) clock: VirtualClock,
    state: Mutex<State<'a>>,
}

#[derive(Debug)]
pub(super) struct State<'a> {
    pub(super) servers: ScriptedServers<'a>,
    pub(super) weather: Weather,
    pub(super) ledger: Ledger<'a>,
    pub(super) disk: Disk,
    memory: Memory,
    /// The process has crashed, so nothing that it still does has any effect.
    pub(super) dead: bool,
}

impl<'a> World<'a> {
    pub(super) fn new(script: &'a Script, rules: &'a Rules, weather: Weather) -> Self {
        let state = State {
            servers: ScriptedServers::new(script),
            weather,
            ledger: Ledger::new(rules),
            disk: Disk::default(),
            memory: Memory::default(),
            dead: false,
        };
        Self {
            clock: VirtualClock::new(),
            state: Mutex::new(state),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<'a>> {
        lock(&self.state)
    }

    /// The answer, and whether the script's reply is still in it, only later.
    fn arrive(&self, attempt: AttemptId, request: &Request) -> Option<(Playback, bool)> {
        let state = &mut *self.state();
        if state.dead {
            return None;
        }
        let mut playback = state.memory.respond(attempt, request, &mut state.servers);
        let mishap = state.weather.at_request(attempt.step(), request);
        match mishap {
            None => state.memory.heard(attempt),
            Some(mishap) => {
                playback = state.weather.spoil(mishap, playback);
                state.dead = mishap == Mishap::Crash;
            }
        }
        let (now, outcome) = (self.clock.now(), playback.outcome.as_ref());
        state.ledger.asked(now, attempt, request, outcome);
        Some((playback, mishap == Some(Mishap::Delay)))
    }
}

impl State<'_> {
    /// Does to the journal what a crash may, and says how many bytes went.
    pub(super) fn lose_unsynced(&mut self) -> usize {
        let length = self.disk.bytes.len();
        self.disk.truncate(self.weather.survivors(&self.disk));
        length - self.disk.bytes.len()
    }

    /// Starts a new process on the `intact` bytes of the journal, which hold the answers in `kept`.
    pub(super) fn restart(&mut self, intact: usize, kept: &BTreeSet<AttemptId>) {
        self.disk.truncate(intact);
        self.dead = false;
        self.memory.rewind(kept);
        self.ledger.resumed(kept);
    }
}

impl Transport for World<'_> {
    async fn send(&self, request: Request, progress: Progress) -> Result<Reply, Fault> {
        let attempt = progress.attempt();
        let Some((playback, delayed)) = self.arrive(attempt, &request) else {
            return pending().await;
        };
        let outcome = playback.play(&self.clock, &progress).await;
        let mut state = self.state();
        if delayed {
            state.memory.heard(attempt);
        }
        state.ledger.told(attempt, &request, &outcome);
        outcome
    }
}

impl JournalSink for &World<'_> {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        let mut state = self.state();
        if !state.dead {
            let length = state.disk.bytes.len() + lines.len();
            state.dead = state.weather.crashes_at_write(length, sync);
            let synced = sync && !state.dead;
            state.disk.append(lines, synced);
        }
        if state.dead {
            return Err(io::Error::other("the process has crashed"));
        }
        Ok(())
    }
}
