//! The checks of a batch that need to know how the command line found its files and servers.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stepgraph_engine::{RowState, Target};
use stepgraph_live::Ledger;
use stepgraph_schema::{Endpoint, Rows};

use crate::error::Error;
use crate::live_run::origin::Origin;
use crate::server_config::Servers;

const ORIGINS: &str = "serverOrigins";

/// How this execution differs from the batch's last.
#[derive(Default)]
pub(super) struct Differences {
    pub(super) is_edited: bool,
    pub(super) has_other_servers: bool,
}

/// What the ledger keeps of how the batch was started. An origin holds no credential.
pub(super) fn host(origin: &Origin, servers: &Servers) -> Value {
    let origin_of = |url: &str| Some(url::Url::parse(url).ok()?.origin().ascii_serialization());
    let origins = servers
        .iter()
        .filter_map(|(_, server)| match &server.endpoint {
            Endpoint::Http(endpoint) => origin_of(&endpoint.url),
            Endpoint::Api(endpoint) => origin_of(&endpoint.url),
            _ => None,
        });
    let mut host = origin.to_json();
    host[ORIGINS] = origins.collect();
    host
}

/// Refuses the ledger of another envelope's command.
pub(super) fn compare_with_ledger(
    path: &Path,
    rows: &Rows,
    host: &Value,
) -> Result<Differences, Error> {
    // Starting the batch says what is wrong with a ledger that cannot be read.
    let Ok(ledger) = Ledger::read(path) else {
        return Ok(Differences::default());
    };
    let is_edited = ledger.plan().command().definition() != rows.command().definition();
    let has_begun = || (ledger.rows().flatten()).any(|row| row.state != RowState::Pending);
    if let Ok(earlier) = Origin::from_json(ledger.host())
        && is_edited
        && !earlier.may_share_envelope_with(&Origin::from_json(host)?)
        && has_begun()
    {
        let envelope = earlier.envelope.unwrap_or_default();
        let (path, envelope) = (path.display(), envelope.display());
        let message = format!("the ledger {path} belongs to a command of {envelope}");
        return Err(Error::invalid(message)
            .advise("give each envelope a --ledger of its own; nothing was sent"));
    }
    let origins = ledger.host().get(ORIGINS);
    Ok(Differences {
        is_edited,
        has_other_servers: origins.is_some_and(|earlier| *earlier != host[ORIGINS]),
    })
}

/// A rule that keeps the rows' outputs off the files that the batch itself needs.
pub(super) fn protect(
    sheet: &Path,
    envelope: &Path,
    ledger: &Path,
) -> impl Fn(&Target) -> Result<(), String> + use<> {
    let beside_ledger = ["", "-wal", "-shm", "-lock"].map(|suffix| {
        let mut path = ledger.to_owned();
        path.as_mut_os_string().push(suffix);
        ("ledger", path)
    });
    let mut files = vec![
        ("sheet", sheet.to_owned()),
        ("envelope", envelope.to_owned()),
    ];
    files.extend(beside_ledger);
    move |target| {
        let output = Path::new(&target.output);
        let is_same = |file: &Path| {
            file.file_name() == output.file_name() && folder_of(file) == folder_of(output)
        };
        match files.iter().find(|(_, file)| is_same(file)) {
            Some((what, _)) => Err(format!(
                "{} would replace the batch's {what}",
                target.output
            )),
            None => Ok(()),
        }
    }
}

fn folder_of(file: &Path) -> PathBuf {
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    folder.canonicalize().unwrap_or(folder)
}
