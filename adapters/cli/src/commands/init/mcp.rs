//! The envelope for an MCP server, from the schemas of its tools.

use serde_json::{Map, Value, json};

use super::tool_schema::{Property, flag_name, properties};
use super::{Commented, Draft};

pub(super) const OUTPUT_HELP: &str =
    "A file, or a folder ending in /; without it the link is only printed";
pub(super) const STATES_COMMENT: &str = "Where the reply has the job's state, and what means done. States such as\n\
                                         failed, error and cancelled end the run; `pollFailValues` names others.";
pub(super) const TIMING_COMMENT: &str =
    "After a timeout the job is not lost: `stepgraph resume` waits again.";
pub(super) const DOWNLOAD_COMMENT: &str =
    "Saves the file. `url` says where the last reply has its link.";
pub(super) const FILE_URL: &str = "https://files.example.com/result.bin";

const DONE_STATES: [&str; 6] = [
    "success",
    "succeeded",
    "completed",
    "complete",
    "done",
    "finished",
];
const JOB_IDS: [&str; 6] = [
    "job-id",
    "task-id",
    "run-id",
    "request-id",
    "operation-id",
    "jobid",
];
/// Names that a tool's argument cannot have as a flag.
const TAKEN_NAMES: [&str; 4] = ["output", "dry-run", "yes", "help"];

/// The envelope for the demo server, which runs as it is.
pub(super) fn demo() -> Draft {
    let server =
        json!({"mcpServers": {"demo": {"command": "${STEPGRAPH}", "args": ["demo-server"]}}});
    let server = Commented::from(server).comment(
        "mcpServers",
        "The demo server that is built in. `stepgraph init --help` says how to wrap your own.",
    );
    let tools = crate::commands::demo_server::tool_list();
    let [submit, poll] = [0, 1].map(|index| tools.get(index).unwrap_or(&Value::Null));
    draft(server, submit, Some(poll))
}

pub(super) fn draft(server: Commented, submit: &Value, poll: Option<&Value>) -> Draft {
    let mut flags = Flags::default();
    let inputs = properties(&submit["inputSchema"]);
    let args: Map<_, _> = inputs.iter().map(|input| flags.add(input)).collect();
    let step = json!({"id": "submit", "tool": submit["name"], "args": args});
    let mut steps = vec![
        Commented::from(step)
            .note("Starts the job. A flag that is not given is left out of `args`."),
    ];
    let mut replies = vec![(submit, json!({"content": {"ok": true}}))];
    let mut expect = json!({"exit": 0});

    if let Some(poll) = poll {
        let guess = Guess::new(submit, poll);
        steps.extend(guess.steps(poll, &args, &mut flags));
        let Guess {
            id, state, link, ..
        } = &guess;
        let finished = json!({state: guess.done.first(), link: FILE_URL});
        replies = vec![
            (submit, json!({"content": {id: "J1"}})),
            (poll, json!({"content": {state: "running"}, "times": 2})),
            (poll, json!({"content": finished})),
        ];
        (flags.declared).insert("output".into(), json!({"description": OUTPUT_HELP}));
        flags.argv.push("--output=out/".into());
        expect["files"] = json!(["out/result.bin"]);
    }

    let mut tools = json!({});
    for (tool, reply) in replies {
        let name = tool["name"].as_str().unwrap_or_default();
        let calls = &mut expect["calls"][name];
        *calls = (calls.as_u64().unwrap_or(0) + reply["times"].as_u64().unwrap_or(1)).into();
        match &mut tools[name] {
            Value::Array(earlier) => earlier.push(reply),
            none => *none = json!([reply]),
        }
    }
    let tool = submit["name"].as_str().unwrap_or_default();
    let mut command = Commented::from(json!({
        "description": format!("Start a job with {tool}, and wait for its result"),
        "flags": flags.declared,
    }));
    command.insert("pipeline", Commented::list(steps));
    Draft {
        server,
        command,
        argv: flags.argv,
        script: Commented::from(json!({"tools": tools, "expect": expect})).comment(
            "tools",
            "Each tool's replies, in order. Replace them with real ones from `stepgraph call`.",
        ),
    }
}

#[derive(Default)]
struct Flags {
    declared: Map<String, Value>,
    /// The required ones, with example values.
    argv: Vec<String>,
}

impl Flags {
    /// Declares a flag for `input`, and gives the member of `args` that sends it.
    fn add(&mut self, input: &Property<'_>) -> (String, Value) {
        let mut name = flag_name(input.name).unwrap_or("value".to_owned());
        while TAKEN_NAMES.contains(&&*name) || self.declared.contains_key(&name) {
            name += "-arg";
        }
        if input.is_required {
            self.argv.push(format!("--{name}={}", input.example()));
        }
        self.declared.insert(name.clone(), input.to_flag());
        (input.name.to_owned(), format!("$flag.{name}").into())
    }
}

/// The likeliest names in the replies, which few tools describe.
struct Guess {
    /// The poll's argument that takes the job's id.
    id_argument: Option<String>,
    /// The key of that id in the submit's reply.
    id: String,
    state: String,
    done: Vec<Value>,
    link: String,
}

impl Guess {
    fn new(submit: &Value, poll: &Value) -> Self {
        let submitted = properties(&submit["inputSchema"]);
        let mut inputs = properties(&poll["inputSchema"]);
        inputs.sort_by_key(|input| {
            let is_shared = submitted.iter().any(|other| other.name == input.name);
            let is_id = input.ends_with(&["id"]);
            (
                !input.ends_with(&JOB_IDS),
                is_shared,
                !input.is_required,
                !is_id,
            )
        });
        let id_argument = inputs.first().map(|input| input.name);

        let started = properties(&submit["outputSchema"]);
        let id = (started.iter().find(|key| Some(key.name) == id_argument))
            .or_else(|| started.iter().find(|key| key.ends_with(&JOB_IDS)))
            .or_else(|| started.iter().find(|key| key.ends_with(&["id"])));

        let outputs = properties(&poll["outputSchema"]);
        let output = |endings: &[&str]| outputs.iter().find(|key| key.ends_with(endings));
        let state = output(&["status", "state"]);
        let description = poll["description"].as_str().unwrap_or_default();
        let words = description.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let is_done = |word: &&str| DONE_STATES.contains(&&*word.to_lowercase());
        let choices = state.into_iter().flat_map(Property::choices);
        let listed = choices.filter_map(Value::as_str).filter(is_done);
        let mut done: Vec<_> = listed.map(Value::from).collect();
        if done.is_empty() {
            done = DONE_STATES.map(Value::from).into();
        }
        let mut links = words.filter(|word| word.ends_with("Url") || word.ends_with("_url"));
        let link = output(&["url", "uri", "link"]).map(|key| key.name);
        Self {
            id_argument: id_argument.map(str::to_owned),
            id: path_segment(id.map(|key| key.name).or(id_argument), "jobId"),
            state: path_segment(state.map(|key| key.name), "status"),
            done,
            link: path_segment(link.or_else(|| links.next()), "url"),
        }
    }

    /// The poll and the download. The poll's other arguments share the flags in `submitted`.
    fn steps(
        &self,
        poll: &Value,
        submitted: &Map<String, Value>,
        flags: &mut Flags,
    ) -> [Commented; 2] {
        let mut args = Map::new();
        for input in properties(&poll["inputSchema"]) {
            if Some(input.name) == self.id_argument.as_deref() {
                args.insert(
                    input.name.into(),
                    format!("$step.submit.{}", self.id).into(),
                );
            } else if input.is_required {
                let shared = submitted.get(input.name).cloned();
                args.insert(
                    input.name.into(),
                    shared.unwrap_or_else(|| flags.add(&input).1),
                );
            }
        }
        let wait = json!({
            "id": "wait", "tool": poll["name"], "args": args,
            "pollUntilField": self.state, "pollUntilValue": self.done,
            "pollIntervalSec": 2, "pollTimeoutSec": 300,
        });
        let link = format!("$step.wait.{}", self.link);
        let download = json!({"type": "download", "url": link, "outputFlag": "output"});
        [
            Commented::from(wait)
                .note(
                    "Asks until the job is done. The names in the replies are guesses from here on:\n\
                     compare them with what `stepgraph call` prints.",
                )
                .comment("pollUntilField", STATES_COMMENT)
                .comment("pollIntervalSec", TIMING_COMMENT),
            Commented::from(download).note(DOWNLOAD_COMMENT),
        ]
    }
}

/// `name`, if a path reads it as one key of a reply's content, and otherwise `usual`.
fn path_segment(name: Option<&str>, usual: &str) -> String {
    let is_plain = |name: &&str| {
        name.starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
            && (name.chars()).all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
            && !["content", "text", "raw"].contains(name)
    };
    name.filter(is_plain).unwrap_or(usual).to_owned()
}
