//! Which bytes a partial file lacks, and the record of that at the file's end.
//!
//! The record follows the place of the file's last byte. A file with gaps is thus longer than the
//! real one, and cannot pass for its start even if the record is lost.

use std::ops::Range;

use sha1_smol::{DIGEST_LENGTH, Sha1};

use super::Parts;

const MAGIC: &[u8; 16] = b"stepgraph-parts1";
/// A part is split only while each has a connection, so there are never more parts than those.
const RANGES_BYTES: usize = Parts::MAX_CONNECTIONS * 2 * size_of::<u64>();

/// The ranges that are missing from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartMap {
    pub(super) total: u64,
    /// In order, and none is empty.
    pub(super) missing: Vec<Range<u64>>,
}

impl PartMap {
    /// The length of a record: a mark, pairs of little-endian offsets, and a digest.
    pub const RECORD_BYTES: usize = MAGIC.len() + RANGES_BYTES + DIGEST_LENGTH;

    /// A file of `total` bytes that has its first `length`.
    pub fn after(length: u64, total: u64) -> Self {
        let rest = Some(length..total).filter(|rest| !rest.is_empty());
        Self {
            total,
            missing: rest.into_iter().collect(),
        }
    }

    /// The length of the whole file.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The number of bytes before the first gap.
    pub fn first_missing(&self) -> u64 {
        self.missing.first().map_or(self.total, |range| range.start)
    }

    /// The record for the version `validator`. Store it only once the bytes outside the missing
    /// ranges would outlast a power cut.
    pub fn encode(&self, validator: &str) -> Vec<u8> {
        let offsets = (self.missing.iter()).flat_map(|range| [range.start, range.end]);
        let mut ranges: Vec<_> = offsets.flat_map(u64::to_le_bytes).collect();
        ranges.resize(RANGES_BYTES, 0);
        [MAGIC, &ranges[..], &digest(&ranges, self.total, validator)].concat()
    }

    /// Whether the last [`RECORD_BYTES`](Self::RECORD_BYTES) of a file are meant as a record.
    pub fn is_record(record: &[u8]) -> bool {
        record.starts_with(MAGIC)
    }

    /// Reads the record at the offset `total`, unless it is damaged or of another version.
    ///
    /// A whole file is said to lack its last byte, since only a response can give it its name.
    pub fn decode(record: &[u8], total: u64, validator: &str) -> Option<Self> {
        let (ranges, stored) = record.strip_prefix(MAGIC)?.split_at_checked(RANGES_BYTES)?;
        if stored != digest(ranges, total, validator) {
            return None;
        }
        let pairs = ranges.as_chunks().0.as_chunks().0.iter();
        let missing: Vec<_> = pairs
            .map(|[start, end]| u64::from_le_bytes(*start)..u64::from_le_bytes(*end))
            .filter(|range| !range.is_empty())
            .collect();
        if missing.is_empty() {
            return Some(Self::after(total.saturating_sub(1), total));
        }
        let offsets = missing.iter().flat_map(|range| [range.start, range.end]);
        let is_ordered = offsets.chain([total]).is_sorted();
        is_ordered.then_some(Self { total, missing })
    }
}

fn digest(ranges: &[u8], total: u64, validator: &str) -> [u8; DIGEST_LENGTH] {
    let covered = [ranges, &total.to_le_bytes(), validator.as_bytes()].concat();
    Sha1::from(covered).digest().bytes()
}
