//! Gives a scripted reply again if an added fault kept it from the client.
//!
//! Otherwise a lost first page would be followed by the second, and the scenario would no longer
//! describe the same server.

use std::collections::{BTreeMap, BTreeSet};

use stepgraph_engine::{AttemptId, Request, StepId};

use crate::playback::Playback;
use crate::servers::ScriptedServers;

#[derive(Debug, Default)]
pub(super) struct Memory(BTreeMap<StepId, Exchanges>);

#[derive(Debug, Default)]
struct Exchanges {
    heard: Vec<Exchange>,
    /// The next one to be given again is the last.
    owed: Vec<Exchange>,
}

#[derive(Debug)]
struct Exchange {
    attempt: AttemptId,
    request: Request,
    playback: Playback,
}

impl Memory {
    /// The script's answer, which stays owed until it is [`heard`](Self::heard).
    pub(super) fn respond(
        &mut self,
        attempt: AttemptId,
        request: &Request,
        servers: &mut ScriptedServers<'_>,
    ) -> Playback {
        let owed = &mut self.0.entry(attempt.step()).or_default().owed;
        let playback = match owed.pop() {
            Some(earlier) if same(&earlier.request, request) => earlier.playback,
            _ => {
                owed.clear();
                servers.respond(request)
            }
        };
        owed.push(Exchange {
            attempt,
            request: request.clone(),
            playback: playback.clone(),
        });
        playback
    }

    pub(super) fn heard(&mut self, attempt: AttemptId) {
        if let Some(step) = self.0.get_mut(&attempt.step()) {
            let exchange = step.owed.pop_if(|owed| owed.attempt == attempt);
            step.heard.extend(exchange);
        }
    }

    /// Owes again whatever the journal has not `kept`.
    pub(super) fn rewind(&mut self, kept: &BTreeSet<AttemptId>) {
        for step in self.0.values_mut() {
            while let Some(lost) = step.heard.pop_if(|last| !kept.contains(&last.attempt)) {
                step.owed.push(lost);
            }
        }
    }
}

fn same(earlier: &Request, request: &Request) -> bool {
    match (earlier, request) {
        (Request::Download(earlier), Request::Download(download)) => earlier.url == download.url,
        _ => earlier == request,
    }
}
