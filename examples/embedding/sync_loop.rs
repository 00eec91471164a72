//! Runs the sheet export in a plain loop over the machine: no runtime, no future, no trait.
//!
//!     cargo run --example sync_loop

use std::error::Error;
use std::io::{Write, stdout};
use std::time::Duration;

use serde_json::json;
use stepgraph_engine::{Cause, Effect, Event, Fault, Machine, Plan, Reply, Report, Request};
use stepgraph_schema::Envelope;

/// A stand-in for the host's blocking request. The job is done after ten seconds.
fn send(request: &Request, now: Duration) -> Result<Reply, Fault> {
    let content = match request {
        Request::Call(call) if &*call.tool == "submit_export_job" => json!({"jobId": "J1"}),
        Request::Call(_) if now < Duration::from_secs(10) => json!({"status": "PROCESSING"}),
        Request::Call(_) => {
            json!({"status": "SUCCESS", "downloadUrl": "https://files.example/q3.csv"})
        }
        Request::Download(download) => return Ok(Reply::file(&download.target.output, 1000)),
        _ => return Err(Fault::new(Cause::Unusable, "this host cannot do that")),
    };
    let text = content.to_string();
    Ok(Reply::result(
        json!({"content": [{"type": "text", "text": text}]}),
    ))
}

fn run(mut machine: Machine) -> Option<Report> {
    let mut now = Duration::ZERO;
    loop {
        match machine.poll_effect() {
            Some(Effect::Send(attempt, request)) => {
                machine.handle(now, Event::Settled(attempt, send(&request, now)));
            }
            Some(Effect::Finished(report)) => return Some(*report),
            // No request outlives its turn here, so there is none to cancel.
            Some(_) => {}
            None => {
                // A real host sleeps until then, and reads its clock.
                now = machine.deadline()?;
                machine.handle(now, Event::Tick);
            }
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let envelope = Envelope::parse("sheet-export.json", include_bytes!("../sheet-export.json"))?;
    let call = envelope.invoke(["export", "--node", "q3", "--output", "q3.csv"], &())?;
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs, 1)?;

    let report = run(machine).ok_or("the run ended without a report")?;

    if let Some(failure) = report.failure {
        return Err(failure.into());
    }
    assert_eq!(report.elapsed, Duration::from_secs(10));
    assert_eq!(report.result["downloads"][0]["jobId"], "J1");
    writeln!(stdout(), "{:#}", report.result)?;
    Ok(())
}
