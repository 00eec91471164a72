//! Which faults strike, and when.

use std::time::Duration;

use fastrand::Rng;
use stepgraph_engine::{Cause, Reply, Request, StepId};

use super::disk::Disk;
use crate::playback::Playback;
use crate::script::default_fault;

/// A fault that is added to what the script says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mishap {
    LostReply,
    ServerError,
    TooManyRequests,
    NoConnection,
    Hang,
    Delay,
    CutDownload,
    /// The process dies once the request has arrived.
    Crash,
}

impl Mishap {
    pub(super) const ALL: [Self; 8] = [
        Self::LostReply,
        Self::ServerError,
        Self::TooManyRequests,
        Self::NoConnection,
        Self::Hang,
        Self::Delay,
        Self::CutDownload,
        Self::Crash,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::LostReply => "a lost reply",
            Self::ServerError => "a 5xx",
            Self::TooManyRequests => "a 429",
            Self::NoConnection => "a refused connection",
            Self::Hang => "a hang",
            Self::Delay => "a slow reply",
            Self::CutDownload => "a cut download",
            Self::Crash => "a crash",
        }
    }

    pub(super) fn can_strike(self, request: &Request) -> bool {
        match request {
            Request::Save(_) => self == Self::Crash,
            Request::Download(_) => true,
            _ => self != Self::CutDownload,
        }
    }
}

/// A step as it stands in the envelope, whichever item runs it.
pub(super) type Site = (usize, Option<usize>);

pub(super) fn site(step: StepId) -> Site {
    (step.index(), step.nested())
}

#[derive(Debug)]
pub(super) struct Weather {
    rng: Rng,
    /// The faults still to come. Once they are spent the run must find its end.
    left: u32,
    plan: Plan,
}

#[derive(Debug)]
enum Plan {
    /// One fault, at the first request of one step.
    Single(Site, Mishap),
    /// One crash that leaves this many bytes of journal, at the last moment when it could.
    Prefix(usize),
    Mix(Mix),
}

#[derive(Debug)]
struct Mix {
    kinds: Vec<Mishap>,
    /// One request in this many meets a fault.
    rarity: u64,
    /// Crashes also strike while the journal is written.
    torn_writes: bool,
    /// A signal may come within this time of a process's start.
    signal_within: Option<Duration>,
}

impl Weather {
    pub(super) fn calm() -> Self {
        let mut weather = Self::single((0, None), Mishap::Delay);
        weather.clear();
        weather
    }

    pub(super) fn single(site: Site, mishap: Mishap) -> Self {
        Self {
            rng: Rng::with_seed(0),
            left: 1,
            plan: Plan::Single(site, mishap),
        }
    }

    pub(super) fn prefix(bytes: usize) -> Self {
        Self {
            rng: Rng::with_seed(0),
            left: 1,
            plan: Plan::Prefix(bytes),
        }
    }

    /// The mix is itself drawn from the seed, since a kind of fault that is always there would
    /// end most runs before a rarer one could show. The other two arguments describe the calm run.
    pub(super) fn mixed(seed: u64, requests: u64, elapsed: Duration) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut kinds = Mishap::ALL.to_vec();
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(1..=kinds.len()));
        let rarity = match rng.u8(..3) {
            0 => rng.u64(1..=4),
            _ => (requests / rng.u64(1..=4)).max(2),
        };
        let mix = Mix {
            torn_writes: kinds.contains(&Mishap::Crash),
            signal_within: (rng.u8(..6) == 0).then_some(elapsed),
            kinds,
            rarity,
        };
        Self {
            left: rng.u32(1..=12),
            rng,
            plan: Plan::Mix(mix),
        }
    }

    pub(super) fn clear(&mut self) {
        self.left = 0;
    }

    fn spend(&mut self, strikes: bool) -> bool {
        let strikes = strikes && self.left > 0;
        self.left -= u32::from(strikes);
        strikes
    }

    pub(super) fn at_request(&mut self, step: StepId, request: &Request) -> Option<Mishap> {
        let mishap = match &self.plan {
            Plan::Single(at, mishap) => (*at == site(step)).then_some(*mishap)?,
            Plan::Mix(mix) if self.rng.u64(..mix.rarity) == 0 => *self.rng.choice(&mix.kinds)?,
            Plan::Mix(_) | Plan::Prefix(_) => return None,
        };
        self.spend(mishap.can_strike(request)).then_some(mishap)
    }

    /// Whether the process dies while it writes the journal, up to `length` bytes.
    pub(super) fn crashes_at_write(&mut self, length: usize, sync: bool) -> bool {
        let strikes = match &self.plan {
            Plan::Single(..) => false,
            Plan::Prefix(bytes) => sync && length > *bytes,
            Plan::Mix(mix) => mix.torn_writes && self.rng.u64(..mix.rarity.saturating_mul(4)) == 0,
        };
        self.spend(strikes)
    }

    /// How much of the journal a crash leaves: all, some or none of what was not synced.
    pub(super) fn survivors(&mut self, disk: &Disk) -> usize {
        let anywhere = self.rng.usize(disk.synced..=disk.bytes.len());
        match (&self.plan, self.rng.u8(..4)) {
            (Plan::Prefix(bytes), _) => *bytes,
            (Plan::Single(..), _) | (_, 0) => disk.bytes.len(),
            (_, 1) => disk.synced,
            (_, 2) => anywhere,
            _ => disk.line_start(anywhere).max(disk.synced),
        }
    }

    /// How long after its start the next process gets a signal.
    pub(super) fn signal_after(&mut self) -> Option<Duration> {
        let Plan::Mix(mix) = &self.plan else {
            return None;
        };
        // Half seconds, so that it often ties with a poll or a reply.
        let halves = mix.signal_within?.as_secs().saturating_add(1);
        let halves = self.rng.u64(..halves.saturating_mul(2));
        let strikes = self.rng.bool();
        self.spend(strikes).then(|| Duration::from_secs(halves) / 2)
    }

    /// What becomes of the scripted `playback`.
    pub(super) fn spoil(&mut self, mishap: Mishap, playback: Playback) -> Playback {
        let mild = matches!(self.plan, Plan::Single(..));
        let rng = &mut self.rng;
        let mut pick = |choices: &[u16]| {
            let choices = choices.iter().take(if mild { 1 } else { usize::MAX });
            rng.choice(choices).copied().unwrap_or_default()
        };
        let seconds = |count| Duration::from_secs(u64::from(count));
        let http = |status| default_fault(Cause::Http(status));
        match mishap {
            Mishap::LostReply => Playback {
                delay: playback.delay,
                ..Playback::fault(default_fault(Cause::Lost))
            },
            Mishap::ServerError => Playback::fault(http(pick(&[503, 500, 502, 504]))),
            Mishap::TooManyRequests => {
                let wait = Some(seconds(pick(&[1, 0, 7, 60]))).filter(|wait| !wait.is_zero());
                Playback::fault(http(429).retry_after(wait))
            }
            Mishap::NoConnection => Playback::fault(default_fault(Cause::NotSent)),
            Mishap::Hang | Mishap::Crash => Playback::hang(),
            Mishap::Delay => {
                let more = seconds(pick(&[1, 2, 5, 6, 30, 60, 61]));
                let delay = playback.delay.saturating_add(more);
                Playback { delay, ..playback }
            }
            Mishap::CutDownload => match playback.outcome {
                Some(Ok(Reply::File { size, .. })) => Playback::cut(self.rng.u64(..size.max(1))),
                _ => Playback::cut(0),
            },
        }
    }
}
