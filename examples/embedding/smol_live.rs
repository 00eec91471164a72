//! Runs the sheet export with a `Runner` on smol: a real server, real time, a real file.
//!
//! The server is `stepgraph demo-server`, so build the binary first:
//!
//!     cargo build && cargo run --example smol_live

use std::error::Error;
use std::io::{Write, stdout};
use std::{env, fs};

use stepgraph_engine::{Notice, Plan};
use stepgraph_live::{JournalStore, LiveTransport, RunOptions, Runner};
use stepgraph_schema::Envelope;

fn main() -> Result<(), Box<dyn Error>> {
    // Cargo puts examples in a folder beside the binaries.
    let binary = env::current_exe()?.with_file_name("../stepgraph");
    let variables = |name: &str| (name == "STEPGRAPH").then(|| binary.display().to_string());
    let folder = tempfile::tempdir()?;

    let envelope = Envelope::parse("sheet-export.json", include_bytes!("../sheet-export.json"))?;
    let call = envelope.invoke(["export", "--node", "q3", "--output", "out/"], &variables)?;
    let transport = LiveTransport::new()
        .server("sheet", envelope.server("sheet", &variables)?)
        .base_dir(folder.path());
    let store = JournalStore::in_directory(folder.path().join("journals"));
    let runner = Runner::new(transport).store(store);

    let mut waits = 0;
    let run = runner
        .start(
            &Plan::compile(&call.command),
            call.inputs,
            &RunOptions::default(),
        )?
        .observe(|_, notice| waits += u32::from(matches!(notice, Notice::Waiting { .. })));
    let report = smol::block_on(run.execute()).finish();
    smol::block_on(runner.close());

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
