//! The JSON of the public types inside a [`RowOutcome`](super::RowOutcome) or an
//! [`Admission`](super::Admission). Temporal's histories hold it, so it may only gain fields.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::{BatchPolicy, RowState};
use crate::report::FailureOrigin;
use crate::{Failure, FailureKind, Signal};

#[derive(Serialize, Deserialize)]
#[serde(remote = "BatchPolicy")]
pub(super) struct Policy {
    jobs: NonZeroUsize,
    max_failures: Option<NonZeroUsize>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RowState", rename_all = "lowercase")]
pub(super) enum State {
    Done,
    Failed,
    Running,
    Unknown,
    Pending,
    Changed,
    Cancelled,
}

/// What a batch needs to know of a row's failure.
#[derive(Serialize, Deserialize)]
struct Summary {
    kind: String,
    message: String,
    advice: Option<String>,
    http_status: Option<u16>,
    is_local: bool,
}

const KINDS: [FailureKind; 10] = [
    FailureKind::Failed,
    FailureKind::Invalid,
    FailureKind::Server,
    FailureKind::Auth,
    FailureKind::Download,
    FailureKind::Unknown,
    FailureKind::Timeout,
    FailureKind::Interrupted(Signal::Interrupt),
    FailureKind::Pending,
    FailureKind::Cancelled,
];

pub(super) mod failure {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Failure, FailureKind, FailureOrigin, KINDS, Serialize, Summary};

    pub(in crate::batch) fn serialize<S: Serializer>(
        failure: &Option<Failure>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let summary = failure.as_ref().map(|failure| Summary {
            kind: failure.kind.name().into(),
            message: failure.message.clone(),
            advice: failure.advice.clone(),
            http_status: failure.http_status,
            is_local: failure.origin == FailureOrigin::Local,
        });
        summary.serialize(serializer)
    }

    pub(in crate::batch) fn deserialize<'de, D: Deserializer<'de>>(
        field: D,
    ) -> Result<Option<Failure>, D::Error> {
        Ok(Option::<Summary>::deserialize(field)?.map(|summary| {
            let kind = KINDS.into_iter().find(|kind| kind.name() == summary.kind);
            Failure {
                advice: summary.advice,
                http_status: summary.http_status,
                origin: match summary.is_local {
                    true => FailureOrigin::Local,
                    false => FailureOrigin::Other,
                },
                ..Failure::new(kind.unwrap_or(FailureKind::Failed), summary.message)
            }
        }))
    }
}
