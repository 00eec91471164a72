//! The deterministic, I/O-free scheduler of stepgraph pipelines.

mod fault;
mod id;
mod naming;
mod notice;
mod ports;
mod report;
mod request;

pub use fault::{Cause, Fault};
pub use id::{AttemptId, StepId};
pub use notice::Notice;
pub use ports::{Clock, JournalSink, Progress, Transport, Update};
pub use report::{Failure, FailureKind, Report, Signal};
pub use request::{Download, FileName, Reply, Request, Save, Target, Task, ToolCall};
