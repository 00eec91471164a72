//! OAuth for MCP servers: logging in once, and keeping the token fresh while runs use it.

mod assertion;
mod authorizer;
mod browser;
mod challenge;
mod discovery;
mod grants;
mod login;
mod record;
mod registration;
mod store;
mod web;

use stepgraph_engine::{Cause, Fault};

pub(crate) use authorizer::Authorizer;
pub use browser::{BrowserLogin, Redirect};
pub use login::{Login, LoginOptions, Logout};
pub use store::Logins;

use crate::http::Address;

fn refused(message: impl Into<String>) -> Fault {
    Fault::new(Cause::Auth, message)
}

/// What a login is kept under. The query may hold a secret, and does not make another server.
fn server_key(server: &Address) -> String {
    server.to_string().trim_end_matches('/').to_owned()
}

/// The command to type. The scopes are the server's text, so they are quoted for a shell.
fn login_command(server: &Address, scopes: &[String]) -> String {
    let (server, scopes) = (server.to_string(), scopes.join(" "));
    let mut words = vec!["stepgraph", "login", &server];
    if !scopes.is_empty() {
        words.extend(["--scope", &scopes]);
    }
    format!("`{}`", shlex::try_join(words).unwrap_or_default())
}
