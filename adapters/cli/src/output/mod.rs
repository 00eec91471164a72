//! Printing results and errors in the format that was asked for.

pub(crate) mod batch;
pub(crate) mod doubts;
pub(crate) mod errors;
mod fields;
mod grid;
mod jq;
mod outline;
mod rows;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stepgraph_engine::{FailureKind, Report};
use stepgraph_schema::Command;

use self::grid::Grid;
pub(crate) use self::grid::align;
use self::jq::Filter;
pub(crate) use self::jq::run_if_child as run_if_filter;
use self::outline::Outline;
use crate::error::Error;
use crate::terminal::{console, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Json,
    Raw,
    Ndjson,
    Table,
    Csv,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OutputOptions {
    /// Print the result in this format, and nothing else on stdout
    #[arg(long, short)]
    pub(crate) format: Option<Format>,
    /// Pass the result through a jq filter
    #[arg(long, value_name = "FILTER", allow_hyphen_values = true)]
    pub(crate) jq: Option<String>,
    /// Keep only these keys
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pub(crate) fields: Vec<String>,
}

impl OutputOptions {
    /// Stdout is to hold one format and nothing else.
    pub(crate) fn is_explicit(&self) -> bool {
        *self != Self::default()
    }

    /// These options and then the `later` ones, as if typed on one command line.
    pub(crate) fn merge(mut self, later: Self) -> Self {
        self.fields.extend(later.fields);
        Self {
            format: later.format.or(self.format),
            jq: later.jq.or(self.jq),
            fields: self.fields,
        }
    }

    pub(crate) fn wants_json_errors(&self) -> bool {
        self.format == Some(Format::Json)
    }
}

/// What the envelope says about a command's result.
#[derive(Default)]
pub(crate) struct Shape {
    /// The columns of a table, from `outputFormat`.
    pub(crate) columns: Vec<String>,
    /// The result is a pipeline's `{response, downloads}`.
    pub(crate) wrapped: bool,
}

impl Shape {
    pub(crate) fn of(command: &Command) -> Self {
        let pipeline = command.pipeline();
        Self {
            columns: pipeline.output_format.columns.clone(),
            wrapped: !pipeline.plain && pipeline.result.is_none(),
        }
    }
}

pub(crate) struct Printer {
    format: Format,
    owns_stdout: bool,
    filter: Option<Filter>,
    fields: Vec<String>,
    shape: Shape,
}

impl Printer {
    /// Fails on a bad filter, so make one before anything is sent.
    pub(crate) fn new(options: &OutputOptions, mut shape: Shape) -> Result<Self, Error> {
        let fields = options.fields.iter().map(|field| field.trim().to_owned());
        let fields: Vec<_> = fields.filter(|field| !field.is_empty()).collect();
        if !fields.is_empty() || options.jq.is_some() {
            shape.columns.clear();
        }
        Ok(Self {
            format: options.format.unwrap_or(Format::Json),
            owns_stdout: options.is_explicit(),
            filter: options.jq.as_deref().map(Filter::compile).transpose()?,
            fields,
            shape,
        })
    }

    /// Nothing but the result may go to stdout.
    pub(crate) fn owns_stdout(&self) -> bool {
        self.owns_stdout
    }

    /// Prints the result of a low-memory run, and parses it only for the options that need that.
    pub(crate) fn print_result(&self, report: &Report) -> Result<(), Error> {
        let json = text::EscapedJson(report.display_result());
        let is_unfiltered = self.filter.is_none() && self.fields.is_empty();
        let printed = match self.format {
            Format::Json if is_unfiltered => console::stream(format_args!("{json}\n")),
            Format::Ndjson if is_unfiltered => {
                self.print_lines(&report.display_result().to_string())
            }
            _ => {
                let mut report = report.clone();
                report.parse_result();
                return self.print(&report.result);
            }
        };
        printed.inspect_err(|_| show_unprinted(&json))
    }

    /// Prints the rows in the compact `json` as NDJSON, or else all of it.
    fn print_lines(&self, json: &str) -> Result<(), Error> {
        let (outline, result) = Outline::of(json).map_err(|cause| {
            Error::new(FailureKind::Failed, format!("cannot write NDJSON: {cause}"))
        })?;
        let rows = rows::find(self.subject(&result)).map(|list| outline.items(list));
        let lines = rows.map_or(vec![json], |rows| {
            rows.iter().map(|row| row.get()).collect()
        });
        console::stream(fmt::from_fn(|out| {
            (lines.iter()).try_for_each(|line| writeln!(out, "{}", text::escape_json_part(line)))
        }))
    }

    /// The part of `result` in which formats that need rows look for them.
    fn subject<'a>(&self, result: &'a Value) -> &'a Value {
        match self.shape.wrapped {
            true => rows::table_source(result, self.shape.columns.is_empty()),
            false => result,
        }
    }

    /// If `result` cannot be printed as asked it goes to stderr, for it may have been paid for.
    pub(crate) fn print(&self, result: &Value) -> Result<(), Error> {
        let printed = self.render(result).and_then(|text| {
            if io::stdout().is_terminal() {
                console::print(text::escape_block(&text).as_bytes())
            } else {
                console::print(text)
            }
        });
        printed.inspect_err(|_| show_unprinted(pretty(result)))
    }

    fn render(&self, result: &Value) -> Result<String, Error> {
        let mut result = Cow::Borrowed(result);
        let mut narrowed = None;
        if !self.fields.is_empty() {
            narrowed = fields::keep(result.to_mut(), &self.fields, self.shape.wrapped);
        }
        let Some(filter) = &self.filter else {
            let subject = match narrowed.and_then(|part| result.pointer(&part)) {
                Some(part) => part,
                None => self.subject(&result),
            };
            return self.format_value(&result, subject);
        };
        let outputs = filter.run(&result)?;
        match (self.format, outputs.as_slice()) {
            (Format::Ndjson, [Value::Array(items)]) => Ok(items.iter().map(compact).collect()),
            (Format::Ndjson, outputs) => Ok(outputs.iter().map(compact).collect()),
            (Format::Table | Format::Csv, [] | [_, _, ..]) => {
                let rows = outputs.into();
                self.format_value(&rows, &rows)
            }
            (_, outputs) => outputs
                .iter()
                .map(|one| self.format_value(one, one))
                .collect(),
        }
    }

    /// Formats that need rows look for them in `subject`, which is `value` or a part of it.
    fn format_value(&self, value: &Value, subject: &Value) -> Result<String, Error> {
        let columns = &self.shape.columns;
        Ok(match (self.format, value) {
            (Format::Json, _) => pretty(value),
            (Format::Raw, Value::String(text)) => format!("{text}\n"),
            (Format::Raw, _) => compact(value),
            (Format::Ndjson, _) => match rows::find(subject) {
                Some(rows) => rows.iter().map(compact).collect(),
                None => compact(value),
            },
            (Format::Table, _) => Grid::of(subject, columns).table(),
            (Format::Csv, _) => Grid::of(subject, columns).csv().map_err(|cause| {
                Error::new(FailureKind::Failed, format!("cannot write CSV: {cause}"))
            })?,
        })
    }
}

fn show_unprinted(result: impl Display) {
    console::message("This is the whole result, which could not be printed as asked:");
    console::message(result);
}

/// Indented JSON and a newline.
pub(crate) fn pretty(value: &Value) -> String {
    text::escape_json(format!("{value:#}\n"))
}

fn compact(value: &Value) -> String {
    text::escape_json(format!("{value}\n"))
}

#[cfg(test)]
mod tests;
