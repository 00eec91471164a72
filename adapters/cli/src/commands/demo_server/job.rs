//! A demo job. Its id encodes the whole job, so a restarted server still answers for it.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use serde::Deserialize;

const NODE_LIMIT: usize = 100;

#[derive(Clone, Copy, Debug, Deserialize)]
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

#[derive(Debug)]
pub(super) struct Job {
    serial: u32,
    pub(super) outcome: Outcome,
    /// The poll at which it ends.
    pub(super) polls: u32,
    pub(super) node: String,
}

impl Job {
    pub(super) fn new(node: String, outcome: Outcome, polls: u32) -> Result<Self, String> {
        if node.is_empty() || node.len() > NODE_LIMIT {
            return Err(format!("nodeId must be 1 to {NODE_LIMIT} bytes long"));
        }
        Ok(Self {
            serial: RandomState::new().hash_one(&node) as u32,
            outcome,
            polls,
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
            serial: u32::from_str_radix(serial, 16).ok()?,
            ..Self::new(node.to_owned(), outcome, polls.parse().ok()?).ok()?
        })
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
