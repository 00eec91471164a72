//! The records of a journal, as they are written in the file.
//!
//! They are types of their own so that no change to the API can change the format. JSON from
//! outside is held as raw text, so its depth does not add to the record's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use stepgraph_schema::Timing;

use crate::time::Millis;
use crate::{AttemptId, Cause, LargeResult, Signal, StopPolicy};

pub(super) type Json = Box<RawValue>;

pub(super) fn to_json(value: &impl Serialize) -> Json {
    // Nothing that is recorded has a key other than text, the one thing that could fail.
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

/// A reply's result. Both forms are written alike.
#[derive(Clone, PartialEq)]
pub(super) enum ResultRecord {
    Parsed(Arc<Value>),
    Large(LargeResult),
}

impl Serialize for ResultRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Parsed(result) => result.serialize(serializer),
            Self::Large(result) => result.json().serialize(serializer),
        }
    }
}

/// Reads it with a parser of its own, so that the record's depth does not count.
impl<'de> Deserialize<'de> for ResultRecord {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(field)?.get();
        match LargeResult::from_json(json) {
            Some(result) => Ok(Self::Large(result)),
            None => (serde_json::from_str(json).map(Self::Parsed)).map_err(de::Error::custom),
        }
    }
}

/// The one field that every version's header has.
#[derive(Deserialize)]
pub(super) struct Version {
    #[serde(rename = "stepgraphJournal")]
    pub(super) version: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    #[serde(rename = "stepgraphJournal")]
    pub(super) version: u64,
    pub(super) envelope: Json,
    pub(super) flags: BTreeMap<String, Json>,
    pub(super) arguments: BTreeMap<String, Json>,
    pub(super) secrets: BTreeSet<String>,
    pub(super) timing: Times,
    #[serde(
        default,
        rename = "filePrefix",
        skip_serializing_if = "Option::is_none"
    )]
    pub(super) file_prefix: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", with = "PolicyRecord")]
    pub(super) policy: StopPolicy,
    /// In hexadecimal, since many JSON tools would round the number.
    pub(super) seed: String,
    pub(super) host: Json,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Times {
    #[serde(skip_serializing_if = "Option::is_none")]
    poll_timeout_ms: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    poll_interval_ms: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_timeout_ms: Option<Millis>,
}

impl From<Timing> for Times {
    fn from(timing: Timing) -> Self {
        Self {
            poll_timeout_ms: timing.poll_timeout.map(Millis::from),
            poll_interval_ms: timing.poll_interval.map(Millis::from),
            call_timeout_ms: timing.call_timeout.map(Millis::from),
        }
    }
}

impl From<Times> for Timing {
    fn from(times: Times) -> Self {
        let mut timing = Self::default();
        timing.poll_timeout = times.poll_timeout_ms.map(Into::into);
        timing.poll_interval = times.poll_interval_ms.map(Into::into);
        timing.call_timeout = times.call_timeout_ms.map(Into::into);
        timing
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record<Effects> {
    pub(super) at: Millis,
    pub(super) event: EventRecord,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) effects: Option<Effects>,
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub(super) enum EventRecord {
    Tick,
    Reply {
        attempt: AttemptId,
        result: ResultRecord,
    },
    /// The step's previous result again.
    Same(AttemptId),
    /// The step's previous HTTP response again, with other values for these headers.
    SameBody {
        attempt: AttemptId,
        headers: Map<String, Value>,
    },
    Task {
        attempt: AttemptId,
        id: String,
        status: String,
        interval_ms: Option<Millis>,
        #[serde(skip_serializing_if = "Option::is_none")]
        session: Option<String>,
    },
    File {
        attempt: AttemptId,
        path: String,
        size: u64,
    },
    Fault {
        attempt: AttemptId,
        #[serde(with = "CauseRecord")]
        cause: Cause,
        message: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        retry_after_ms: Option<Millis>,
    },
    Permit {
        step: String,
        #[serde(default, skip_serializing_if = "is_default")]
        exhausted: bool,
    },
    Deferred(String),
    Connecting(AttemptId),
    Sending(AttemptId),
    Validator {
        attempt: AttemptId,
        value: Option<String>,
    },
    Bytes {
        attempt: AttemptId,
        received: u64,
        total: Option<u64>,
    },
    Interrupt,
    Terminate,
    Drain(#[serde(with = "SignalRecord")] Signal),
    /// Milliseconds since 1970.
    Time(Millis),
    Resume(Box<ResumeRecord>),
}

/// Version 1 wrote only `resend`, `timing` and `envelope`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ResumeRecord {
    /// The rules from here on.
    pub(super) version: Option<u64>,
    pub(super) resend: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) resend_steps: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) restart_failed_jobs: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) adopt: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) cancel: bool,
    #[serde(default, skip_serializing_if = "is_default", with = "PolicyRecord")]
    pub(super) policy: StopPolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) time: Option<Millis>,
    pub(super) timing: Times,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) envelope: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StopPolicy", rename_all = "camelCase", deny_unknown_fields)]
struct PolicyRecord {
    detach: bool,
    cancel_on_timeout: bool,
    cancel_on_interrupt: bool,
    cancel_on_failure: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    paced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    in_batch: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cause", rename_all = "camelCase")]
enum CauseRecord {
    NotSent,
    Unusable,
    Auth,
    Lost,
    Http(u16),
    Rpc(i64),
    Protocol,
    Failed,
    File,
    Upload,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Signal", rename_all = "camelCase")]
enum SignalRecord {
    Interrupt,
    Terminate,
}

/// Effects are only ever compared, never read back. They hold no wording that might change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum EffectRecord<'a> {
    Call {
        attempt: AttemptId,
        server: &'a str,
        tool: &'a str,
        arguments: &'a Value,
    },
    /// Without its headers, which may be credentials.
    Http {
        attempt: AttemptId,
        server: Option<&'a str>,
        request: Value,
    },
    /// The step's previous call again.
    Again(AttemptId),
    Task {
        attempt: AttemptId,
        server: &'a str,
        id: &'a str,
    },
    CancelTask {
        attempt: AttemptId,
        server: &'a str,
        id: &'a str,
    },
    Resource {
        attempt: AttemptId,
        server: &'a str,
        uri: &'a str,
    },
    Download {
        attempt: AttemptId,
        url: &'a str,
        output: &'a str,
    },
    Save {
        attempt: AttemptId,
        output: &'a str,
    },
    Cancel(AttemptId),
    Done(String),
    Skipped(String),
    Failed {
        step: Option<String>,
        kind: &'static str,
    },
    Exit(u8),
}
