//! The runner's transport as one run uses it, and that run's partial files.

use stepgraph_engine::{Cause, Fault, Progress, Reply, Request, Target, Transport};

use super::Runner;
use crate::transport::parsed;

/// Applies the runner's output rule. Dropping it removes the run's partial files, unless a
/// resume could use them.
pub(crate) struct RunTransport<'a> {
    runner: &'a Runner,
    outputs: Vec<Target>,
    is_resumable: bool,
    /// An earlier process may have left work files.
    is_resumed: bool,
    /// Large results stay unparsed.
    pub(super) low_memory: bool,
}

impl<'a> RunTransport<'a> {
    pub(crate) fn new(
        runner: &'a Runner,
        outputs: Vec<Target>,
        has_journal: bool,
        is_resumed: bool,
    ) -> Self {
        if let Some(target) = outputs.first().filter(|_| has_journal) {
            runner.transport.files().enable_markers(target);
        }
        Self {
            runner,
            outputs,
            is_resumable: has_journal,
            is_resumed,
            low_memory: false,
        }
    }

    pub(crate) fn is_folder(&self, output: &str) -> bool {
        self.runner.transport.output_base().join(output).is_dir()
    }

    /// Removes the hidden files that the ended run no longer needs. `sync` tells whether its
    /// whole journal is on disk.
    pub(crate) fn clean_up(mut self, sync: impl FnOnce() -> bool, is_resumable: bool) {
        self.is_resumable &= is_resumable;
        // A marker stands in for a saved file's record until that record is on disk.
        if self.is_resumable
            && let Some(target) = self.outputs.first()
            && sync()
        {
            self.runner
                .transport
                .files()
                .remove_reported_markers(target);
        }
    }
}

impl Transport for RunTransport<'_> {
    async fn send(&self, request: Request, progress: Progress) -> Result<Reply, Fault> {
        if let Some(target) = target_of(&request) {
            let allowed = self.runner.check_output_rule(target);
            allowed.map_err(|reason| Fault::new(Cause::File, reason))?;
        }
        let transport = &self.runner.transport;
        let reply = transport.send_low_memory(request, progress).await?;
        Ok(if self.low_memory {
            reply
        } else {
            parsed(reply)
        })
    }

    fn supports_http(&self) -> bool {
        self.runner.transport.supports_http()
    }
}

impl Drop for RunTransport<'_> {
    fn drop(&mut self) {
        if !self.is_resumable {
            self.runner
                .transport
                .files()
                .remove_work_files(&self.outputs, self.is_resumed);
        }
    }
}

pub(super) fn target_of(request: &Request) -> Option<&Target> {
    match request {
        Request::Download(download) => Some(&download.target),
        Request::Save(save) => Some(&save.target),
        _ => None,
    }
}
