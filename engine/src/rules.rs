//! Every decision of the machine that differs between journal versions.
//!
//! Records are replayed under the rules that they were written with, and a resume goes on under
//! the current ones. `docs/journal.md` says how to change a rule.

use crate::time::Millis;

#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) version: u64,
    /// JSON-RPC error codes that prove that a call did not run.
    pub(crate) rpc_codes_not_run: &'static [i64],
    /// For how long after its start a poll takes HTTP 404 for a job that is not visible yet.
    pub(crate) not_found_grace: Millis,
    /// `NaN` and `Infinity` in a reply are read as null, and a poll fails on broken JSON.
    pub(crate) reads_loose_json: bool,
    /// Paths and verdicts see through the `{"result": …}` that Python servers put around a value.
    pub(crate) unwraps_results: bool,
    /// JSONPath filters tell integers above 2^53 apart.
    pub(crate) exact_filters: bool,
    /// A link that is missing or answers any 4xx is renewed, for each of the download's attempts.
    /// Otherwise only 401, 403, 404 and 410 renew it, once, and never in a save.
    pub(crate) retries_links: bool,
    /// A `data:` URL is decoded and saved.
    pub(crate) saves_data_urls: bool,
    /// A file that cannot be written stops the run, whatever `onError` says.
    pub(crate) halts_on_local_failure: bool,
    /// How many items in a row may be in doubt, or fail in a resume, before the run stops.
    /// With `None`, any such failure is handled like the others.
    pub(crate) max_isolated_failures: Option<u32>,
    /// A for-each leaves out an item in which any step failed, not only the last.
    pub(crate) omits_failed_items: bool,
    /// A resume goes back to steps that failed under `onError: continue` and to their readers,
    /// and asks again for a value that was missing.
    pub(crate) revisits_steps: bool,
    /// After a reload, no unfinished step keeps anything of the old plan. A call that was
    /// rejected and has been sent again since may not change.
    pub(crate) reload_rebuilds_steps: bool,
}

const V1: Rules = Rules {
    version: 1,
    rpc_codes_not_run: &[-32700, -32601],
    not_found_grace: Millis(0),
    reads_loose_json: false,
    unwraps_results: false,
    exact_filters: false,
    retries_links: false,
    saves_data_urls: false,
    halts_on_local_failure: false,
    max_isolated_failures: None,
    omits_failed_items: false,
    revisits_steps: false,
    reload_rebuilds_steps: false,
};

const V2: Rules = Rules {
    version: 2,
    // A running tool can relay any code from a request of its own.
    rpc_codes_not_run: &[],
    not_found_grace: Millis::seconds(10),
    reads_loose_json: true,
    unwraps_results: true,
    exact_filters: true,
    retries_links: true,
    saves_data_urls: true,
    halts_on_local_failure: true,
    max_isolated_failures: Some(10),
    omits_failed_items: true,
    revisits_steps: true,
    reload_rebuilds_steps: true,
};

impl Rules {
    pub(crate) const CURRENT: &'static Self = &V2;

    pub(crate) fn of_version(version: u64) -> Option<&'static Self> {
        [&V1, &V2]
            .into_iter()
            .find(|rules| rules.version == version)
    }
}
