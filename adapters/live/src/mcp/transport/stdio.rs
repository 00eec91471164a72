//! The stdio transport: one message a line, to and from a child process.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::maybe_done;
use smol::Task;
use smol::channel::Receiver;
use smol::future::FutureExt;
use smol::io::{AsyncWriteExt, BufReader};
use smol::process::{Child, ChildStdin, ChildStdout};
use stepgraph_engine::{Cause, Fault, Update};
use stepgraph_schema::StdioEndpoint;

use super::RpcRequest;
use super::process::{Process, StderrTail};
use crate::clock::within;
use crate::jsonrpc::RpcResult;
use crate::jsonrpc::{self, Line};
use crate::lock;
use crate::mcp::dispatcher::{Dispatcher, Outgoing, PendingRequest};
use crate::mcp::error::{Outcome, REPLY_LIMIT, reply_too_large};
use crate::mcp::incoming;
use crate::process_group::ProcessGroup;

/// How long a server gets to exit after the end of its input, and again after SIGTERM. The
/// official SDKs give the same.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the last of stderr may take after SIGKILL.
const STDERR_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_SKIPPED_LINE_WARNINGS: usize = 3;
/// Writing a longer request may block until the server reads.
const LONG_REQUEST_BYTES: usize = 4 << 10;

/// A running server. Dropping it kills the server's process group.
pub(in crate::mcp) struct Stdio {
    shared: Arc<Shared>,
    supervisor: Mutex<Option<Task<()>>>,
    /// Held until a long request is written. Later ones wait for it, and are known to be unsent.
    write_lock: Arc<smol::lock::Mutex<()>>,
}

struct Shared {
    dispatcher: Arc<Dispatcher>,
    group: ProcessGroup,
    stderr: StderrTail,
}

impl Stdio {
    pub(super) fn start(
        endpoint: &StdioEndpoint,
        dispatcher: Arc<Dispatcher>,
        outgoing: Receiver<Outgoing>,
    ) -> Result<Self, Fault> {
        let process = Process::start(endpoint)?;
        let shared = Arc::new(Shared {
            dispatcher,
            group: ProcessGroup::of_leader(&process.child),
            stderr: StderrTail::default(),
        });
        let supervisor = smol::spawn(supervise(shared.clone(), process, outgoing));
        Ok(Self {
            shared,
            supervisor: Mutex::new(Some(supervisor)),
            write_lock: Arc::default(),
        })
    }

    pub(super) async fn request(
        &self,
        pending: &PendingRequest<'_>,
        request: &RpcRequest<'_>,
        text: String,
    ) -> Outcome<RpcResult> {
        let report = |update| request.send_status.map(|progress| progress.report(update));
        let send = async {
            let guard = match self.write_lock.try_lock_arc() {
                Some(guard) => guard,
                None => {
                    report(Update::Connecting);
                    let guard = self.write_lock.lock_arc().await;
                    report(Update::Sending);
                    guard
                }
            };
            self.shared.dispatcher.queue_outgoing(Outgoing {
                write_guard: Some(guard).filter(|_| text.len() > LONG_REQUEST_BYTES),
                request: Some(pending.id),
                text,
            });
            std::future::pending().await
        };
        pending.reply().or(send).await
    }

    pub(super) fn stderr(&self) -> String {
        self.shared.stderr.describe(&self.shared.dispatcher.context)
    }

    /// Waits for the shutdown that closing the outbox began.
    pub(super) async fn close(&self) {
        let supervisor = lock(&self.supervisor).take();
        if let Some(supervisor) = supervisor {
            // The shutdown never begins if the writer is blocked on a server that does not read.
            within(2 * EXIT_TIMEOUT + STDERR_TIMEOUT, supervisor).await;
        }
        self.shared.group.kill();
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        self.shared.group.kill();
    }
}

/// Carries messages until either side is done, then shuts the server down.
async fn supervise(shared: Arc<Shared>, process: Process, outgoing: Receiver<Outgoing>) {
    let Process {
        mut child,
        stdin,
        stdout,
        stderr,
    } = process;
    let Shared {
        dispatcher, group, ..
    } = &*shared;
    let logger = shared.clone();
    let logging =
        smol::spawn(async move { logger.stderr.fill(stderr, &logger.dispatcher.context).await });
    let mut reading = pin!(maybe_done(read(dispatcher, stdout)));

    let exit = async { drop(child.status().await) };
    let writing = write(dispatcher, stdin, &outgoing);
    writing.or(reading.as_mut()).or(exit).await;
    dispatcher.close_outbox();

    let exited = within(EXIT_TIMEOUT, wait_for_exit(reading.as_mut(), &mut child)).await;
    let status = child.try_status();
    if exited.is_none() {
        group.terminate();
        within(EXIT_TIMEOUT, wait_for_exit(reading, &mut child)).await;
    }
    group.kill();
    within(STDERR_TIMEOUT, logging).await;

    let ending = match status {
        Ok(Some(status)) => format!("the process ended ({status})"),
        _ => "the process closed its standard streams".to_owned(),
    };
    let message = ending + &shared.stderr.describe(&dispatcher.context);
    dispatcher.fail_all(&Fault::new(Cause::Lost, message));
}

/// A launcher may exit before its server does, so the end of the output is awaited too.
async fn wait_for_exit(reading: impl Future<Output = ()>, child: &mut Child) {
    reading.await;
    child.status().await.ok();
}

async fn write(dispatcher: &Dispatcher, mut stdin: ChildStdin, outgoing: &Receiver<Outgoing>) {
    while let Ok(Outgoing {
        mut text,
        request,
        write_guard,
    }) = outgoing.recv().await
    {
        if request.is_some_and(|id| !dispatcher.set_sent(id, true)) {
            continue;
        }
        text.push('\n');
        if stdin.write_all(text.as_bytes()).await.is_err() {
            if let Some(id) = request {
                dispatcher.set_sent(id, false);
            }
            return;
        }
        drop(write_guard);
    }
}

async fn read(dispatcher: &Dispatcher, stdout: ChildStdout) {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    let mut skipped_lines = 0;
    loop {
        let (line, is_complete) = match jsonrpc::read_line(&mut stdout, REPLY_LIMIT).await {
            Ok(Some(Line::Complete(line))) => (line, true),
            Ok(Some(Line::Unterminated(line))) => (line, false),
            Ok(Some(Line::TooLong)) => return dispatcher.fail_all(&reply_too_large()),
            Ok(None) | Err(_) => return,
        };
        let text = String::from_utf8_lossy(&line);
        let (messages, skipped) = match incoming::parse_line(&text) {
            Ok(parts) => parts,
            Err(fault) if is_complete => return dispatcher.fail_all(&fault),
            Err(_) => return,
        };
        if !skipped.trim().is_empty() && skipped_lines < MAX_SKIPPED_LINE_WARNINGS {
            skipped_lines += 1;
            let skipped = dispatcher.context.excerpt(skipped, 200);
            let warning = format!("skipped a line on its stdout that is not MCP: {skipped}");
            dispatcher.context.warn(&warning);
        }
        // A long line is freed before another thread starts to work on its reply.
        drop(line);
        messages
            .into_iter()
            .for_each(|m| dispatcher.dispatch(m, None));
        smol::future::yield_now().await;
    }
}
