//! What `stepgraph batch` says before its rows run, and after.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{Plan, RowState};
use stepgraph_live::{BatchPreview, EndedBatch};
use stepgraph_schema::Rows;

use super::checks::Differences;
use super::options::Options;
use crate::error::{Error, Outcome};
use crate::input::EnvelopeFile;
use crate::output::batch::{self, Summary};
use crate::output::{Printer, errors};
use crate::terminal::console;
use crate::terminal::progress::counts_to_json;
use crate::terminal::text::count_rows;

pub(super) fn announce(preview: &BatchPreview, differences: &Differences, reloads: bool) {
    preview.warnings.iter().for_each(console::warn);
    let has_begun_rows = preview.continues + preview.retries > 0;
    if differences.is_edited && has_begun_rows && !reloads {
        console::warn(
            "the command was edited; rows that have begun follow that only with --reload",
        );
    }
    if differences.has_other_servers
        && preview
            .counts
            .keys()
            .any(|state| *state != RowState::Pending)
    {
        console::warn(
            "a server has another address than last time; rows that are done stay done, and open \
             jobs are looked for at the new address",
        );
    }
    let retried = count_rows(preview.retries);
    match (preview.retries, preview.repeated_submits) {
        (0, _) => {}
        (_, 0) => console::message(format_args!("Retrying {retried}.")),
        (_, repeated) => console::message(format_args!(
            "Retrying {retried}. For {repeated} of them, that repeats a submit which the server \
             answered with an error."
        )),
    }
}

/// `store` is the key and the name of what keeps the batch's state.
pub(super) fn dry_run(
    loaded: &EnvelopeFile,
    rows: &Rows,
    options: &Options,
    preview: &BatchPreview,
    store: (&str, &str),
    printer: &Printer,
) -> Outcome {
    preview.warnings.iter().for_each(console::warn);
    let first = match preview.first_start.and_then(|index| rows.get(index)) {
        Some(row) => {
            let mut inputs = row.inputs(&loaded.host()).map_err(Error::rendered)?;
            inputs.timing = options.live.timing.0;
            let run = Plan::compile(rows.command()).preview(&inputs)?;
            json!({"key": row.key(), "line": row.line(), "run": run})
        }
        None => Value::Null,
    };
    console::message(format_args!(
        "{} would be submitted, {} continued and {} retried, of {}. Nothing was sent.",
        count_rows(preview.starts),
        preview.continues,
        preview.retries,
        rows.len(),
    ));
    printer.print(&json!({
        store.0: store.1,
        "rows": rows.len(),
        "submit": preview.starts,
        "continue": preview.continues,
        "retry": preview.retries,
        "held": preview.held,
        "states": counts_to_json(&preview.counts),
        "first": first,
    }))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the rows and the summary. `arguments` name the batch for `status` and `cancel`.
pub(super) fn results(ended: &EndedBatch, arguments: String, printer: &Printer) -> ExitCode {
    let mut summary = Summary::new(&ended.ledger, arguments, ended.held);
    let prints_rows = printer.owns_stdout() || !io::stdout().is_terminal();
    let printed = batch::print_rows(&ended.ledger, prints_rows.then_some(printer), &mut summary);
    if let Some(halt) = &ended.halt {
        batch::report_halt(halt);
    }
    if let Err(error) = printed {
        return errors::report(&error);
    }
    summary.report();
    ended.exit_code().into()
}
