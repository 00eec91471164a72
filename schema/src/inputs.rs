//! What one run of a command was given.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};

/// The bound flags of one run: typed, defaulted and transformed.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Inputs {
    /// What `$flag.NAME` reads. An unset flag has no entry.
    #[doc(hidden)]
    pub flags: Map<String, Value>,
    /// What a plain command sends. Empty for a pipeline.
    #[doc(hidden)]
    pub arguments: Map<String, Value>,
    /// The names in `flags` whose values are secret.
    #[doc(hidden)]
    pub secrets: BTreeSet<String>,
    /// Overrides of the steps' own times.
    pub timing: Timing,
    /// For a row of a batch, its key as a safe name. The files that the run saves in a folder
    /// start with it, and replace no other file.
    pub file_prefix: Option<String>,
    /// The names in `flags` whose values are a `runtimeDefault`.
    pub(crate) from_clock: BTreeSet<String>,
}

impl Inputs {
    /// Whether these are the `earlier` inputs given again. Timing and secret flags may differ,
    /// and so may a flag that has its value from the clock this time.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let may_differ: BTreeSet<_> = (self.secrets.iter())
            .chain(&earlier.secrets)
            .chain(&self.from_clock)
            .collect();
        // Their values also stand among a plain command's arguments.
        let allowed = may_differ
            .iter()
            .map(|name| (self.flags.get(*name), earlier.flags.get(*name)));
        let allowed: Vec<_> = allowed.collect();
        objects_match(&self.flags, &earlier.flags, &allowed)
            && objects_match(&self.arguments, &earlier.arguments, &allowed)
    }
}

/// Whether the objects differ, at any depth, only by the `allowed` pairs of values.
fn objects_match(
    one: &Map<String, Value>,
    other: &Map<String, Value>,
    allowed: &[(Option<&Value>, Option<&Value>)],
) -> bool {
    let added = other.keys().filter(|key| !one.contains_key(*key));
    let mut pairs = (one.keys().chain(added)).map(|key| (one.get(key), other.get(key)));
    pairs.all(|pair| match pair {
        _ if pair.0 == pair.1 || allowed.contains(&pair) => true,
        (Some(Value::Object(one)), Some(Value::Object(other))) => {
            objects_match(one, other, allowed)
        }
        _ => false,
    })
}

/// Equal values are equal inputs, whether they were typed or came from the clock.
impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.flags == other.flags
            && self.arguments == other.arguments
            && self.secrets == other.secrets
            && self.timing == other.timing
            && self.file_prefix == other.file_prefix
    }
}

/// Shows names only, since values may be secret.
impl fmt::Debug for Inputs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Inputs")
            .field("flags", &self.flags.keys().collect::<Vec<_>>())
            .field("timing", &self.timing)
            .finish_non_exhaustive()
    }
}

/// Times that replace those written in the envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// Replaces every poll's `pollTimeoutSec`.
    pub poll_timeout: Option<Duration>,
    /// Replaces every poll's `pollIntervalSec` and `pollBackoff`.
    pub poll_interval: Option<Duration>,
    /// Replaces every call's `timeoutSec`.
    pub call_timeout: Option<Duration>,
}
