//! A batch: many runs of one command, of which only some are open at a time.
//!
//! This is the part that live and simulated batches share. Each row is an ordinary run.

mod admission;
mod outcome;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::admission::Admission;
pub use self::admission::{BatchPolicy, RowStart};
pub use self::outcome::{RowOutcome, RowState};
use crate::Failure;

/// Runs `rows` in their order, as many at a time as `policy` allows. Rows that were open before
/// must come first.
///
/// It gives the reason why it started no more rows, if there was one.
pub async fn run_rows<T, F: Future<Output = RowOutcome>>(
    policy: BatchPolicy,
    rows: impl IntoIterator<Item = (T, RowStart)>,
    mut run: impl FnMut(T) -> F,
) -> Option<Failure> {
    let mut admission = Admission::new(policy);
    let mut rows = rows.into_iter().peekable();
    let mut open = FuturesUnordered::new();
    loop {
        while let Some(ticket) = rows.peek().and_then(|(_, start)| admission.admit(*start)) {
            let running = rows.next().map(|(row, _)| run(row));
            open.extend(running.map(|running| async move { (ticket, running.await) }));
        }
        match open.next().await {
            Some((ticket, outcome)) => admission.finish(ticket, outcome),
            None => return admission.into_halt(rows.peek().is_some()),
        }
    }
}
