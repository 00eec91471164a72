//! OAuth for MCP servers: logging in once, and keeping the token fresh while runs use it.

mod assertion;
mod authorizer;
mod browser;
mod challenge;
mod discovery;
mod fetch;
mod lenient;
mod login;
mod registration;
mod store;
mod stored_login;
mod token;

use stepgraph_engine::{Cause, Fault};

pub(crate) use authorizer::Authorizer;
pub use browser::{BrowserLogin, Redirect};
pub use login::{Login, LoginOptions, Logout, logout};
pub use store::Logins;

use crate::http::Address;

fn auth_fault(message: impl Into<String>) -> Fault {
    Fault::new(Cause::Auth, message)
}

/// The key that a login is stored under. The query may hold a secret, and does not make another server.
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
