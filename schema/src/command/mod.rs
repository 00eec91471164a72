//! One command of an envelope, read in full.

mod definition;
mod uses;

use std::sync::Arc;

pub use uses::{ArgumentUse, ArgumentValue, ToolUse};

use crate::Diagnostics;
use crate::flags::{Constraint, Flag, Flags};
use crate::json::{Entry, Fields, Node, Place, Unknown};
use crate::model::{Action, Call, Operation, OutputFormat, Pipeline, Step, Template, Tool};
use crate::parse::{Defaults, Parser};

#[rustfmt::skip]
pub(crate) const COMMAND_FIELDS: &[&str] = &[
    "cliName", "cliAliases", "group", "description", "example", "hidden", "flags", "pipeline",
    "serverOverride", "bodyWrapper", "mutuallyExclusive", "requireOneOf", "requireTogether",
    "rejectPositional", "isSensitive", "redirectTo", "outputFormat", "result", "jobId",
];
pub(crate) const OUTPUT_FORMAT_FIELDS: &[&str] = &["drop", "rename", "columns"];

/// What calls name when their envelope names no server.
pub(crate) const UNNAMED_SERVER: &str = "default";

/// A command whose flags, steps and templates have passed every static check. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Command {
    about: Arc<About>,
    pipeline: Arc<Pipeline>,
    pub(crate) warnings: Arc<Diagnostics>,
}

#[derive(Debug)]
struct About {
    words: Vec<String>,
    /// The key in `commands`.
    label: String,
    description: String,
    example: String,
    sensitive: bool,
    server: Arc<str>,
    server_is_implied: bool,
    flags: Flags,
    source: Place,
    /// Where each call is written, in the order of the pipeline.
    calls: Vec<Place>,
    api_downloads: Vec<Place>,
    /// The API of the HTTP calls that name none.
    api: Option<Arc<str>>,
}

impl Command {
    /// The words that choose it.
    pub fn words(&self) -> &[String] {
        &self.about.words
    }

    /// Its `description`, which may be empty.
    pub fn description(&self) -> &str {
        &self.about.description
    }

    /// Whether it should run only after a confirmation.
    pub fn is_sensitive(&self) -> bool {
        self.about.sensitive
    }

    /// The name of the server that its calls go to, unless a step names another.
    ///
    /// For a command without tool calls it is its API. If the envelope declares no server, this is the overlay's `id`, or else `default`.
    pub fn server(&self) -> &str {
        &self.about.server
    }

    /// Whether it has no `serverOverride`, so that the only server there is may stand in.
    pub fn server_is_implied(&self) -> bool {
        self.about.server_is_implied
    }
}

// For the other stepgraph crates.
#[doc(hidden)]
impl Command {
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// The warnings to show before it runs.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    pub fn flags(&self) -> &[Flag] {
        &self.about.flags.all
    }

    pub fn constraints(&self) -> &[Constraint] {
        &self.about.flags.constraints
    }

    pub(crate) fn flag_set(&self) -> &Flags {
        &self.about.flags
    }

    pub(crate) fn example(&self) -> &str {
        &self.about.example
    }

    /// Where its calls are written, and the downloads that name an API.
    pub(crate) fn steps_with_servers(&self) -> impl Iterator<Item = Node<'_>> {
        (self.about.calls.iter().chain(&self.about.api_downloads)).map(Place::node)
    }

    /// Where its `serverOverride` and its steps' `server` are written.
    pub(crate) fn named_servers(&self) -> impl Iterator<Item = Node<'_>> {
        let steps = self
            .steps_with_servers()
            .filter_map(|step| step.get("server"));
        let own = self.about.source.node().get("serverOverride");
        own.into_iter().chain(steps)
    }

    /// Reads a member of `commands`. The result is usable only if `report` gets no error.
    pub(crate) fn read(
        entry: &Entry<'_>,
        words: Vec<String>,
        defaults: Defaults,
        report: &mut Diagnostics,
    ) -> Option<Self> {
        let fields = entry.value.fields(COMMAND_FIELDS, Unknown::Warn, report)?;
        check_naming_fields(&fields, report);
        let mut flags = Flags::read(&fields, report);
        let server_is_implied = fields.word("serverOverride", report).is_none();

        let errors = report.errors();
        let mut parser = Parser::new(&mut flags, defaults.clone(), report);
        let pipeline = read_pipeline(entry, &fields, &mut parser);
        // A step with an error may not have been read to its end.
        if fields.filled("pipeline").is_some() && parser.report.errors() == errors {
            parser.warn_of_unread_flags(&fields);
        }
        let (calls, api_downloads) = (parser.calls, parser.api_downloads);
        let first_named = || calls.first()?.node().get_word("server").map(Arc::from);
        let has_tools = calls
            .iter()
            .any(|call| call.node().get_word("tool").is_some());
        let server = match has_tools || pipeline.as_ref().is_some_and(|pipeline| pipeline.plain) {
            true => defaults.server,
            false if calls.is_empty() => defaults.api.clone().or(defaults.server),
            false => defaults
                .api
                .clone()
                .or_else(first_named)
                .or(defaults.server),
        };
        let about = About {
            words,
            label: entry.name.to_string(),
            description: fields.word("description", report).unwrap_or_default(),
            example: fields.word("example", report).unwrap_or_default(),
            sensitive: fields.is_on("isSensitive", report),
            server: server
                .or_else(first_named)
                .unwrap_or_else(|| UNNAMED_SERVER.into()),
            server_is_implied,
            flags,
            source: entry.value.place(),
            calls,
            api_downloads,
            api: defaults.api,
        };
        Some(Self {
            about: Arc::new(about),
            pipeline: Arc::new(pipeline?),
            warnings: Arc::default(),
        })
    }
}

/// These were read leniently when the envelope was skimmed.
fn check_naming_fields(fields: &Fields<'_>, report: &mut Diagnostics) {
    for name in ["cliName", "group", "redirectTo"] {
        fields.word(name, report);
    }
    for name in ["hidden", "rejectPositional"] {
        fields.is_on(name, report);
    }
    fields.words("cliAliases", report);
}

fn read_pipeline(
    entry: &Entry<'_>,
    fields: &Fields<'_>,
    parser: &mut Parser<'_>,
) -> Option<Pipeline> {
    let list = fields.filled("pipeline");
    let steps = match list {
        Some(list) => parser.pipeline(list),
        None => plain_call(entry, parser).map(|step| vec![step]),
    };
    let unwrappable = list.is_some() || fields.filled("flags").is_none();
    if let Some(wrapper) = fields.filled("bodyWrapper").filter(|_| unwrappable) {
        parser
            .report
            .warning(wrapper, "this `bodyWrapper` has no effect")
            .help("it wraps the flags of a plain command; in a pipeline, nest the step's `args`");
    }
    let result = fields.get("result").and_then(|node| parser.template(node));
    let job_id = fields
        .filled("jobId")
        .and_then(|node| parser.template(node));
    let output_format = read_output_format(fields, parser.report).unwrap_or_default();
    Some(Pipeline {
        steps: steps?,
        plain: list.is_none(),
        result,
        job_id,
        output_format,
    })
}

fn plain_call(entry: &Entry<'_>, parser: &mut Parser<'_>) -> Option<Step> {
    parser.plain_call();
    if entry.name.trim().is_empty() {
        parser.report.error(
            entry.key,
            "a command without a `pipeline` needs its tool's name as key",
        );
    }
    // Under a misspelt `pipeline`, the label would be called as a tool.
    let holds_steps = |field: &Entry<'_>| {
        !field.name.eq_ignore_ascii_case("result")
            && field.value.items().any(|item| {
                item.get("tool").is_some() || item.get("method").and(item.get("url")).is_some()
            })
    };
    if let Some(stray) = entry.value.entries().find(holds_steps) {
        parser
            .report
            .error(stray.key, "these steps would not run")
            .help("call this field `pipeline`");
    }
    Some(Step::bare(Action::Call(Box::new(Call {
        operation: Operation::Tool(Tool {
            server: parser.own_server(entry.key)?,
            name: Arc::from(&*entry.name),
            args: Template::Arguments,
        }),
        idempotent: false,
        check_success: true,
        fail_when: None,
        fail_message: None,
        retry_when: None,
        poll: None,
        paginate: None,
        idempotency_key: None,
        lookup: None,
        cancel: None,
    }))))
}

fn read_output_format(command: &Fields<'_>, report: &mut Diagnostics) -> Option<OutputFormat> {
    let fields =
        command
            .filled("outputFormat")?
            .fields(OUTPUT_FORMAT_FIELDS, Unknown::Warn, report)?;
    let renames = fields.map("rename", report).into_iter();
    Some(OutputFormat {
        rename: renames
            .filter_map(|entry| Some((entry.name.into_owned(), entry.value.word(report)?)))
            .collect(),
        drop: fields.words("drop", report),
        columns: fields.words("columns", report),
    })
}
