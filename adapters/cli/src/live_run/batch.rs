//! A batch in the foreground: what `batch` and `cancel` share.

use stepgraph_engine::Plan;
use stepgraph_live::{Batch, BatchNotice, EndedBatch};

use super::Foreground;
use crate::error::Error;
use crate::terminal::progress::BatchReporter;

impl Foreground {
    /// Executes `batch`, which is of this runner, and passes each notice on to `observe`.
    pub(crate) fn execute_batch(
        &self,
        plan: &Plan,
        batch: Batch<'_>,
        mut observe: impl FnMut(&BatchNotice<'_>) + Send,
    ) -> Result<EndedBatch, Error> {
        self.warn_of_stdio_servers();
        let reporter = BatchReporter::new(&self.screen, &self.signals, batch.preview());
        let batch = batch
            .observe(|notice| {
                if let BatchNotice::Step { key, notice, .. } = notice {
                    self.trace(plan, Some(key), notice);
                }
                reporter.notice(notice);
                observe(notice);
            })
            .drain_on(self.signals.first())
            .stop_on(self.second_signal());
        smol::block_on(async {
            let ended = reporter.show_during(batch.execute()).await;
            self.signals.unless_repeated(self.runner.close()).await;
            Ok(ended?)
        })
    }
}
