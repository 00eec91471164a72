//! The digests that tell whose run a stored one is, and whether two calls are identical.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use stepgraph_schema::{Endpoint, Host, Inputs, Server};
use url::Url;

use super::catalog::Entry;
use crate::input::SystemHost;

/// Binds flags as the system does, but at a fixed time, so that a `runtimeDefault` does not make
/// every call differ from the last.
pub(super) struct FixedClock;

impl Host for FixedClock {
    fn var(&self, name: &str) -> Option<String> {
        SystemHost::default().var(name)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        SystemHost::default().read(path)
    }

    fn now(&self) -> Option<(SystemTime, i32)> {
        Some((SystemTime::UNIX_EPOCH, 0))
    }
}

/// Stands for one command of one envelope, with its servers and its output directory.
pub(super) fn of_command(entry: &Entry, output_root: Option<&Path>) -> String {
    let paths = entry.sources.iter().map(AsRef::as_ref).chain(output_root);
    let paths: Vec<_> = paths.map(Path::to_string_lossy).collect();
    let servers = entry.servers.iter();
    let addresses: Vec<_> = servers.map(|(_, server)| address(server)).collect();
    hash(json!([paths, addresses, entry.tool.command.words()]))
}

/// Stands for a call of `command`, whose `inputs` were bound with the [`FixedClock`]. Secret flags
/// are left out, so that a renewed token loses no job and no digest of a secret is stored.
pub(super) fn of_call(command: &str, entry: &Entry, inputs: &Inputs) -> String {
    let mut flags = inputs.flags.clone();
    flags.retain(|name, _| !inputs.secrets.contains(name));
    // Any other arguments are made from the flags, and may hold secrets.
    let arguments = (entry.tool.passes_arguments_through()).then_some(&inputs.arguments);
    hash(json!([
        command,
        entry.tool.command.definition(),
        flags,
        arguments
    ]))
}

/// A variable may point one envelope at another host. The rest of a URL may be a credential.
fn address(server: &Server) -> Option<String> {
    let url = match &server.endpoint {
        Endpoint::Http(http) => &http.url,
        Endpoint::Api(api) => &api.url,
        _ => return None,
    };
    Some(Url::parse(url).ok()?.origin().ascii_serialization())
}

fn hash(mut value: Value) -> String {
    value.sort_all_objects();
    let hash = digest(&SHA256, value.to_string().as_bytes());
    let bytes = hash.as_ref().iter().take(16);
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
