//! Plans one attempt at a download over several connections: how many, and which bytes each gets.
//!
//! The live transport and the fault explorer both run this. It retries nothing: a connection that
//! fails is not replaced, and the attempt fails with its last one.

mod map;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

pub use map::PartMap;

/// A smaller file is never split.
const MIN_FILE_BYTES: u64 = 4 << 20;
const MIN_PART_BYTES: u64 = 256 << 10;
/// A new connection needs time to get going, so its part should last at least this long.
const MIN_PART_TIME: Duration = Duration::from_millis(250);
/// A download that is about to end gains nothing from a second connection.
const MIN_TIME_LEFT: Duration = Duration::from_secs(1);
/// In bytes a second. Above this, the limit is more likely this machine than the connection.
const FAST_RATE: u64 = 128 << 20;

/// The missing bytes of one version of a file, and the connections that fetch them.
///
/// A part is split only once the new connection's response has been accepted. Until then the old
/// connection owns all of it, so a refusal costs nothing.
#[derive(Debug)]
pub struct Parts {
    total: u64,
    validator: String,
    /// In order, and none is empty.
    parts: Vec<Part>,
    unanswered: Vec<PartRequest>,
    last_connection: u32,
    /// How many connections may be open now.
    allowed: usize,
    /// How far `allowed` may grow.
    limit: usize,
    /// The bytes that this attempt has brought.
    received: u64,
    /// The time and `received` at the last measurement.
    measured: (Duration, u64),
    /// The bytes a second of one connection, when it was last alone.
    single_rate: u64,
}

#[derive(Debug)]
struct Part {
    missing: Range<u64>,
    connection: Option<u32>,
}

/// A range to ask for, on a new connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartRequest {
    /// Names the connection in later calls.
    pub connection: u32,
    /// The bytes to ask for.
    pub range: Range<u64>,
}

/// What the head of a 206 response says.
#[derive(Clone, Debug)]
pub struct PartResponse<'a> {
    /// The bytes in the body.
    pub range: Range<u64>,
    /// The length of the file.
    pub total: u64,
    /// The `ETag`, or else the `Last-Modified`.
    pub validator: &'a str,
}

impl Parts {
    /// The most connections that one download can be given.
    pub const MAX_CONNECTIONS: usize = 16;
    /// The connection that the attempt began with.
    pub const FIRST_CONNECTION: u32 = 0;
    /// How often to call [`measure`](Self::measure).
    pub const MEASURE_INTERVAL: Duration = Duration::from_millis(125);

    /// Whether a file of `total` bytes could ever get a second connection.
    pub fn is_worth_planning(total: u64) -> bool {
        total >= MIN_FILE_BYTES
    }

    /// The first connection must be at the first missing byte of `map`.
    pub fn new(map: PartMap, validator: &str, max_connections: usize) -> Self {
        let part = |(index, missing)| Part {
            missing,
            connection: (index == 0).then_some(Self::FIRST_CONNECTION),
        };
        Self {
            total: map.total,
            validator: validator.into(),
            parts: map.missing.into_iter().enumerate().map(part).collect(),
            unanswered: Vec::new(),
            last_connection: Self::FIRST_CONNECTION,
            allowed: 1,
            limit: max_connections.clamp(1, Self::MAX_CONNECTIONS),
            received: 0,
            measured: (Duration::ZERO, 0),
            single_rate: 0,
        }
    }

    /// What is missing now.
    pub fn map(&self) -> PartMap {
        PartMap {
            total: self.total,
            missing: self.parts.iter().map(|part| part.missing.clone()).collect(),
        }
    }

    /// The number of bytes that the file lacks.
    pub fn missing_bytes(&self) -> u64 {
        self.parts.iter().map(|part| length(&part.missing)).sum()
    }

    /// The connections that are open or opening.
    pub fn connections(&self) -> usize {
        let receiving = self.parts.iter().filter(|part| part.connection.is_some());
        receiving.count() + self.unanswered.len()
    }

    /// Decides, from the bytes since the last call, whether to allow more connections. `now` is
    /// the time since the first response.
    ///
    /// A slow download gets a second connection. From then on their number doubles whenever each
    /// brings three quarters of what one did alone, which they cannot if they share a full line.
    pub fn measure(&mut self, now: Duration) {
        let (then, before) = std::mem::replace(&mut self.measured, (now, self.received));
        // The first interval holds TCP's slow start, or the burst that a throttle lets through.
        if then.is_zero() || self.received == 0 {
            return;
        }
        let rate = rate_of(self.received - before, now.saturating_sub(then));
        let connections = self.connections();
        let wants_more = if connections == 1 {
            self.single_rate = rate;
            let average = rate_of(self.received, now);
            average < FAST_RATE && self.missing_bytes() > bytes_in(MIN_TIME_LEFT, average)
        } else {
            rate / connections.max(1) as u64 > self.single_rate / 4 * 3
        };
        if wants_more && connections == self.allowed {
            self.allowed = (self.allowed * 2).min(self.limit);
        }
    }

    /// The next connection to open: for a part that has none, or else for the second half of the
    /// largest.
    pub fn next_request(&mut self) -> Option<PartRequest> {
        if self.connections() >= self.allowed {
            return None;
        }
        let start = self.find_idle_part().or_else(|| self.find_split())?;
        let part = self
            .parts
            .iter()
            .find(|part| part.missing.contains(&start))?;
        self.last_connection += 1;
        let request = PartRequest {
            connection: self.last_connection,
            range: start..part.missing.end,
        };
        self.unanswered.push(request.clone());
        Some(request)
    }

    /// Whether `response` brings the bytes of `request`, from the same version of the file.
    pub fn matches(&self, request: &PartRequest, response: &PartResponse<'_>) -> bool {
        response.validator == self.validator
            && response.total == self.total
            && response.range.start == request.range.start
            && response.range.end >= request.range.end
    }

    /// Gives a connection whose response [`matches`](Self::matches) its part. It gets none if
    /// another has passed its first byte meanwhile.
    pub fn accept(&mut self, request: &PartRequest) {
        self.unanswered.retain(|other| other != request);
        let (start, connection) = (request.range.start, Some(request.connection));
        let mut parts = self.parts.iter_mut().enumerate();
        let Some((index, part)) = parts.find(|(_, part)| part.missing.contains(&start)) else {
            return;
        };
        if part.missing.start < start {
            let missing = start..std::mem::replace(&mut part.missing.end, start);
            let second_half = Part {
                missing,
                connection,
            };
            self.parts.insert(index + 1, second_half);
        } else if part.connection.is_none() {
            part.connection = connection;
        }
    }

    /// Where the next bytes of `connection` go. With `None` it is done, and is to be closed.
    pub fn missing_of(&self, connection: u32) -> Option<Range<u64>> {
        let mut parts = self.parts.iter();
        let part = parts.find(|part| part.connection == Some(connection))?;
        Some(part.missing.clone())
    }

    /// Notes that `bytes` more of the part of `connection` are written.
    pub fn advance(&mut self, connection: u32, bytes: u64) {
        self.parts.retain_mut(|part| {
            if part.connection == Some(connection) {
                let bytes = bytes.min(length(&part.missing));
                part.missing.start += bytes;
                self.received += bytes;
            }
            !part.missing.is_empty()
        });
    }

    /// Notes that `connection` was refused or cut. The others take over its part, if any are left.
    pub fn fail(&mut self, connection: u32) {
        (self.unanswered).retain(|request| request.connection != connection);
        for part in &mut self.parts {
            part.connection.take_if(|owner| *owner == connection);
        }
        self.allowed = self.connections();
        self.limit = self.allowed;
    }

    fn requested_starts(&self) -> impl Iterator<Item = u64> {
        self.unanswered.iter().map(|request| request.range.start)
    }

    fn find_idle_part(&self) -> Option<u64> {
        let idle = self.parts.iter().filter(|part| part.connection.is_none());
        idle.map(|part| part.missing.start)
            .find(|start| self.requested_starts().all(|other| other != *start))
    }

    /// The middle of the longest stretch that one connection would have to fetch.
    fn find_split(&self) -> Option<u64> {
        let mut stretches = Vec::new();
        for Part { missing, .. } in &self.parts {
            let inner = self.requested_starts().filter(|at| missing.contains(at));
            let mut bounds: Vec<_> = inner.chain([missing.start, missing.end]).collect();
            bounds.sort_unstable();
            let pairs = bounds.iter().zip(bounds.iter().skip(1));
            stretches.extend(pairs.map(|(start, end)| *start..*end));
        }
        let longest = stretches.into_iter().max_by_key(length)?;
        let half = length(&longest) / 2;
        let smallest = bytes_in(MIN_PART_TIME, self.single_rate).max(MIN_PART_BYTES);
        (half >= smallest).then_some(longest.end - half)
    }
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

fn rate_of(bytes: u64, time: Duration) -> u64 {
    (bytes as f64 / time.as_secs_f64()) as u64
}

fn bytes_in(time: Duration, rate: u64) -> u64 {
    (rate as f64 * time.as_secs_f64()) as u64
}
