//! The runner's transport, as one run uses it.

use std::sync::atomic::Ordering;

use stepgraph_engine::{Cause, Fault, Progress, Reply, Request, Transport};

use super::Runner;

/// Applies the runner's output rule.
pub(super) struct RunTransport<'a> {
    runner: &'a Runner,
    pub(super) keep_partial_files: bool,
}

impl<'a> RunTransport<'a> {
    pub(super) fn new(runner: &'a Runner, keep_partial_files: bool) -> Self {
        Self {
            runner,
            keep_partial_files,
        }
    }
}

impl Transport for RunTransport<'_> {
    async fn send(&self, request: Request, progress: Progress) -> Result<Reply, Fault> {
        let target = match &request {
            Request::Download(download) => Some(&download.target),
            Request::Save(save) => Some(&save.target),
            _ => None,
        };
        if let Some(target) = target {
            let allowed = self.runner.check_output_rule(target);
            allowed.map_err(|reason| Fault::new(Cause::File, reason))?;
        }
        self.runner.transport.send(request, progress).await
    }
}

impl Drop for RunTransport<'_> {
    fn drop(&mut self) {
        (self.runner.keeps_partial_files).fetch_or(self.keep_partial_files, Ordering::Relaxed);
    }
}
