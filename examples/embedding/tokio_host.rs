//! Runs the sheet export on tokio, with the host's own clock and transport.
//!
//! Time is paused, so a job of four minutes takes none.
//!
//!     cargo run --example tokio_host

use std::error::Error;
use std::io::{Write, stdout};
use std::time::Duration;

use serde_json::json;
use stepgraph_engine::{
    Cause, Clock, Driver, Fault, Machine, Plan, Progress, Reply, Request, Transport,
};
use stepgraph_schema::Envelope;
use tokio::time::{Instant, sleep, sleep_until};

struct TokioClock {
    start: Instant,
}

impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    async fn sleep_until(&self, deadline: Duration) {
        sleep_until(self.start + deadline).await;
    }
}

/// A stand-in for the host's own MCP client and storage.
struct SheetService {
    ready: Instant,
}

impl Transport for SheetService {
    async fn send(&self, request: Request, _progress: Progress) -> Result<Reply, Fault> {
        sleep(Duration::from_secs(1)).await;
        let content = match &request {
            Request::Call(call) if &*call.tool == "submit_export_job" => json!({"jobId": "J1"}),
            Request::Call(_) if Instant::now() < self.ready => json!({"status": "PROCESSING"}),
            Request::Call(_) => {
                json!({"status": "SUCCESS", "downloadUrl": "https://files.example/q3.csv"})
            }
            Request::Download(download) => return Ok(Reply::file(&download.target.output, 1000)),
            _ => return Err(Fault::new(Cause::Unusable, "this host cannot do that")),
        };
        Ok(Reply::result(
            json!({"content": [], "structuredContent": content}),
        ))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let envelope = Envelope::parse("sheet-export.json", include_bytes!("../sheet-export.json"))?;
    let call = envelope.invoke(["export", "--node", "q3", "--output", "q3.csv"], &())?;
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs, 1)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()?;
    // The driver's future is `Send`, so it can be spawned like any other.
    let report = runtime.block_on(runtime.spawn(async {
        let start = Instant::now();
        let ready = start + Duration::from_secs(240);
        let (clock, service) = (TokioClock { start }, SheetService { ready });
        Driver::new(&clock, &service).run(machine).await
    }))?;

    if let Some(failure) = report.failure {
        return Err(failure.into());
    }
    // Polls are answered at 2, 5, 8 … 242 s, and the download takes one more.
    assert_eq!(report.elapsed, Duration::from_secs(243));
    assert_eq!(report.files, ["q3.csv"]);
    writeln!(stdout(), "done after {:?} of tokio's time", report.elapsed)?;
    Ok(())
}
