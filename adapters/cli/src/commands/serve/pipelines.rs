//! What each request of a client does with the runs.

use std::time::Duration;

use serde_json::Value;

use super::catalog::Entry;
use super::context::ServedRun;
use super::ending::{Ending, EndingKind, error_result};
use super::output_dir::OutputDir;
use super::records::RETENTION;
use super::run_tools;
use super::runs::{Runs, Standing};
use super::waiting::{Waited, Waiter};
use crate::error::Error;
use crate::mcp_server::service::{
    Call, Service, Task, TaskAction, TaskError, TaskRequest, TaskState, ToolResult,
};
use crate::output::errors;

pub(super) struct Pipelines<'a> {
    pub(super) runs: Runs<'a>,
    /// `--wait`.
    pub(super) wait: Option<Duration>,
}

impl<'a> Pipelines<'a> {
    fn folder(&self) -> Option<&'a OutputDir> {
        self.runs.context.folder.as_ref()
    }

    async fn call_command(&self, entry: &'a Entry, call: &Call) -> Result<ToolResult, Error> {
        loop {
            let served = (self.runs).take_or_start(entry, &call.arguments, self.wait.is_some())?;
            // A run that was taken over may turn out to have stopped before it sent anything.
            if let Some(result) = self.wait_for(&served, call, true).await? {
                return Ok(result);
            }
        }
    }

    async fn call_run_tool(&self, call: &Call) -> Result<ToolResult, Error> {
        let id = run_tools::run_id(&call.arguments)?;
        let served = self.runs.find(id).ok_or_else(run_tools::unknown_run)?;
        if call.tool == run_tools::WAIT {
            let result = self.wait_for(&served, call, self.hold(&served)).await?;
            return result.ok_or_else(run_tools::unknown_run);
        }
        let ending = self.runs.cancel(&served).await?;
        if !call.cancelled.is_closed() {
            self.runs.context.mark_delivered(&served, &ending);
        }
        let is_cancelled = ending.kind == EndingKind::Cancelled;
        let mut result = ending.into_result(self.folder());
        if is_cancelled {
            // It is what the caller asked for.
            let details = result.structured.take().unwrap_or_default();
            result.is_error = false;
            result.structured = Some(run_tools::cancelled(id, &details["error"]));
        } else {
            let note = "The run had ended before it could be cancelled. This is its result.";
            result.notes.push(note.to_owned());
        }
        Ok(result)
    }

    /// `None` if nothing is left of the run.
    async fn wait_for(
        &self,
        served: &ServedRun<'a>,
        call: &Call,
        is_holder: bool,
    ) -> Result<Option<ToolResult>, Error> {
        let waiter = Waiter {
            limit: self.wait,
            progress: Some(&call.progress),
            cancelled: &call.cancelled,
            is_holder,
        };
        Ok(match waiter.wait(&self.runs, served).await? {
            Waited::Ended(ending) => Some(ending.into_result(self.folder())),
            Waited::Running(progress) => Some(run_tools::still_running(
                &served.record.id,
                progress.as_deref(),
            )),
            Waited::Gone => None,
        })
    }

    /// Makes this process the holder of a run that has none, and tells whether it did.
    fn hold(&self, served: &ServedRun<'_>) -> bool {
        let is_free = |record: &_| {
            let records = self.runs.context.records.as_ref();
            records.filter(|records| !records.is_held(record))
        };
        let mut is_holder = false;
        if !served.record.is_delivered && is_free(&served.record).is_some() {
            self.runs.context.update(served, |record| {
                if let Some(records) = is_free(record) {
                    (record.holder, is_holder) = (records.holder(), true);
                }
            });
        }
        is_holder
    }

    /// A task stays held until its result is fetched, so an identical call is another job.
    fn start_command_task(&self, call: &Call) -> Result<Task, Error> {
        let entry = self.runs.context.catalog.get(&call.tool);
        let entry = entry.ok_or_else(|| Error::invalid("there is no such tool"))?;

        let served = self.runs.take_or_start(entry, &call.arguments, true)?;
        (self.runs.context).update(&served, |record| record.is_detached = true);
        match self.runs.advance(&served) {
            Ok(Standing::Active(active)) => active.set_abandoned(false),
            Ok(_) => {}
            Err(error) => {
                (self.runs.context).update(&served, |record| record.holder = None);
                return Err(error);
            }
        }
        Ok(self.describe_task(&served, TaskState::Working(None)))
    }

    async fn task_state(
        &self,
        served: &ServedRun<'a>,
        request: &TaskRequest<'_>,
    ) -> Result<TaskState, TaskError> {
        let unavailable = |error| TaskError::Unavailable(errors::to_text(&error).to_string());
        let ending = match request.action {
            TaskAction::GetStatus | TaskAction::GetResult => {
                match self.runs.advance(served).map_err(unavailable)? {
                    Standing::Active(active) => return Ok(TaskState::Working(active.message())),
                    Standing::Blocked => return Ok(TaskState::Working(None)),
                    Standing::Gone => return Err(TaskError::Unknown),
                    Standing::Ended(ending) => {
                        // A failure's text is in the status too.
                        if request.action == TaskAction::GetResult
                            || ending.kind != EndingKind::Succeeded
                        {
                            self.runs.context.mark_delivered(served, &ending);
                        }
                        ending
                    }
                }
            }
            TaskAction::AwaitResult => {
                let waiter = Waiter {
                    limit: None,
                    progress: None,
                    cancelled: &request.cancelled,
                    is_holder: false,
                };
                match waiter.wait(&self.runs, served).await.map_err(unavailable)? {
                    Waited::Ended(ending)
                        if ending.kind == EndingKind::Interrupted && self.runs.is_stopping() =>
                    {
                        let why = "the server is stopping; ask for this task after its restart";
                        return Err(TaskError::Unavailable(why.into()));
                    }
                    Waited::Ended(ending) => ending,
                    Waited::Running(_) | Waited::Gone => return Err(TaskError::Unknown),
                }
            }
            TaskAction::Cancel if served.record.ending.is_some() => return Err(TaskError::Ended),
            TaskAction::Cancel => {
                let ending = self.runs.cancel(served).await.map_err(unavailable)?;
                if ending.kind != EndingKind::Cancelled {
                    return Err(TaskError::Ended);
                }
                self.runs.context.mark_delivered(served, &ending);
                ending
            }
        };
        Ok(self.final_state(ending))
    }

    fn final_state(&self, ending: Ending) -> TaskState {
        match ending.kind {
            EndingKind::Cancelled => TaskState::Cancelled(ending.into_result(self.folder())),
            _ => TaskState::Ended(ending.into_result(self.folder())),
        }
    }

    fn describe_task(&self, served: &ServedRun<'_>, state: TaskState) -> Task {
        let record = &served.record;
        let created = record.created;
        let records = self.runs.context.records.as_ref();
        let updated = records.map_or(created, |records| records.last_changed(record).max(created));
        let age = updated.duration_since(created);
        Task {
            id: record.id.clone(),
            state,
            created,
            updated,
            ttl: age.unwrap_or_default() + RETENTION,
        }
    }
}

impl Service for Pipelines<'_> {
    const NAME: &'static str = "stepgraph";
    const HAS_RESOURCES: bool = true;

    fn tools(&self) -> Vec<Value> {
        let entries = self.runs.context.catalog.entries();
        let run_tools = self.wait.iter().flat_map(|_| run_tools::describe());
        let commands = entries.map(|entry| entry.tool.describe());
        commands.chain(run_tools).collect()
    }

    async fn call(&self, call: Call) -> Option<ToolResult> {
        let result = match call.tool.as_str() {
            run_tools::WAIT | run_tools::CANCEL if self.wait.is_some() => {
                self.call_run_tool(&call).await
            }
            name => {
                let entry = self.runs.context.catalog.get(name)?;
                self.call_command(entry, &call).await
            }
        };
        Some(result.unwrap_or_else(|error| error_result(&error)))
    }

    fn has_tasks(&self) -> bool {
        self.runs.context.records.is_some()
    }

    fn supports_task(&self, tool: &str) -> bool {
        self.runs.context.catalog.get(tool).is_some()
    }

    fn start_task(&self, call: Call) -> Result<Task, Box<ToolResult>> {
        (self.start_command_task(&call)).map_err(|error| error_result(&error).into())
    }

    async fn task(&self, request: TaskRequest<'_>) -> Result<Task, TaskError> {
        let served = self.runs.find(request.id).ok_or(TaskError::Unknown)?;
        self.hold(&served);
        let state = self.task_state(&served, &request).await?;
        Ok(self.describe_task(&served, state))
    }

    fn stop(&self) {
        self.runs.stop();
    }

    fn resources(&self) -> Vec<Value> {
        self.folder()
            .into_iter()
            .flat_map(OutputDir::resources)
            .collect()
    }

    async fn read(&self, uri: &str) -> Result<Value, String> {
        let folder = self.folder().ok_or("this server saves no files")?;
        folder.read(uri).await
    }
}
