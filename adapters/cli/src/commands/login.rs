//! `stepgraph login` and `stepgraph logout`.

use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, future, io};

use futures_util::{AsyncBufReadExt, StreamExt};
use smol::future::FutureExt;
use smol::io::BufReader;
use smol::{Timer, Unblock};
use stepgraph_engine::{Cause, Fault};
use stepgraph_live::Logins;
use stepgraph_live::internal::{self, BrowserLogin, Login, LoginOptions, Logout, Redirect};
use stepgraph_schema::{Endpoint, HttpEndpoint};

use crate::error::{self, Error, Outcome};
use crate::server_config::OneServer;
use crate::terminal::console;

/// Not an option, because every user of a machine can read a command line.
const SECRET_VARIABLE: &str = "STEPGRAPH_CLIENT_SECRET";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    server: OneServer,
    /// Ask for these scopes, on top of those of the last login
    #[arg(long = "scope", value_name = "SCOPES")]
    scopes: Vec<String>,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
    /// Receive the browser's redirect on this port instead of a free one
    #[arg(long)]
    port: Option<u16>,
    /// Use this registered client; its secret, if any, is read from STEPGRAPH_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Use this client metadata document as the id, if the provider supports that
    #[arg(long, value_name = "URL", conflicts_with = "client_id")]
    client_metadata_url: Option<String>,
    /// Log in as the client itself, with no browser and no user
    #[arg(long, conflicts_with = "port")]
    client_credentials: bool,
    /// Prove the client's identity by signing with this PEM key instead of a secret
    #[arg(long, value_name = "FILE", requires = "client_id")]
    private_key: Option<PathBuf>,
    /// The provider's name for that key
    #[arg(long, value_name = "ID", requires = "private_key")]
    key_id: Option<String>,
}

impl Args {
    fn options(&self) -> Result<LoginOptions, Error> {
        let find = |file: &PathBuf| {
            let found = file.metadata().and_then(|_| path::absolute(file));
            found.map_err(|cause| {
                Error::invalid(format!("cannot read the key {}: {cause}", file.display()))
            })
        };
        let mut configured = self.server.oauth_client()?;
        // The secret and the port belong to the configured client, and to no other.
        let is_replaced = self.client_metadata_url.is_some()
            || (self.client_id.is_some() && self.client_id != configured.id);
        if is_replaced {
            (configured.id, configured.secret, configured.port) = (None, None, None);
        }
        let client_id = self.client_id.clone().or(configured.id);
        if self.client_credentials && client_id.is_none() {
            return Err(Error::invalid("--client-credentials needs a client")
                .advise("add --client-id ID, or give the server `oauth.clientId`"));
        }
        let secret = env::var(SECRET_VARIABLE).ok().or(configured.secret);
        let secret = secret.filter(|_| client_id.is_some());
        let secret = secret.map(|secret| secret.trim().to_owned());
        Ok(LoginOptions {
            scopes: [configured.scopes, self.scopes.clone()].concat(),
            client_id,
            client_secret: secret.filter(|secret| !secret.is_empty()),
            private_key: self.private_key.as_ref().map(find).transpose()?,
            key_id: self.key_id.clone(),
            client_metadata_url: self.client_metadata_url.clone(),
            client_credentials: self.client_credentials,
            port: self.port.or(configured.port),
        })
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    let (endpoint, logins, options) = (endpoint(&args.server)?, logins()?, args.options()?);
    let mut names = endpoint.headers.iter().map(|(name, _)| name);
    if names.any(|name| name.eq_ignore_ascii_case("authorization")) {
        console::warn("the login is not used while the server has an Authorization header");
    }
    let logged_in = smol::block_on(async {
        let login = Login::begin(&logins, &endpoint, options).await?;
        let server = login.server();
        if login.needs_browser() {
            let login = login.with_browser().await?;
            let redirect = wait_for_redirect(&login, !args.no_browser).await?;
            login.finish(redirect).await?;
        } else {
            login.with_client_credentials().await?;
        }
        Ok(server)
    });
    console::message(format_args!("Logged in to {}", logged_in.map_err(failure)?));
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn logout(server: &OneServer) -> Outcome {
    let (endpoint, logins) = (endpoint(server)?, logins()?);
    match smol::block_on(internal::logout(&logins, &endpoint)).map_err(failure)? {
        Logout::NoLogin => console::message("There is no login for that server"),
        Logout::Done => console::message("Logged out"),
        Logout::NotRevoked(fault) => {
            console::warn(format_args!("the token is valid until it expires: {fault}"));
            console::message("Logged out");
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn wait_for_redirect(login: &BrowserLogin, open_browser: bool) -> Result<Redirect, Fault> {
    let url = login.url().to_owned();
    console::message(format_args!(
        "To log in, open this address in a browser:\n\n  {url}\n\n\
         A browser on another machine will end on a page that does not load.\n\
         Paste that page's address here."
    ));
    if open_browser {
        // A text browser keeps its thread until it exits. With no browser, the address is above.
        smol::unblock(move || webbrowser::open(&url)).detach();
    }
    let timeout = async {
        Timer::after(LOGIN_TIMEOUT).await;
        let minutes = LOGIN_TIMEOUT.as_secs() / 60;
        let message = format!("nobody logged in within {minutes} minutes; run the command again");
        Err(Fault::new(Cause::Auth, message))
    };
    let pasted = async { Ok(read_pasted_redirect(login).await) };
    login.wait_for_redirect().or(pasted).or(timeout).await
}

/// At the end of input it waits for ever, since the browser may still come.
async fn read_pasted_redirect(login: &BrowserLogin) -> Redirect {
    let mut lines = BufReader::new(Unblock::new(io::stdin())).lines();
    while let Some(Ok(line)) = lines.next().await {
        match login.parse_redirect(&line) {
            Some(redirect) => return redirect,
            None if line.trim().is_empty() => {}
            None => console::message(
                "That is not this login's answer. Paste the whole address, which starts with \
                 http://127.0.0.1",
            ),
        }
    }
    future::pending().await
}

fn endpoint(server: &OneServer) -> Result<HttpEndpoint, Error> {
    let (name, server) = server.resolve()?;
    let Endpoint::Http(endpoint) = server.endpoint else {
        let message = format!("only HTTP servers have logins, and `{name}` is a program");
        return Err(Error::invalid(message).advise("give it credentials in its `env`"));
    };
    Ok(endpoint)
}

fn logins() -> Result<Logins, Error> {
    Logins::for_user().ok_or_else(|| {
        Error::invalid("there is no folder to keep logins in").advise("set HOME or XDG_STATE_HOME")
    })
}

fn failure(fault: Fault) -> Error {
    Error::new(error::kind_of(fault.cause), fault.message)
}
