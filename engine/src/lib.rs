//! The deterministic, I/O-free scheduler of stepgraph pipelines.
//!
//! A command compiles into a [`Plan`]. A [`Machine`] is one run of it, and holds every rule about
//! time, retries and failure. A [`Driver`] runs a machine against a [`Clock`] and a
//! [`Transport`], and a [`Recording`] replays and resumes its journal.

mod batch;
mod calendar;
mod checksum;
mod driver;
mod eval;
mod fault;
mod file_name;
mod host;
mod http_call;
mod id;
mod journal;
mod limiter;
mod machine;
mod nodes;
mod notice;
mod parts;
mod plan;
mod policy;
mod protocol;
mod random;
mod report;
mod request;
mod rules;
mod scheduler;
mod secrets;
mod status;
mod time;

pub use batch::{BatchPolicy, RowState};
pub use checksum::Checksum;
pub use driver::Driver;
pub use fault::{Cause, Fault};
pub use host::{Clock, JournalSink, Progress, Transport, Update};
pub use http_call::{BodyPart, HttpCall, HttpResponse};
pub use id::{AttemptId, StepId};
pub use journal::{JournalError, Recording, Replayed, Resume};
pub use limiter::Limiters;
pub use machine::{Effect, Event, Machine};
pub use notice::Notice;
pub use plan::Plan;
pub use policy::StopPolicy;
pub use protocol::LargeResult;
pub use report::{Doubt, Failure, FailureKind, Job, Report, Signal};
pub use request::{Download, FileName, Reply, Request, Save, Target, Task, ToolCall};
pub use status::{RunStatus, StepState, StepStatus};
#[doc(hidden)]
pub use {
    batch::{
        Admission, CANCELLATION_POLICY, RowOutcome, RowStart, Ticket, batch_exit_code, run_rows,
    },
    eval::{current_call_value as call_value, members_of, parse_server_json},
    limiter::share_limiter,
    parts::{PartMap, PartRequest, PartResponse, Parts},
    protocol::http::error_reason,
};
