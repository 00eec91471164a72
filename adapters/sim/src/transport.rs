//! A transport that follows a script.

use std::sync::Mutex;

use stepgraph_engine::{Clock, Fault, Progress, Reply, Request, Transport};
use stepgraph_schema::Command;

use crate::servers::ScriptedServers;
use crate::{Script, SimError, Traffic, VirtualClock, lock};

/// A [`Transport`] that answers from a [`Script`] and touches neither network nor disk.
///
/// [`Simulation`](crate::Simulation) sets one up. Use it directly to test a host's own use of the
/// driver.
#[derive(Debug)]
pub struct ScriptedTransport<'a> {
    clock: VirtualClock,
    servers: Mutex<ScriptedServers<'a>>,
}

impl<'a> ScriptedTransport<'a> {
    /// A transport at the start of `script`, whose delays pass on `clock`.
    pub fn new(clock: &VirtualClock, script: &'a Script) -> Self {
        Self {
            clock: clock.clone(),
            servers: Mutex::new(ScriptedServers::new(script, None)),
        }
    }

    /// Tells it the command that is run, which it needs for the step names of
    /// [`Script::request`] and for `${key}`.
    #[must_use]
    pub fn command(self, command: &'a Command) -> Self {
        lock(&self.servers).pipeline = Some(command.pipeline());
        self
    }

    /// What has been asked so far.
    ///
    /// # Errors
    ///
    /// The first request that the script had no response for.
    pub fn traffic(&self) -> Result<Traffic, SimError> {
        let servers = lock(&self.servers);
        match &servers.script_error {
            Some(script_error) => Err(script_error.clone()),
            None => Ok(servers.traffic.clone()),
        }
    }
}

impl Transport for ScriptedTransport<'_> {
    async fn send(&self, request: Request, progress: Progress) -> Result<Reply, Fault> {
        let playback =
            lock(&self.servers).respond_at(self.clock.now(), progress.attempt().step(), &request);
        playback.play(&self.clock, &progress).await
    }

    fn supports_http(&self) -> bool {
        true
    }
}
