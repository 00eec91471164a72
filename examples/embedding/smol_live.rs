//! Runs the sheet export on smol with the live adapters: a real server, real time, a real file.
//!
//! The server is `stepgraph demo-server`, so build the binary first:
//!
//!     cargo build && cargo run --example smol_live

use std::error::Error;
use std::io::{Write, stdout};
use std::{env, fs};

use serde_json::Value;
use stepgraph_engine::{Driver, Machine, Notice, Plan};
use stepgraph_live::{JournalFile, LiveTransport, SmolClock};
use stepgraph_schema::Envelope;

fn main() -> Result<(), Box<dyn Error>> {
    // Cargo puts examples in a folder beside the binaries.
    let binary = env::current_exe()?.with_file_name("../stepgraph");
    let variables = |name: &str| (name == "STEPGRAPH").then(|| binary.display().to_string());
    let folder = tempfile::tempdir()?;

    let envelope = Envelope::parse("sheet-export.json", include_bytes!("../sheet-export.json"))?;
    let call = envelope.invoke(["export", "--node", "q3", "--output", "out/"], &variables)?;
    let plan = Plan::compile(&call.command);
    let machine = Machine::new(&plan, call.inputs, fastrand::u64(..))?.journaled(Value::Null);

    let clock = SmolClock::new();
    let transport = LiveTransport::new()
        .server("sheet", envelope.server("sheet", &variables)?)
        .base_dir(folder.path());
    for target in machine.outputs() {
        transport.check_output(&target)?;
    }
    let mut journal = JournalFile::create(folder.path().join("run.jsonl"))?;
    let mut waits = 0;

    let report = smol::block_on(async {
        let report = Driver::new(&clock, &transport)
            .journal(&mut journal)
            .observe(|_, notice| waits += u32::from(matches!(notice, Notice::Waiting { .. })))
            .run(machine)
            .await;
        transport.close().await;
        report
    });

    if let Some(failure) = report.failure {
        return Err(failure.into());
    }
    assert_eq!(waits, 2);
    assert_eq!(report.files, ["out/q3.csv"]);
    let sheet = fs::read_to_string(folder.path().join("out/q3.csv"))?;
    assert!(sheet.starts_with("sheet,month,orders,revenue"));
    writeln!(
        stdout(),
        "saved {} bytes in {:?}",
        sheet.len(),
        report.elapsed
    )?;
    Ok(())
}
