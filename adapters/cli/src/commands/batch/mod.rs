//! `stepgraph batch`.

mod checks;
mod options;
mod report;
#[cfg(feature = "temporal")]
mod temporal;

use std::ffi::OsString;

use clap::{ArgMatches, FromArgMatches, ValueHint};
use serde_json::Value;
use stepgraph_engine::Plan;
use stepgraph_live::BatchPreview;
use stepgraph_schema::Rows;

use self::options::Options;
use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile};
use crate::live_run::Foreground;
use crate::live_run::origin::Origin;
use crate::options::{TrailingArgs, json_format_is_requested, report_envelope_usage};
use crate::output::{Printer, Shape, errors};
use crate::terminal::console;

#[derive(clap::Args)]
#[command(
    override_usage = "stepgraph batch --rows FILE [OPTIONS] ENVELOPE [COMMAND WORDS] [FLAGS]"
)]
#[command(after_help = "\
A column sets the flag of its name. Flags on the command line are the rows' defaults, and {COLUMN} \
in one stands for the row's cell. Typing the command again is safe: it skips the rows that are \
done, continues the open ones and starts the new ones. With --batch-id, workers on Temporal run the rows, \
and finish them also after --detach.")]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// The envelope file, then a command's words and flags; --help after it lists them
    #[arg(value_name = "ENVELOPE", required = true, trailing_var_arg = true, value_hint = ValueHint::FilePath)]
    line: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.options.live.log.apply();
    parse(args).map_err(|error| errors::echo_json_if(json_format_is_requested(), error))
}

fn parse(args: &Args) -> Outcome {
    let tail = TrailingArgs::split(&args.line)?;
    let loaded =
        input::load_envelope(tail.file).map_err(|error| match input::is_sheet(tail.file) {
            true => Error::invalid(format!(
                "{} is a sheet, and not an envelope",
                tail.file.display()
            ))
            .advise("put --rows before it"),
            false => error,
        })?;
    let merge = |matches: &ArgMatches| {
        let later = Options::from_arg_matches(matches).map_err(Error::rendered)?;
        Ok::<_, Error>(args.options.clone().merge(later))
    };
    let mut unread = None;
    let read_sheet = |matches: &ArgMatches| {
        let sheet = merge(matches).and_then(|options| options.read_sheet());
        sheet.map_err(|error| unread.insert(error).failure.message.clone())
    };
    let late_options = tail.options::<Options>("batch");
    let invoked =
        (loaded.envelope).invoke_rows_with(&tail.words, read_sheet, &loaded.host(), &late_options);
    let (rows, matches) = match invoked {
        Ok(parsed) => parsed,
        Err(usage) => return unread.map_or_else(|| report_envelope_usage(&usage), Err),
    };
    let options = merge(&matches)?;
    options.live.log.apply();
    console::warnings(rows.command().warnings());
    rows.warnings().iter().for_each(console::warn);
    #[cfg(feature = "temporal")]
    if let Some(id) = options.temporal.batch_id(None)? {
        return temporal::submit(id, &loaded, &rows, &options);
    }
    start(&loaded, &rows, &options)
}

fn start(loaded: &EnvelopeFile, rows: &Rows, options: &Options) -> Outcome {
    let (live, path) = (&options.live, options.ledger()?);
    let printer = Printer::new(&live.output, Shape::default())?;
    let origin = Origin::new(&loaded.path, &live.servers, &Default::default());
    let plan = Plan::compile(rows.command());
    if options.dry_run {
        checks::compare_with_ledger(&path, rows, &origin.to_json())?;
        let preview = BatchPreview::new(rows, &path, &options.for_batch(Value::Null)?)?;
        let store = ("ledger", &*path.to_string_lossy());
        return report::dry_run(loaded, rows, options, &preview, store, &printer);
    }
    let servers = live.servers.for_plan(loaded, &plan)?;
    let batch_options = options.for_batch(checks::host(&origin, &servers))?;
    let differences = checks::compare_with_ledger(&path, rows, &batch_options.host)?;
    let foreground = Foreground::new(servers, printer, live.connections)?;
    let mut foreground = foreground.detaching(batch_options.stop_policy.detach);
    let rule = checks::protect(options.rows()?, &loaded.path, &path);
    foreground.runner = foreground.runner.restrict_outputs(rule);
    let host = loaded.host();
    let batch = (foreground.runner).start_batch(rows, &host, &path, &batch_options)?;
    let preview = batch.preview();
    report::announce(preview, &differences, options.reload);
    if preview.starts + preview.retries > 0 && !options.yes {
        foreground.confirm_sensitive(rows.command())?;
    }
    let ended = foreground.execute_batch(&plan, batch, |_| ());
    let printer = foreground.into_printer();
    let arguments = errors::run_argument(&path.to_string_lossy());
    Ok(report::results(&ended?, arguments, &printer))
}
