//! Downloads and saves, from servers on loopback to real folders.

mod destinations;
mod http;
mod parts;
mod refusals;
mod resuming;

use std::fs;
use std::path::PathBuf;

use stepgraph_engine::{Fault, FileName, Reply, Request, Target};
use stepgraph_live::LiveTransport;
use tempfile::TempDir;

use crate::loopback::{Loopback, Wire};
use crate::mcp::rig::Client;

pub(crate) const BODY: &str = "0123456789";

/// A transport whose outputs are relative to an empty folder.
pub(crate) struct Folder {
    client: Client,
    root: TempDir,
}

impl Folder {
    pub(crate) fn new() -> Self {
        Self::over(TempDir::new().unwrap(), false)
    }

    fn over(root: TempDir, keep_partial: bool) -> Self {
        let transport = LiveTransport::new().base_dir(root.path());
        let client = Client::with(transport.keep_partial_files(keep_partial));
        Self { client, root }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    pub(crate) fn get(&self, url: &str, output: &str) -> Result<Reply, Fault> {
        self.client.send(download(url, output, None))
    }

    fn save(&self, target: Target) -> Result<Reply, Fault> {
        self.client
            .send(Request::save(BODY.as_bytes().into(), target))
    }
}

fn target(output: &str) -> Target {
    named(output, FileName::Inferred("download".into()))
}

fn named(output: &str, name: FileName) -> Target {
    Target::new(output.into(), name, None, "key".into())
}

pub(crate) fn download(url: &str, output: &str, validator: Option<&str>) -> Request {
    let validator = validator.map(str::to_owned);
    Request::download(url.into(), Vec::new(), target(output), validator)
}

pub(crate) fn whole(path: &str) -> Result<Reply, Fault> {
    Ok(Reply::file(path, BODY.len() as u64))
}

fn storage(headers: &'static [(&str, &str)]) -> Loopback {
    Loopback::start(move |_, wire| wire.reply(200, headers, BODY))
}

/// Promises the whole body and sends four bytes of it.
fn begin_body(wire: &mut Wire, headers: &[(&str, &str)]) {
    wire.stream(200, &[headers, &[("Content-Length", "10")]].concat());
    wire.write("0123");
}
