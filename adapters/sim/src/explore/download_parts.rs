//! The bytes of a download in a faulted run. The engine's [`Parts`] plans its connections, as it
//! does for the live transport.
//!
//! Whatever its scripted size, the file is large here, and its server caps each connection.

use std::ops::Range;

use fastrand::Rng;
use stepgraph_engine::{PartMap, PartRequest, PartResponse, Parts};

const SIZE: u64 = 16 << 20;
/// What a connection brings between two measurements, give or take a half.
const BYTES_PER_STEP: u64 = 256 << 10;
/// Enough for one connection at its slowest, and for the waits between parts.
const MAX_STEPS: u32 = 1000;

/// How an attempt at a download goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Course {
    /// The server may refuse extra connections, and the attempt must succeed all the same.
    Succeeds,
    /// It ends early: by cuts, a kill or a power cut.
    BreaksOff,
    /// The same, and the file is replaced meanwhile.
    FileChanges,
}

#[derive(Clone, Debug, Default)]
pub(super) struct PartialFile {
    /// In the order in which they were made.
    writes: Vec<Write>,
    /// How many of `writes` would outlast a power cut.
    synced: usize,
    /// The encoded [`PartMap`].
    record: Option<Vec<u8>>,
    has_failed_needlessly: bool,
}

#[derive(Clone, Debug)]
struct Write {
    range: Range<u64>,
    /// Where in the server's file the bytes came from.
    source: u64,
    version: u32,
}

/// A response's body, as the server sees it.
struct Body {
    connection: u32,
    unsent: Range<u64>,
    version: u32,
}

struct Attempt<'a> {
    file: &'a mut PartialFile,
    rng: &'a mut Rng,
    parts: Parts,
    version: u32,
    bodies: Vec<Body>,
    requests: Vec<PartRequest>,
}

pub(super) fn validator_of(version: u32) -> String {
    format!("\"version-{version}\"")
}

impl PartialFile {
    /// A file that came over one connection.
    pub(super) fn whole(version: u32) -> Self {
        let write = Write {
            range: 0..SIZE,
            source: 0,
            version,
        };
        Self {
            writes: vec![write],
            ..Self::default()
        }
    }

    /// Continues the file with one attempt, which begins at a server that has `version`.
    pub(super) fn download(&mut self, version: u32, course: Course, rng: &mut Rng) {
        let validator = validator_of(version);
        let map = self.read_map(&validator).unwrap_or_else(|| {
            *self = Self::default();
            PartMap::after(0, SIZE)
        });
        let first = Body {
            connection: Parts::FIRST_CONNECTION,
            unsent: map.first_missing()..SIZE,
            version,
        };
        let attempt = Attempt {
            parts: Parts::new(map, &validator, rng.usize(1..=Parts::MAX_CONNECTIONS)),
            file: self,
            rng,
            version,
            bodies: vec![first],
            requests: Vec::new(),
        };
        attempt.run(course);
    }

    fn read_map(&self, validator: &str) -> Option<PartMap> {
        if let Some(record) = &self.record {
            return PartMap::decode(record, SIZE, validator);
        }
        // Only the file's length is known, which does not show a gap.
        let length = self.writes.iter().map(|write| write.range.end).max()?;
        Some(PartMap::after(length.min(SIZE - 1), SIZE))
    }

    /// What is wrong with the file, if it is taken for whole. Judged from the writes alone.
    pub(super) fn find_flaw(&self) -> Option<&'static str> {
        let mut writes: Vec<_> = self.writes.iter().collect();
        writes.sort_by_key(|write| write.range.start);
        let extend = |end: u64, write: &&Write| {
            (write.range.start <= end).then_some(end.max(write.range.end))
        };
        if self.has_failed_needlessly {
            Some("was given up though its connection was sound")
        } else if !writes.is_sorted_by(|one, next| one.version == next.version) {
            Some("mixes two versions")
        } else if writes.iter().any(|write| write.source != write.range.start) {
            Some("has bytes in the wrong place")
        } else {
            (writes.iter().try_fold(0, extend) != Some(SIZE)).then_some("has a gap")
        }
    }

    fn cut_power(&mut self, rng: &mut Rng) {
        let Some(record) = &mut self.record else {
            return self
                .writes
                .truncate(rng.usize(1..=self.writes.len().max(1)));
        };
        let unsynced = self.writes.split_off(self.synced);
        (self.writes).extend(unsynced.into_iter().filter(|_| rng.bool()));
        // Now and then the map is torn.
        if let Some(byte) = record.get_mut(rng.usize(..8 * PartMap::RECORD_BYTES)) {
            *byte ^= 1;
        }
    }
}

impl Attempt<'_> {
    fn run(mut self, course: Course) {
        let breaks_off = course != Course::Succeeds;
        let steps = if breaks_off {
            self.rng.u32(1..=20)
        } else {
            MAX_STEPS
        };
        let changes_at = (course == Course::FileChanges).then(|| self.rng.u32(1..=steps));
        // The gaps of an earlier attempt need new connections, so a refusal could be a failure.
        let refuses = (breaks_off || self.file.record.is_none()) && self.rng.bool();
        for step in 1..=steps {
            self.receive(breaks_off);
            let has_changed = changes_at.is_some_and(|at| at <= step);
            self.answer(self.version ^ u32::from(has_changed), refuses);
            self.parts.measure(Parts::MEASURE_INTERVAL * step);
            (self.requests).extend(std::iter::from_fn(|| self.parts.next_request()));
            if self.file.record.is_some() && step.is_multiple_of(4) {
                self.checkpoint();
            }
            if self.parts.missing_bytes() == 0 || self.parts.connections() == 0 {
                break;
            }
        }
        self.file.has_failed_needlessly |= !breaks_off && self.parts.missing_bytes() > 0;
        match self.rng.u8(..3) {
            0 if breaks_off => self.file.cut_power(self.rng),
            // A kill leaves the map as it was.
            1 if breaks_off => {}
            _ if self.file.record.is_some() => self.checkpoint(),
            _ => {}
        }
    }

    fn receive(&mut self, cuts: bool) {
        self.bodies.retain_mut(|body| {
            let Some(missing) = self.parts.missing_of(body.connection) else {
                return false;
            };
            let length = (BYTES_PER_STEP / 2 + self.rng.u64(..BYTES_PER_STEP))
                .min(missing.end - missing.start)
                .min(body.unsent.end - body.unsent.start);
            self.file.writes.push(Write {
                range: missing.start..missing.start + length,
                source: body.unsent.start,
                version: body.version,
            });
            body.unsent.start += length;
            self.parts.advance(body.connection, length);
            let is_done = self.parts.missing_of(body.connection).is_none();
            let is_cut = !is_done && (body.unsent.is_empty() || cuts && self.rng.u8(..24) == 0);
            if is_cut {
                self.parts.fail(body.connection);
            }
            !is_done && !is_cut
        });
    }

    /// The server ignores `If-Range`, so that only the client's own check keeps versions apart.
    fn answer(&mut self, current: u32, refuses: bool) {
        for request in std::mem::take(&mut self.requests) {
            let Range { start, end } = request.range;
            let (unsent, version) = match self.rng.u8(..16) {
                0..3 => {
                    self.requests.push(request);
                    continue;
                }
                3 if refuses => {
                    self.parts.fail(request.connection);
                    continue;
                }
                4 if refuses => (start..end, current ^ 1),
                5 if refuses => (start / 2..end, current),
                6 if refuses => (start..start.midpoint(end), current),
                _ => (start..end, current),
            };
            let response = PartResponse {
                range: unsent.clone(),
                total: SIZE,
                validator: &validator_of(version),
            };
            if !self.parts.matches(&request, &response) {
                self.parts.fail(request.connection);
                continue;
            }
            if self.file.record.is_none() {
                self.checkpoint();
            }
            self.parts.accept(&request);
            self.bodies.push(Body {
                connection: request.connection,
                unsent,
                version,
            });
        }
    }

    fn checkpoint(&mut self) {
        self.file.synced = self.file.writes.len();
        self.file.record = Some(self.parts.map().encode(&validator_of(self.version)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file after `attempts` that did not succeed.
    fn broken_off(seed: u64, attempts: usize) -> (PartialFile, Rng) {
        let (mut file, mut rng) = (PartialFile::default(), Rng::with_seed(seed));
        for _ in 0..attempts {
            let course = rng.choice([Course::BreaksOff, Course::FileChanges]);
            file.download(0, course.unwrap(), &mut rng);
        }
        (file, rng)
    }

    #[test]
    fn a_file_is_whole_and_of_one_version_after_any_faults() {
        let mut continued_in_parts = 0;
        for seed in 0..2000 {
            let (mut file, mut rng) = broken_off(seed, seed as usize % 4);
            continued_in_parts += u32::from(file.record.is_some());
            file.download(0, Course::Succeeds, &mut rng);
            assert_eq!(file.find_flaw(), None, "seed {seed}");
        }
        assert!(continued_in_parts > 500, "{continued_in_parts}");
    }

    #[test]
    fn a_file_that_is_continued_without_its_map_is_caught() {
        for (version, flaw) in [(0, "has a gap"), (1, "mixes two versions")] {
            let is_caught = |seed| {
                let (mut file, mut rng) = broken_off(seed, 1);
                file.record = None;
                file.download(version, Course::Succeeds, &mut rng);
                file.find_flaw() == Some(flaw)
            };
            assert!((0..20).any(is_caught), "{flaw}");
        }
    }
}
