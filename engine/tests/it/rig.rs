//! Steps a machine by hand against queued answers, jumping from one moment to the next.

use std::collections::{BTreeMap, VecDeque};
use std::io::Cursor;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{
    AttemptId, Cause, Download, Effect, Event, Failure, Fault, HttpCall, HttpResponse, Machine,
    Notice, Plan, Recording, Replayed, Reply, Report, Request, Resume, Save, Signal, StopPolicy,
    Update,
};
use stepgraph_schema::{Envelope, Invocation};

/// The name under which downloads are answered and counted. Likewise `SAVE`, `TASK` and `READ`.
pub(crate) const GET: &str = "GET";
pub(crate) const SAVE: &str = "SAVE";
pub(crate) const TASK: &str = "TASK";
pub(crate) const READ: &str = "READ";

#[derive(Clone)]
pub(crate) struct Answer {
    /// `None` never comes.
    outcome: Option<Result<Reply, Fault>>,
    delay: Duration,
    updates: Vec<Update>,
}

impl Answer {
    pub(crate) fn of(outcome: Option<Result<Reply, Fault>>) -> Self {
        Self {
            outcome,
            delay: Duration::ZERO,
            updates: Vec::new(),
        }
    }

    pub(crate) fn after(self, seconds: f64) -> Self {
        Self {
            delay: Duration::from_secs_f64(seconds),
            ..self
        }
    }

    pub(crate) fn reporting(mut self, update: Update) -> Self {
        self.updates.push(update);
        self
    }
}

pub(crate) fn raw(result: Value) -> Answer {
    Answer::of(Some(Ok(Reply::result(result))))
}

pub(crate) fn text(text: &str) -> Answer {
    raw(json!({"content": [{"type": "text", "text": text}]}))
}

pub(crate) fn content(content: Value) -> Answer {
    text(&content.to_string())
}

pub(crate) fn status(status: &str) -> Answer {
    content(json!({"status": status, "url": "https://files.test/a.csv"}))
}

/// A finished job's status with this link.
pub(crate) fn link(url: &str) -> Answer {
    content(json!({"status": "SUCCESS", "url": url}))
}

/// The replies of submits that start the jobs `J0`, `J1` and so on.
pub(crate) fn job_ids(count: usize) -> impl Iterator<Item = Answer> {
    (0..count).map(|number| content(json!({"jobId": format!("J{number}")})))
}

pub(crate) fn tool_error(text: &str) -> Answer {
    raw(json!({"isError": true, "content": [{"type": "text", "text": text}]}))
}

pub(crate) fn fault(cause: Cause) -> Answer {
    Answer::of(Some(Err(Fault::new(cause, format!("{cause:?}")))))
}

pub(crate) fn busy(retry_after: u64) -> Answer {
    let fault = Fault::new(Cause::Http(429), "HTTP 429")
        .retry_after(Some(Duration::from_secs(retry_after)));
    Answer::of(Some(Err(fault)))
}

pub(crate) fn file() -> Answer {
    Answer::of(Some(Ok(Reply::file("out/a.csv", 10))))
}

pub(crate) fn silence() -> Answer {
    Answer::of(None)
}

pub(crate) fn invoke(command: &Value, argv: &[&str]) -> Invocation {
    let mut command = command.clone();
    if command.get("flags").is_none() {
        command["flags"] = json!({"output": {"pipelineLocal": true, "default": "out/"}});
    }
    let envelope = json!({"id": "s", "toolOverrides": {"job": command}}).to_string();
    let envelope = Envelope::parse("test.json", envelope.as_bytes()).unwrap();
    envelope
        .invoke(["job"].iter().chain(argv), &())
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Submit, then poll every 2 s for up to 300 s, then download.
pub(crate) fn export() -> Value {
    json!({"pipeline": [
        {"tool": "submit"},
        {"tool": "status", "args": {"id": "$step.0.jobId"}, "pollUntilField": "content.status", "pollUntilValue": "SUCCESS"},
        {"type": "download", "downloadURLField": "$step.1.url", "outputFlag": "output"},
    ]})
}

/// [`export`] with more fields on one step.
pub(crate) fn export_with(step: usize, fields: Value) -> Value {
    let mut command = export();
    command["pipeline"][step]
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    command
}

/// A for-each that submits, polls and downloads each of `items`, with more `fields`.
pub(crate) fn jobs(items: Value, fields: Value) -> Value {
    let mut step = json!({"forEach": items, "steps": [
        {"id": "job", "tool": "submit", "args": {"name": "$item", "n": "$index"}},
        {"id": "wait", "tool": "status", "args": {"id": "$step.job.jobId"}, "pollUntilField": "status", "pollUntilValue": "SUCCESS"},
        {"type": "download", "downloadURLField": "$step.wait.url", "outputFlag": "output"},
    ]});
    step.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    json!([step])
}

pub(crate) struct Rig {
    pub(crate) invocation: Invocation,
    answers: BTreeMap<String, VecDeque<Answer>>,
    pub(crate) seed: u64,
    pub(crate) stop_at: Option<f64>,
    /// Further events for the next run, with their times.
    pub(crate) events: Vec<(f64, Event)>,
    pub(crate) policy: StopPolicy,
    pub(crate) journal: Vec<u8>,
    pub(crate) notices: Vec<Notice>,
    /// Each request with its name and its time since the run began or was resumed.
    sent: Vec<(String, f64, Request)>,
}

impl Rig {
    pub(crate) fn new(command: Value) -> Self {
        Self::with_flags(command, &[])
    }

    pub(crate) fn steps(steps: Value) -> Self {
        Self::new(json!({"pipeline": steps}))
    }

    pub(crate) fn with_flags(command: Value, argv: &[&str]) -> Self {
        let rig = Self {
            invocation: invoke(&command, argv),
            answers: BTreeMap::new(),
            seed: 7,
            stop_at: None,
            events: Vec::new(),
            policy: StopPolicy::default(),
            journal: Vec::new(),
            notices: Vec::new(),
            sent: Vec::new(),
        };
        rig.on("submit", [content(json!({"jobId": "J1"}))])
            .on("status", [status("SUCCESS")])
            .on(GET, [file()])
            .on(SAVE, [file()])
    }

    /// The last answer repeats.
    pub(crate) fn on(mut self, name: &str, answers: impl IntoIterator<Item = Answer>) -> Self {
        self.answers
            .insert(name.into(), answers.into_iter().collect());
        self
    }

    pub(crate) fn machine(&self) -> Result<Machine, Failure> {
        let plan = Plan::compile(&self.invocation.command);
        Machine::new(&plan, self.invocation.inputs.clone(), self.seed)
    }

    /// Runs to the end, and checks that the journal replays to the same report.
    pub(crate) fn run(&mut self) -> Report {
        let machine = self.machine().unwrap().stop_policy(self.policy);
        self.drive(machine.journaled(Value::Null))
    }

    pub(crate) fn resume(&mut self, adjust: impl FnOnce(&mut Resume)) -> Report {
        let mut resume = Resume::default();
        resume.command = Some(self.invocation.command.clone());
        resume.policy = self.policy;
        adjust(&mut resume);
        let replayed = Recording::read(self.journal.as_slice())
            .unwrap()
            .replay(|_, _| ())
            .unwrap();
        self.journal.truncate(replayed.intact_len() as usize);
        self.stop_at = None;
        self.drive(replayed.resume(resume).unwrap())
    }

    /// Resumes with `command` as the corrected envelope.
    pub(crate) fn reload(&mut self, command: Value) -> Report {
        self.invocation.command = invoke(&command, &[]).command;
        self.resume(|_| ())
    }

    /// Why a resume with `command` is refused.
    pub(crate) fn refused_reload(&self, command: Value) -> String {
        self.refused_resume(|resume| resume.command = Some(invoke(&command, &[]).command))
    }

    pub(crate) fn refused_resume(&self, adjust: impl FnOnce(&mut Resume)) -> String {
        let mut resume = Resume::default();
        adjust(&mut resume);
        let replayed = Recording::read(self.journal.as_slice()).unwrap();
        let resumed = replayed.replay(|_, _| ()).unwrap().resume(resume);
        resumed.unwrap_err().message
    }

    pub(crate) fn downloads<'a>(&'a self) -> Vec<&'a Download> {
        let download = |request: &'a Request| match request {
            Request::Download(download) => &**download,
            other => panic!("{other:?}"),
        };
        self.requests(GET).into_iter().map(download).collect()
    }

    pub(crate) fn http_calls<'a>(&'a self, method: &str) -> Vec<&'a HttpCall> {
        let call = |request: &'a Request| match request {
            Request::Http(call) => &**call,
            other => panic!("{other:?}"),
        };
        let requests = self.requests(&format!("HTTP {method}"));
        requests.into_iter().map(call).collect()
    }

    pub(crate) fn saves<'a>(&'a self) -> Vec<&'a Save> {
        let save = |request: &'a Request| match request {
            Request::Save(save) => &**save,
            other => panic!("{other:?}"),
        };
        self.requests(SAVE).into_iter().map(save).collect()
    }

    /// Keeps the header and this many records, as a crash would.
    pub(crate) fn crash_after(&mut self, records: usize) {
        let lines = self.journal.split_inclusive(|byte| *byte == b'\n');
        self.journal = lines.take(records + 1).flatten().copied().collect();
    }

    pub(crate) fn requests(&self, name: &str) -> Vec<&Request> {
        self.sent
            .iter()
            .filter(|sent| sent.0 == name)
            .map(|sent| &sent.2)
            .collect()
    }

    pub(crate) fn times(&self, name: &str) -> Vec<f64> {
        self.sent
            .iter()
            .filter(|sent| sent.0 == name)
            .map(|sent| sent.1)
            .collect()
    }

    pub(crate) fn count(&self, name: &str) -> usize {
        self.times(name).len()
    }

    pub(crate) fn arguments(&self, tool: &str) -> Vec<Value> {
        let arguments = |request: &Request| match request {
            Request::Call(call) => Value::clone(&call.arguments),
            other => panic!("{other:?}"),
        };
        self.requests(tool).into_iter().map(arguments).collect()
    }

    fn drive(&mut self, mut machine: Machine) -> Report {
        let mut now = Duration::ZERO;
        let events = self.events.drain(..);
        let mut due: Vec<_> = events
            .map(|(at, event)| (Duration::from_secs_f64(at), event))
            .collect();
        due.extend(
            self.stop_at
                .map(|at| (Duration::from_secs_f64(at), Event::Stop(Signal::Interrupt))),
        );
        loop {
            while let Some(effect) = machine.poll_effect() {
                match effect {
                    Effect::Send(attempt, request) => {
                        due.extend(self.answer(now, attempt, request))
                    }
                    Effect::Record { line, .. } => self.journal.extend(line),
                    Effect::Notice(notice) => self.notices.push(notice),
                    Effect::Finished(report) => return self.replayed(*report),
                    // Cancelled requests are answered all the same, and have to be ignored.
                    _ => {}
                }
            }
            let deadline = machine
                .deadline()
                .expect("an unfinished run has a deadline");
            let first = (0..due.len())
                .min_by_key(|place| due[*place].0)
                .filter(|place| due[*place].0 <= deadline);
            let event;
            (now, event) = first.map_or((deadline, Event::Tick), |place| due.remove(place));
            machine.handle(now, event);
        }
    }

    fn replayed(&self, report: Report) -> Report {
        let replayed = Recording::read(self.journal.as_slice())
            .unwrap()
            .replay(|_, _| ())
            .unwrap();
        assert_eq!(replayed.report(), Some(&report));
        // Dropping values changes no decision, and only the result of a run that failed.
        let mut lean = self.replay_low_memory().report().unwrap().clone();
        lean.parse_result();
        if report.failure.is_some() {
            lean.result.clone_from(&report.result);
        }
        assert_eq!(lean, report);
        report
    }

    pub(crate) fn replay_low_memory(&self) -> Replayed {
        let recording = Recording::read(Cursor::new(&self.journal)).unwrap();
        recording.replay_low_memory(false).unwrap()
    }

    fn answer(
        &mut self,
        now: Duration,
        attempt: AttemptId,
        request: Request,
    ) -> Vec<(Duration, Event)> {
        let name = match &request {
            Request::Call(call) => &*call.tool,
            Request::Http(call) => &format!("HTTP {}", call.method),
            Request::Download(_) => GET,
            Request::Save(_) => SAVE,
            Request::Task { .. } => TASK,
            Request::CancelTask { .. } => "CANCEL",
            _ => READ,
        };
        let queue = self
            .answers
            .get_mut(name)
            .unwrap_or_else(|| panic!("no answers for {name}"));
        let answer = if queue.len() > 1 {
            queue.pop_front()
        } else {
            queue.front().cloned()
        }
        .unwrap();
        self.sent.push((name.into(), now.as_secs_f64(), request));
        let updates = answer
            .updates
            .into_iter()
            .map(|update| (now, Event::Progress(attempt, update)));
        updates
            .chain(
                answer
                    .outcome
                    .map(|outcome| (now + answer.delay, Event::Settled(attempt, outcome))),
            )
            .collect()
    }
}

#[track_caller]
pub(crate) fn assert_fails(report: &Report, exit: u8, words: &str) {
    assert_eq!(report.exit_code(), exit, "{:?}", report.failure);
    let message = &report.failure.as_ref().unwrap().message;
    assert!(message.contains(words), "{message}");
}

#[track_caller]
pub(crate) fn assert_succeeds(report: &Report) {
    assert_eq!(report.failure, None);
}

pub(crate) fn job_of(report: &Report) -> Option<&str> {
    report.failure.as_ref()?.job_id.as_deref()
}

pub(crate) fn open_jobs(report: &Report) -> Vec<&str> {
    let ids = report.jobs.iter().map(|job| job.id.as_deref());
    ids.map(|id| id.unwrap_or("?")).collect()
}

pub(crate) fn response(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Answer {
    let mut response = HttpResponse::new(status, "https://api.test/v1/jobs/");
    let owned = |(name, value): &(&str, &str)| (name.to_string(), value.to_string());
    response.headers = headers.iter().map(owned).collect();
    response.body = body.to_string();
    Answer::of(Some(Ok(response.into())))
}

pub(crate) fn ok(body: Value) -> Answer {
    response(200, &[], body)
}
