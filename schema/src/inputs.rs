//! What one run of a command was given.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};

/// The bound flags of one run: typed, defaulted and transformed.
#[derive(Clone, Default, PartialEq)]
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
