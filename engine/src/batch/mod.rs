//! A batch: many runs of one command, of which only some are open at a time.
//!
//! This is the part that local, simulated and Temporal batches share. Each row is an ordinary run.

mod admission;
mod outcome;
mod stored;

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

pub use self::admission::{Admission, BatchPolicy, CANCELLATION_POLICY, RowStart, Ticket};
pub use self::outcome::{RowOutcome, RowState};
use crate::{Failure, FailureKind};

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
            Some((ticket, outcome)) => admission.finish(ticket, outcome.failure),
            None => return admission.into_halt(rows.peek().is_some()),
        }
    }
}

/// The exit code of the command line. `held` of the pending rows were held back on purpose.
pub fn batch_exit_code(
    counts: &BTreeMap<RowState, usize>,
    held: usize,
    halt: Option<&Failure>,
) -> u8 {
    let count = |state| counts.get(&state).copied().unwrap_or_default();
    let needs_attention = [RowState::Failed, RowState::Changed, RowState::Cancelled];
    let kind = match halt.map(|halt| halt.kind) {
        Some(
            kind @ (FailureKind::Interrupted(_)
            | FailureKind::Auth
            | FailureKind::Download
            | FailureKind::Invalid),
        ) => kind,
        _ if count(RowState::Unknown) > 0 => FailureKind::Unknown,
        Some(kind @ (FailureKind::Failed | FailureKind::Cancelled)) => kind,
        _ if needs_attention.into_iter().any(|state| count(state) > 0) => FailureKind::Failed,
        _ if count(RowState::Running) > 0 || count(RowState::Pending) > held => {
            FailureKind::Pending
        }
        _ => return 0,
    };
    kind.exit_code()
}
