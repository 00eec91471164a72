//! The kinds of fault, and the seeded schedule that decides when they strike.

use fastrand::Rng;
use stepgraph_engine::{Request, StepId};

use super::calls::is_call;
use super::envelope_edit::Edit;
use super::journal_disk::JournalDisk;

/// A fault that strikes at a request, in addition to what the script says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InjectedFault {
    LostReply,
    ServerError,
    TooManyRequests,
    NoConnection,
    Hang,
    Delay,
    CutDownload,
    /// The process dies once the request has arrived.
    Crash,
    /// A 4xx with which the server rejects the request.
    Rejection,
    ProxyError,
    /// An HTTP call gets a 303, and the request that follows it fails.
    FailedRedirect,
    RpcError,
    /// A result with `isError`.
    ToolError,
    GarbledReply,
    /// The link gives a 4xx from now on, and the server has a fresh one.
    ExpiredLink,
    /// A poll says that the job is done, without the link that the next poll has.
    MissingLink,
    /// The download is cut, and the file then changes.
    ChangedFile,
    FullDisk,
    Signal,
    TwoSignals,
}

impl InjectedFault {
    pub(super) const ALL: [Self; 20] = [
        Self::LostReply,
        Self::ServerError,
        Self::TooManyRequests,
        Self::NoConnection,
        Self::Hang,
        Self::Delay,
        Self::CutDownload,
        Self::Crash,
        Self::Rejection,
        Self::ProxyError,
        Self::FailedRedirect,
        Self::RpcError,
        Self::ToolError,
        Self::GarbledReply,
        Self::ExpiredLink,
        Self::MissingLink,
        Self::ChangedFile,
        Self::FullDisk,
        Self::Signal,
        Self::TwoSignals,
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
            Self::Rejection => "a 4xx",
            Self::ProxyError => "a proxy's error",
            Self::FailedRedirect => "an error after a redirect",
            Self::RpcError => "a JSON-RPC error",
            Self::ToolError => "a tool's error",
            Self::GarbledReply => "a garbled reply",
            Self::ExpiredLink => "an expired link",
            Self::MissingLink => "a missing link",
            Self::ChangedFile => "a file that changes",
            Self::FullDisk => "a full disk",
            Self::Signal => "a signal",
            Self::TwoSignals => "two signals",
        }
    }

    /// Whether a well-written step survives it, so that advice on the envelope makes sense.
    pub(super) fn is_transient(self) -> bool {
        self <= Self::Crash
    }

    fn can_strike(self, request: &Request) -> bool {
        let is_download = matches!(request, Request::Download(_));
        let is_http = matches!(request, Request::Http(_));
        let is_save = matches!(request, Request::Save(_));
        match self {
            Self::Crash | Self::Signal | Self::TwoSignals => true,
            Self::FullDisk => is_download || is_save,
            Self::CutDownload | Self::ExpiredLink | Self::ChangedFile => is_download,
            Self::ToolError => matches!(request, Request::Call(_)),
            Self::MissingLink => is_call(request),
            Self::FailedRedirect => is_http,
            Self::RpcError => !is_download && !is_save && !is_http,
            Self::GarbledReply => !is_download && !is_save,
            _ => !is_save,
        }
    }
}

/// A step as it stands in the envelope, whichever item runs it.
pub(super) type Site = (usize, Option<usize>);

pub(super) fn site(step: StepId) -> Site {
    (step.index(), step.nested())
}

#[derive(Debug)]
pub(super) struct FaultSchedule {
    rng: Rng,
    /// How many faults may still strike. The limit is what makes every run end.
    remaining: u32,
    mode: Mode,
}

#[derive(Debug)]
enum Mode {
    /// One fault, at the first request of one step that it can strike.
    Single(Site, InjectedFault),
    /// One crash that leaves this many bytes of journal, at the last moment when it could.
    CrashAtByte(usize),
    Random {
        kinds: Vec<InjectedFault>,
        /// One request in this many meets a fault.
        one_in: u64,
    },
}

impl FaultSchedule {
    pub(super) fn none() -> Self {
        let mut schedule = Self::crash_at_byte(0);
        schedule.stop();
        schedule
    }

    pub(super) fn single(site: Site, fault: InjectedFault) -> Self {
        Self::once(Mode::Single(site, fault))
    }

    pub(super) fn crash_at_byte(bytes: usize) -> Self {
        Self::once(Mode::CrashAtByte(bytes))
    }

    fn once(mode: Mode) -> Self {
        Self {
            rng: Rng::with_seed(0),
            remaining: 1,
            mode,
        }
    }

    /// The seed also picks the kinds of fault, since a kind that is always on would end most runs
    /// before a rarer one could show. `requests` is their number in a run without faults.
    pub(super) fn random(seed: u64, requests: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut kinds = InjectedFault::ALL.to_vec();
        rng.shuffle(&mut kinds);
        let most = if rng.bool() { 4 } else { kinds.len() };
        kinds.truncate(rng.usize(1..=most));
        let one_in = match rng.bool() {
            true => rng.u64(1..=4),
            false => (requests / rng.u64(1..=4)).max(2),
        };
        Self {
            remaining: rng.u32(1..=12),
            rng,
            mode: Mode::Random { kinds, one_in },
        }
    }

    pub(super) fn stop(&mut self) {
        self.remaining = 0;
    }

    /// Counts a fault that has struck.
    pub(super) fn spend(&mut self) {
        self.remaining = self.remaining.saturating_sub(1);
    }

    /// One of `choices`. A single fault always takes the first.
    pub(super) fn pick<T: Copy + Default>(&mut self, choices: &[T]) -> T {
        let choice = match self.mode {
            Mode::Random { .. } => self.rng.choice(choices),
            _ => choices.first(),
        };
        choice.copied().unwrap_or_default()
    }

    pub(super) fn below(&mut self, limit: u64) -> u64 {
        self.rng.u64(..limit.max(1))
    }

    /// A generator for the details of one request, whose use does not shift later faults.
    pub(super) fn side_rng(&self) -> Rng {
        self.rng.clone().fork()
    }

    /// An edit of one of `steps`, in a quarter of the random schedules.
    pub(super) fn pick_edit(&mut self, steps: &[StepId]) -> Option<(Edit, StepId)> {
        if !matches!(self.mode, Mode::Random { .. }) || self.rng.u8(..4) > 0 {
            return None;
        }
        Some((self.rng.choice(Edit::ALL)?, *self.rng.choice(steps)?))
    }

    /// How many processes in a row run with `--detach`: some in a fifth of the random schedules.
    pub(super) fn pick_detaches(&mut self) -> u32 {
        match self.pick(&[false, false, false, false, true]) {
            true => self.pick(&[1, 2, 6]),
            false => 0,
        }
    }

    pub(super) fn at_request(&mut self, step: StepId, request: &Request) -> Option<InjectedFault> {
        let fault = match &self.mode {
            _ if self.remaining == 0 => return None,
            Mode::Single(at, fault) if *at == site(step) => *fault,
            Mode::Random { kinds, one_in } if self.rng.u64(..*one_in) == 0 => {
                *self.rng.choice(kinds)?
            }
            _ => return None,
        };
        fault.can_strike(request).then_some(fault)
    }

    /// A crash or a full disk, at a write that takes the journal to `length` bytes.
    pub(super) fn at_journal_write(&mut self, length: usize, sync: bool) -> Option<InjectedFault> {
        let fault = match &self.mode {
            _ if self.remaining == 0 => return None,
            Mode::CrashAtByte(bytes) if sync && length > *bytes => InjectedFault::Crash,
            Mode::Random { kinds, one_in } if self.rng.u64(..one_in.saturating_mul(2)) == 0 => {
                let kind = self.rng.choice(kinds);
                *kind
                    .filter(|kind| matches!(kind, InjectedFault::Crash | InjectedFault::FullDisk))?
            }
            _ => return None,
        };
        self.spend();
        Some(fault)
    }

    /// How much of the journal a crash leaves: all, some or none of what was not synced.
    pub(super) fn surviving_length(&mut self, journal: &JournalDisk) -> usize {
        let anywhere = self.rng.usize(journal.synced..=journal.bytes.len());
        match (&self.mode, self.rng.u8(..4)) {
            (Mode::CrashAtByte(bytes), _) => *bytes,
            (Mode::Single(..), _) | (_, 0) => journal.bytes.len(),
            (_, 1) => journal.synced,
            (_, 2) => anywhere,
            _ => journal.line_start(anywhere).max(journal.synced),
        }
    }
}
