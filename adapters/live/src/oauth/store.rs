//! One private file for each server's login.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use smol::Timer;
use stepgraph_engine::{Cause, Fault};
use tempfile::NamedTempFile;

use super::stored_login::{StoredLogin, VERSION};
use super::{auth_fault, login_command, server_key};
use crate::http::Address;
use crate::state;

const LOCK_RETRY: Duration = Duration::from_millis(20);
/// Longer than the one request that a holder makes.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);

/// The folder in which `stepgraph login` keeps OAuth tokens.
#[derive(Clone, Debug)]
pub struct Logins {
    directory: PathBuf,
}

impl Logins {
    /// The logins in `directory`, which need not exist.
    fn in_directory(directory: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        Self { directory }
    }

    /// Those that the command line uses, unless the user has no home directory.
    pub fn for_user() -> Option<Self> {
        Some(Self::in_directory(state::state_directory()?.join("logins")))
    }

    pub(super) fn login_file(&self, server: &Address) -> LoginFile {
        let hash = digest(&SHA256, server_key(server).as_bytes());
        let hash = BASE64_URL_SAFE_NO_PAD.encode(hash);
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-';
        let host = server.authority().replace(is_odd, "_");
        LoginFile {
            path: self.directory.join(format!("{host:.100}-{hash:.22}.json")),
            server: server.clone(),
        }
    }
}

/// The file of one server's login.
pub(super) struct LoginFile {
    pub(super) server: Address,
    path: PathBuf,
}

/// Held while a login is changed. Readers need none, since a login is replaced in one step.
pub(super) struct Lock<'a> {
    login_file: &'a LoginFile,
    _lock_file: File,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl LoginFile {
    pub(super) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// A damaged login is [`Cause::Auth`], since a new login fixes it. Other faults block one.
    pub(super) fn read(&self) -> Result<Option<StoredLogin>, Fault> {
        let bytes = match fs::read(&self.path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(self.fault("read", &error)),
        };
        let path = self.path.display();
        if serde_json::from_slice(&bytes).is_ok_and(|Versioned { version }| version > VERSION) {
            let message =
                format!("the login in {path} is from a newer stepgraph; upgrade this one");
            return Err(Fault::new(Cause::File, message));
        }
        match serde_json::from_slice::<StoredLogin>(&bytes) {
            Ok(stored) if stored.server == server_key(&self.server) => Ok(Some(stored)),
            // The parser's words could quote a token.
            _ => {
                let command = login_command(&self.server, &[]);
                Err(auth_fault(format!(
                    "the login in {path} is damaged; run {command}"
                )))
            }
        }
    }

    /// The lock has a file of its own, since the login's is swapped for another at each change.
    pub(super) async fn lock(&self) -> Result<Lock<'_>, Fault> {
        let failed = |error| self.fault("lock", &error);
        state::create_private_directory(state::parent(&self.path)).map_err(failed)?;
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(state::PRIVATE);
        let file = options.open(self.path.with_extension("lock"));
        let file = file.map_err(failed)?;
        let start = Instant::now();
        while start.elapsed() < LOCK_TIMEOUT {
            match file.try_lock() {
                Ok(()) => {
                    return Ok(Lock {
                        login_file: self,
                        _lock_file: file,
                    });
                }
                Err(TryLockError::WouldBlock) => Timer::after(LOCK_RETRY).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            };
        }
        let message = format!(
            "another process keeps the login in {} locked; is it suspended?",
            self.path.display()
        );
        Err(Fault::new(Cause::NotSent, message))
    }

    fn fault(&self, verb: &str, error: &io::Error) -> Fault {
        let message = format!(
            "cannot {verb} the login in {}: {error}; set XDG_STATE_HOME to a folder of your own",
            self.path.display()
        );
        Fault::new(Cause::File, message)
    }
}

impl Lock<'_> {
    /// Synced, because the refresh token that it replaces may already be void.
    pub(super) fn write(&self, stored: &StoredLogin) -> Result<(), Fault> {
        let path = &self.login_file.path;
        let write = || {
            let mut file = NamedTempFile::new_in(state::parent(path))?;
            file.write_all(&serde_json::to_vec_pretty(stored)?)?;
            file.as_file().sync_data()?;
            file.persist(path)?;
            state::sync_directory(state::parent(path));
            Ok(())
        };
        write().map_err(|error| self.login_file.fault("write", &error))
    }

    pub(super) fn remove(&self) -> Result<(), Fault> {
        fs::remove_file(&self.login_file.path)
            .map_err(|error| self.login_file.fault("remove", &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both the names and the contents of these files must stay readable.
    #[test]
    fn logins_of_version_1_are_found_and_understood() {
        let logins = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/logins-v1");
        for (url, access) in [
            ("https://mcp.example.com/mcp/?project=1", "access-of-a-user"),
            ("https://mcp.example.com:8443/secret", "access-by-secret"),
            ("https://mcp.example.com:8443/key", "access-by-key"),
        ] {
            let login_file = Logins::in_directory(logins).login_file(&Address::parse(url).unwrap());
            let login = login_file.read().unwrap().unwrap();
            assert_eq!(login.tokens.access, access);
            let stored = fs::read(&login_file.path).unwrap();
            let stored: serde_json::Value = serde_json::from_slice(&stored).unwrap();
            assert_eq!(serde_json::to_value(login).unwrap(), stored);
        }
    }
}
