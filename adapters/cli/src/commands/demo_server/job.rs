//! A demo job. Its id encodes the whole job, so a restarted server still answers for it.

use std::hash::{BuildHasher, RandomState};
use std::{fmt, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

pub(super) const DEFAULT_POLLS: u32 = 3;
pub(super) const FAILURE_MESSAGE: &str = "the export failed, as was asked for";
const NODE_LIMIT: usize = 100;
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Success,
    Fail,
    Never,
}

impl Outcome {
    pub(super) const ALL: [Self; 3] = [Self::Success, Self::Fail, Self::Never];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Fail => "fail",
            Self::Never => "never",
        }
    }

    /// One letter, so that an id such as `job-5c1e07aa-f3-n1` does not read as a status.
    fn letter(self) -> char {
        match self {
            Self::Success => 's',
            Self::Fail => 'f',
            Self::Never => 'n',
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    serial: u64,
    pub(super) outcome: Outcome,
    /// The poll at which it ends.
    pub(super) polls: u32,
    pub(super) node: String,
}

impl Job {
    /// The error is the end of a sentence about `node`.
    pub(super) fn new(
        node: String,
        outcome: Option<Outcome>,
        polls: Option<u32>,
    ) -> Result<Self, String> {
        if node.is_empty() || node.len() > NODE_LIMIT {
            return Err(format!("must be 1 to {NODE_LIMIT} bytes long"));
        }
        Ok(Self {
            serial: RandomState::new().hash_one(&node) >> 16,
            outcome: outcome.unwrap_or(Outcome::Success),
            polls: polls.unwrap_or(DEFAULT_POLLS),
            node,
        })
    }

    pub(super) fn from_id(id: &str) -> Option<Self> {
        let (serial, rest) = id.strip_prefix("job-")?.split_once('-')?;
        let (course, node) = rest.split_once('-')?;
        let (outcome, polls) = Outcome::ALL
            .into_iter()
            .find_map(|outcome| Some((outcome, course.strip_prefix(outcome.letter())?)))?;
        Some(Self {
            serial: u64::from_str_radix(serial, 16).ok()?,
            ..Self::new(node.to_owned(), Some(outcome), Some(polls.parse().ok()?)).ok()?
        })
    }

    pub(super) fn status_path(&self) -> String {
        format!("/jobs/{}", utf8_percent_encode(&self.to_string(), SEGMENT))
    }

    pub(super) fn file_path(&self) -> String {
        let name = utf8_percent_encode(&self.node, SEGMENT);
        format!("{}/files/{name}.csv", self.status_path())
    }

    /// The made-up sheet that the job exports.
    pub(super) fn to_csv(&self) -> io::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["sheet", "month", "orders", "revenue"])?;
        for month in 1..=12_u32 {
            let orders = 100 + month * month * 7 % 53;
            writer.serialize((&self.node, month, orders, orders * 25))?;
        }
        writer.into_inner().map_err(csv::IntoInnerError::into_error)
    }
}

impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (serial, letter) = (self.serial, self.outcome.letter());
        write!(
            formatter,
            "job-{serial:08x}-{letter}{}-{}",
            self.polls, self.node
        )
    }
}
