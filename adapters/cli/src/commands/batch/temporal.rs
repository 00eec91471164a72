//! `stepgraph batch` on Temporal.

use std::time::{Duration, Instant};

use indicatif::HumanDuration;
use stepgraph_engine::{FailureKind, Plan};
use stepgraph_schema::Rows;

use super::checks::Differences;
use super::options::Options;
use super::report;
use crate::error::Outcome;
use crate::input::EnvelopeFile;
use crate::live_run::Foreground;
use crate::live_run::temporal::{self, Temporal};
use crate::output::{Printer, Shape};
use crate::server_config::Servers;
use crate::terminal::console;

const LOG_INTERVAL: Duration = Duration::from_secs(3);

pub(super) fn submit(id: &str, loaded: &EnvelopeFile, rows: &Rows, options: &Options) -> Outcome {
    let printer = Printer::new(&options.live.output, Shape::default())?;
    let batch_options = options.for_batch(
        loaded
            .path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
    )?;
    let plan = Plan::compile(rows.command());
    let rate = options.live.servers.given_rate(&plan)?;
    let temporal = Temporal::connect(&options.temporal.cluster)?;
    let foreground = Foreground::new(Servers::new(), printer, Default::default())?;
    let preparing = temporal.cluster.prepare_batch(id, rows, &batch_options);
    let mut prepared = temporal.wait_for(&foreground, preparing)?;
    let preview = prepared.preview();
    if options.dry_run {
        let printer = foreground.into_printer();
        return report::dry_run(loaded, rows, options, preview, ("batchId", id), &printer);
    }
    report::announce(preview, &Differences::default(), options.reload);
    if preview.starts + preview.retries > 0 && !options.yes {
        foreground.confirm_sensitive(rows.command())?;
    }
    if let Some((server, rate)) = rate {
        prepared = prepared.rate_limit(server, rate);
    }
    let submitted = temporal.wait_for(&foreground, prepared.submit(handover_log()));
    let mut batch = submitted.map_err(|failure| match failure.kind {
        FailureKind::Interrupted(_) => {
            failure.advise("the sheet was not fully handed over; type the command again")
        }
        _ => failure,
    })?;
    let interruption = match batch_options.stop_policy.detach {
        true => (temporal.wait_for(&foreground, batch.refresh(|_| ()))).map(|()| None)?,
        false => temporal.follow(&foreground, &mut batch, |_| ())?,
    };
    if interruption.is_some() && batch_options.stop_policy.cancel_on_interrupt {
        temporal.cancel_after_signal(&foreground, id, &mut batch)?;
    }
    let printer = foreground.into_printer();
    temporal::warn_of_dropped_rows(&batch);
    let mut ended = batch.into_results()?;
    if let Some(halt) = ended
        .halt
        .as_mut()
        .filter(|halt| halt.kind == FailureKind::Auth)
    {
        halt.advice = Some("check the workers' credentials for that server".into());
    }
    if ended.ledger.is_running() {
        let kept = temporal.cluster.retention().map(|time| {
            format!(
                " Temporal keeps the result of a row for {} after it is done.",
                HumanDuration(time)
            )
        });
        console::message(format_args!(
            "The batch goes on without this process. Type the command again to follow it.{}",
            kept.unwrap_or_default()
        ));
    }
    let code = report::results(&ended, temporal.arguments(id), &printer);
    Ok(interruption.map_or(code, |signal| signal.kind.exit_code().into()))
}

/// No row starts before all are handed over, which takes a while for a large sheet.
fn handover_log() -> impl FnMut(usize, usize) {
    let mut logged = Instant::now();
    move |done, total| {
        if logged.elapsed() >= LOG_INTERVAL {
            logged = Instant::now();
            console::message(format_args!(
                "progress: {done} of {total} rows handed to Temporal"
            ));
        }
    }
}
