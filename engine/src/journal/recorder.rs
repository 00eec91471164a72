//! Turning the scheduler's inputs and outputs into records, and records back into inputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use stepgraph_schema::Command;

use super::format::{
    EffectRecord, EventRecord, Header, Record, ResultRecord, ResumeRecord, to_json,
};
use crate::rules::Rules;
use crate::scheduler::{Input, Output, PermitAnswer, ResumeInput, Scheduler};
use crate::time::Millis;
use crate::{
    AttemptId, Effect, Fault, FileName, Plan, Reply, Report, Request, Signal, StepId, Task,
    ToolCall, Update,
};

/// Remembers each working step's last call and result, so that neither is stored twice in a row.
#[derive(Default)]
pub(crate) struct Recorder {
    calls: BTreeMap<StepId, ToolCall>,
    http_calls: BTreeMap<StepId, Value>,
    results: BTreeMap<StepId, ResultRecord>,
}

pub(crate) fn header_line(scheduler: &Scheduler, host: &Value) -> Vec<u8> {
    let inputs = &scheduler.inputs;
    let each_to_json = |values: &Map<String, Value>| {
        values
            .iter()
            .map(|(name, value)| (name.clone(), to_json(value)))
            .collect()
    };
    line(&Header {
        version: scheduler.rules.version,
        envelope: to_json(&scheduler.plan.command().definition()),
        flags: each_to_json(&inputs.flags),
        arguments: each_to_json(&inputs.arguments),
        secrets: inputs.secrets.clone(),
        timing: inputs.timing.into(),
        file_prefix: inputs.file_prefix.clone(),
        policy: scheduler.policy,
        seed: format!("{:016x}", scheduler.seed),
        host: to_json(host),
    })
}

pub(super) fn plan_of(definition: &Value) -> Result<Plan, String> {
    let command = Command::from_definition(definition).map_err(|errors| errors.to_string())?;
    Ok(Plan::compile(&command))
}

/// The headers whose values differ, if two HTTP responses differ in nothing else. `Date` alone
/// would otherwise have every poll stored in full.
fn changed_headers(previous: &Value, result: &Value) -> Option<Map<String, Value>> {
    let (old, new) = (
        previous["headers"].as_object()?,
        result["headers"].as_object()?,
    );
    let keys = ["status", "url", "body", "redirected"];
    let is_same = keys.iter().all(|key| previous[key] == result[key]) && old.keys().eq(new.keys());
    let changed = new
        .iter()
        .filter(|(name, value)| old.get(*name) != Some(value));
    is_same.then(|| {
        changed
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    })
}

fn resume_record(resume: &ResumeInput) -> ResumeRecord {
    let adopt = resume.adopt.iter();
    ResumeRecord {
        version: Some(resume.rules.version),
        resend: resume.resend,
        resend_steps: resume.resend_steps.iter().map(StepId::to_string).collect(),
        adopt: adopt
            .map(|(id, given)| (id.to_string(), given.clone()))
            .collect(),
        restart_failed_jobs: resume.restart_failed_jobs,
        cancel: resume.cancel,
        policy: resume.policy,
        time: resume.unix_time,
        timing: resume.timing.into(),
        envelope: resume.plan.as_ref().map(|plan| plan.command().definition()),
    }
}

fn parse_step(id: &str) -> Result<StepId, &'static str> {
    StepId::parse(id).ok_or("it names no step")
}

fn resume_input(record: ResumeRecord) -> Result<ResumeInput, String> {
    let step = |id: &String| parse_step(id);
    let adopt = record.adopt.into_iter();
    Ok(ResumeInput {
        rules: Rules::of_version(record.version.unwrap_or(1)).ok_or("its version is unknown")?,
        resend: record.resend,
        resend_steps: record
            .resend_steps
            .iter()
            .map(step)
            .collect::<Result<_, _>>()?,
        adopt: adopt
            .map(|(id, given)| Ok((step(&id)?, given)))
            .collect::<Result<_, String>>()?,
        restart_failed_jobs: record.restart_failed_jobs,
        cancel: record.cancel,
        policy: record.policy,
        unix_time: record.time,
        timing: record.timing.into(),
        plan: record.envelope.as_ref().map(plan_of).transpose()?,
    })
}

fn line(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).unwrap_or_default();
    line.push(b'\n');
    line
}

impl From<ResultRecord> for Reply {
    fn from(result: ResultRecord) -> Self {
        match result {
            ResultRecord::Parsed(result) => Self::Result(result),
            ResultRecord::Large(result) => Self::LargeResult(result),
        }
    }
}

impl Recorder {
    /// Hands `input` to the scheduler, and gives its record with the report, if any.
    pub(crate) fn handle(
        &mut self,
        scheduler: &mut Scheduler,
        now: Millis,
        input: Input,
    ) -> (Option<Effect>, Option<Box<Report>>) {
        let ends_submit =
            matches!(&input, Input::Settled(attempt, _) if scheduler.is_submit(*attempt));
        let doubted = match &input {
            Input::Settled(attempt, _) => {
                Some(attempt.step).filter(|id| scheduler.is_in_doubt(*id))
            }
            _ => None,
        };
        let resumes = matches!(input, Input::Resume(_));
        let event = self.event(&input);
        let report = scheduler.handle(now, input);
        // The job that a lookup has found may not be listed for ever.
        let ends_submit = ends_submit || doubted.is_some_and(|id| !scheduler.is_in_doubt(id));
        let record = event.map(|event| {
            let effects = self.effects(&scheduler.outputs, report.as_deref());
            let effects = Some(effects).filter(|effects| !effects.is_empty());
            Effect::Record {
                line: line(&Record {
                    at: scheduler.now,
                    event,
                    effects,
                }),
                sync: resumes || ends_submit || scheduler.outputs.iter().any(needs_sync),
            }
        });
        (record, report)
    }

    /// `None` for what changes nothing that a replay could see.
    fn event(&mut self, input: &Input) -> Option<EventRecord> {
        Some(match *input {
            Input::Tick => EventRecord::Tick,
            Input::Settled(attempt, ref outcome) => self.outcome(attempt, outcome),
            Input::Progress(attempt, ref update) => match *update {
                Update::Connecting => EventRecord::Connecting(attempt),
                Update::Sending => EventRecord::Sending(attempt),
                Update::Validator(ref value) => EventRecord::Validator {
                    attempt,
                    value: value.clone(),
                },
                Update::Bytes { received, total } => EventRecord::Bytes {
                    attempt,
                    received,
                    total,
                },
                Update::Message(_) | Update::Warning(_) => return None,
            },
            Input::Permit(step, PermitAnswer::Granted { is_exhausted }) => EventRecord::Permit {
                step: step.to_string(),
                exhausted: is_exhausted,
            },
            Input::Permit(step, PermitAnswer::Deferred) => EventRecord::Deferred(step.to_string()),
            Input::Stop(Signal::Interrupt) => EventRecord::Interrupt,
            Input::Stop(Signal::Terminate) => EventRecord::Terminate,
            Input::Drain(signal) => EventRecord::Drain(signal),
            Input::SystemTime(time) => EventRecord::Time(time),
            Input::Resume(ref resume) => EventRecord::Resume(Box::new(resume_record(resume))),
            Input::JournalFailed(_) => return None,
        })
    }

    fn outcome(&mut self, attempt: AttemptId, outcome: &Result<Reply, Fault>) -> EventRecord {
        match outcome {
            Ok(Reply::Result(result)) => self.result(attempt, ResultRecord::Parsed(result.clone())),
            Ok(Reply::LargeResult(result)) => {
                self.result(attempt, ResultRecord::Large(result.clone()))
            }
            Ok(Reply::Task(task)) => EventRecord::Task {
                attempt,
                id: task.id.clone(),
                status: task.status.clone(),
                interval_ms: task.interval.map(Millis::from),
                session: task.session.clone(),
            },
            Ok(Reply::File { path, size }) => EventRecord::File {
                attempt,
                path: path.clone(),
                size: *size,
            },
            Err(fault) => EventRecord::Fault {
                attempt,
                cause: fault.cause,
                message: fault.message.clone(),
                retry_after_ms: fault.retry_after.map(Millis::from),
            },
        }
    }

    fn result(&mut self, attempt: AttemptId, result: ResultRecord) -> EventRecord {
        if self.results.get(&attempt.step) == Some(&result) {
            return EventRecord::Same(attempt);
        }
        let previous = self.results.insert(attempt.step, result.clone());
        let previous = previous.filter(|_| self.http_calls.contains_key(&attempt.step));
        if let (Some(ResultRecord::Parsed(old)), ResultRecord::Parsed(new)) = (&previous, &result)
            && let Some(headers) = changed_headers(old, new)
        {
            return EventRecord::SameBody { attempt, headers };
        }
        EventRecord::Reply { attempt, result }
    }

    /// The inverse of [`Self::event`].
    pub(super) fn read_event(
        &mut self,
        event: EventRecord,
        low_memory: bool,
    ) -> Result<Input, String> {
        let settled = |attempt, reply| Input::Settled(attempt, Ok(reply));
        Ok(match event {
            EventRecord::Tick => Input::Tick,
            EventRecord::Reply { attempt, result } => {
                settled(attempt, self.read_result(attempt.step, result, low_memory))
            }
            EventRecord::Same(attempt) => {
                settled(attempt, self.previous_reply(attempt, Map::new())?)
            }
            EventRecord::SameBody { attempt, headers } => {
                settled(attempt, self.previous_reply(attempt, headers)?)
            }
            EventRecord::Task {
                attempt,
                id,
                status,
                interval_ms,
                session,
            } => {
                let interval = interval_ms.map(Into::into);
                settled(
                    attempt,
                    Reply::Task(Task {
                        id,
                        status,
                        interval,
                        session,
                    }),
                )
            }
            EventRecord::File {
                attempt,
                path,
                size,
            } => settled(attempt, Reply::file(path, size)),
            EventRecord::Fault {
                attempt,
                cause,
                message,
                retry_after_ms,
            } => {
                let fault = Fault::new(cause, message).retry_after(retry_after_ms.map(Into::into));
                Input::Settled(attempt, Err(fault))
            }
            EventRecord::Permit { step, exhausted } => {
                let is_exhausted = exhausted;
                Input::Permit(parse_step(&step)?, PermitAnswer::Granted { is_exhausted })
            }
            EventRecord::Deferred(step) => {
                Input::Permit(parse_step(&step)?, PermitAnswer::Deferred)
            }
            EventRecord::Connecting(attempt) => Input::Progress(attempt, Update::Connecting),
            EventRecord::Sending(attempt) => Input::Progress(attempt, Update::Sending),
            EventRecord::Validator { attempt, value } => {
                Input::Progress(attempt, Update::Validator(value))
            }
            EventRecord::Bytes {
                attempt,
                received,
                total,
            } => Input::Progress(attempt, Update::Bytes { received, total }),
            EventRecord::Interrupt => Input::Stop(Signal::Interrupt),
            EventRecord::Terminate => Input::Stop(Signal::Terminate),
            EventRecord::Drain(signal) => Input::Drain(signal),
            EventRecord::Time(time) => Input::SystemTime(time),
            EventRecord::Resume(record) => Input::Resume(Box::new(resume_input(*record)?)),
        })
    }

    /// A large result stays unparsed only with `low_memory`, and only if it is a tool's.
    fn read_result(&mut self, step: StepId, mut result: ResultRecord, low_memory: bool) -> Reply {
        if let ResultRecord::Large(large) = &result
            && !(low_memory && self.calls.contains_key(&step))
        {
            result = ResultRecord::Parsed(large.to_value().into());
        }
        self.results.insert(step, result.clone());
        result.into()
    }

    /// The step's previous result, with other values for `headers`.
    fn previous_reply(
        &mut self,
        attempt: AttemptId,
        headers: Map<String, Value>,
    ) -> Result<Reply, String> {
        let result = self.results.get_mut(&attempt.step);
        let result = result.ok_or("it repeats a reply that never came")?;
        if !headers.is_empty() {
            let known = match result {
                ResultRecord::Parsed(result) => Arc::make_mut(result).get_mut("headers"),
                ResultRecord::Large(_) => None,
            };
            let known = known.and_then(Value::as_object_mut);
            known
                .ok_or("it repeats a reply that has no headers")?
                .extend(headers);
        }
        Ok(result.clone().into())
    }

    pub(super) fn effects<'a>(
        &mut self,
        outputs: &'a [Output],
        report: Option<&Report>,
    ) -> Vec<EffectRecord<'a>> {
        let effects = outputs.iter().filter_map(|output| match output {
            Output::Send {
                attempt, request, ..
            } => Some(self.request(*attempt, request)),
            Output::Cancel(attempt) => Some(EffectRecord::Cancel(*attempt)),
            Output::Skipped(step) => Some(EffectRecord::Skipped(step.to_string())),
            Output::Done(step) => {
                self.calls.remove(step);
                self.http_calls.remove(step);
                self.results.remove(step);
                Some(EffectRecord::Done(step.to_string()))
            }
            Output::Failed { failure, .. } => Some(EffectRecord::Failed {
                step: failure.step.map(|step| step.to_string()),
                kind: failure.kind.name(),
            }),
            Output::Notice(_) => None,
        });
        effects
            .chain(report.map(|report| EffectRecord::Exit(report.exit_code())))
            .collect()
    }

    fn request<'a>(&mut self, attempt: AttemptId, request: &'a Request) -> EffectRecord<'a> {
        match request {
            Request::Call(call) if self.calls.get(&attempt.step) == Some(call) => {
                EffectRecord::Again(attempt)
            }
            Request::Call(call) => {
                self.calls.insert(attempt.step, call.clone());
                EffectRecord::Call {
                    attempt,
                    server: &call.server,
                    tool: &call.tool,
                    arguments: &call.arguments,
                }
            }
            Request::Http(call) => {
                let request = call.to_json();
                match self.http_calls.insert(attempt.step, request.clone()) {
                    Some(previous) if previous == request => EffectRecord::Again(attempt),
                    _ => EffectRecord::Http {
                        attempt,
                        server: call.server.as_deref(),
                        request,
                    },
                }
            }
            Request::Task { server, id, .. } => EffectRecord::Task {
                attempt,
                server,
                id,
            },
            Request::CancelTask { server, id, .. } => EffectRecord::CancelTask {
                attempt,
                server,
                id,
            },
            Request::Resource { server, uri } => EffectRecord::Resource {
                attempt,
                server,
                uri,
            },
            Request::Download(download) => EffectRecord::Download {
                attempt,
                url: &download.url,
                output: &download.target.output,
            },
            Request::Save(save) => EffectRecord::Save {
                attempt,
                output: &save.target.output,
            },
        }
    }
}

/// Whether `output` starts a submit, or claims a path. Claims go by order, so after a lost record
/// another step could get the same path and replace the file.
fn needs_sync(output: &Output) -> bool {
    let Output::Send {
        request,
        repeatable,
        ..
    } = output
    else {
        return false;
    };
    let target = match request {
        Request::Download(download) => &download.target,
        Request::Save(save) => &save.target,
        _ => return !repeatable,
    };
    matches!(target.name, FileName::Chosen(_)) || !target.names_directory()
}
