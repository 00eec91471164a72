//! A server's `headersHelper`: a shell command that prints headers as a JSON object.

use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, process};

use serde_json::{Map, Value};
use smol::Timer;
use smol::future::FutureExt;
use smol::io::AsyncReadExt;
use smol::lock::Mutex;
use stepgraph_engine::{Cause, Fault};
use stepgraph_schema::Server;

use crate::clock::within;
use crate::http::{Request, check_header};
use crate::process_group::ProcessGroup;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// A helper may leave an agent running that holds its stdout open.
const READ_AFTER_EXIT: Duration = Duration::from_millis(200);

/// What one run of a helper printed.
pub(crate) type Headers = Arc<[(String, String)]>;

pub(crate) struct HeadersHelper {
    command: String,
    pinned_headers: Vec<String>,
    time_limit: Duration,
    /// The last outcome and its time. Locked while the helper runs, so that requests share a run.
    last: Mutex<Option<(Instant, Result<Headers, Fault>)>>,
}

impl HeadersHelper {
    pub(crate) fn of(server: &Server) -> Option<Self> {
        Some(Self {
            command: server.headers_helper.clone()?,
            pinned_headers: server.pinned_headers.clone(),
            time_limit: TIME_LIMIT,
            last: Mutex::default(),
        })
    }

    /// The headers for `request`. The helper runs if there are none yet, or only `refused`.
    pub(crate) async fn headers(
        &self,
        refused: Option<&Headers>,
        request: &Request,
    ) -> Result<Headers, Fault> {
        let asked = Instant::now();
        let reusable = |last: &Option<(Instant, Result<Headers, Fault>)>| match last.as_ref()? {
            (_, Ok(headers)) if refused.is_some_and(|old| Arc::ptr_eq(old, headers)) => None,
            (ended, Err(_)) if *ended < asked => None,
            (_, outcome) => Some(outcome.clone()),
        };
        if let Some(outcome) = self.last.try_lock().and_then(|last| reusable(&last)) {
            return outcome;
        }
        let run_once = async {
            let mut last = self.last.lock().await;
            if let Some(outcome) = reusable(&last) {
                return outcome;
            }
            let outcome = self.run().await.map_err(|problem| {
                let message = format!(
                    "its `headersHelper` {problem}; run the command by hand to see its output"
                );
                Fault::new(Cause::Auth, message)
            });
            *last = Some((Instant::now(), outcome.clone()));
            outcome
        };
        request.while_unsent(Box::pin(run_once)).await
    }

    /// The error quotes neither the command nor its output, since either may hold a secret.
    async fn run(&self) -> Result<Headers, String> {
        let ended = within(self.time_limit, run_shell(&self.command)).await;
        let ended = ended.ok_or(format!("did not end within {:?}", self.time_limit))?;
        let (status, output) = ended.map_err(|error| format!("failed: {error}"))?;
        if !status.success() {
            return Err(format!("failed with {status}"));
        }
        let fields: Map<String, Value> = serde_json::from_slice(&output)
            .map_err(|_| r#"must print a JSON object, as in {"Authorization": "Bearer abc"}"#)?;
        let is_pinned = |name: &str| {
            (self.pinned_headers.iter()).any(|pinned| pinned.eq_ignore_ascii_case(name))
        };
        let header = |(name, value): (String, Value)| match value {
            Value::String(value) if check_header(&name, &value).is_ok() => Ok((name, value)),
            Value::String(_) => {
                Err("printed a header that cannot be sent, such as one with a line break")
            }
            _ => Err("printed a header whose value is not a string"),
        };
        let fields = fields.into_iter().filter(|(name, _)| !is_pinned(name));
        Ok(fields.map(header).collect::<Result<_, _>>()?)
    }
}

/// Dropping the future kills the shell and whatever it has started.
async fn run_shell(script: &str) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut shell = process::Command::new("/bin/sh");
    shell.args(["-c", script]).process_group(0);
    let mut child = smol::process::Command::from(shell)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut guard = KillOnDrop(Some(ProcessGroup::of_leader(&child)));
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut stdout, mut output) = (stdout.take(MAX_OUTPUT_BYTES as u64 + 1), Vec::new());
    let exited = async {
        child.status().await?;
        Timer::after(READ_AFTER_EXIT).await;
        Ok(0)
    };
    stdout.read_to_end(&mut output).or(exited).await?;
    if output.len() > MAX_OUTPUT_BYTES {
        let limit = MAX_OUTPUT_BYTES >> 10;
        return Err(io::Error::other(format!(
            "it printed more than {limit} KiB"
        )));
    }
    let status = child.status().await?;
    guard.0 = None;
    Ok((status, output))
}

struct KillOnDrop(Option<ProcessGroup>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(ProcessGroup::kill);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_that_hangs_is_given_up() {
        let mut server = Server::api("http://api.test");
        server.headers_helper = Some("sleep 600".into());
        let mut helper = HeadersHelper::of(&server).unwrap();
        helper.time_limit = Duration::from_millis(20);
        let problem = smol::block_on(helper.run()).unwrap_err();
        assert_eq!(problem, "did not end within 20ms");
    }
}
