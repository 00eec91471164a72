//! What all connections to one server share: its configuration, secrets and warnings.

use std::fmt;
use std::sync::Mutex;

use serde_json::{Value, json};
use smol::channel::{Receiver, Sender, bounded};
use stepgraph_engine::{Cause, Fault, Reply};
use stepgraph_schema::Server;
use stepgraph_schema::mask::Masker;

use super::elicit::{Answer, ElicitHandler, Elicitation};
use crate::lock;
use crate::secrets::masker_for;

/// The most characters in a message.
const MAX_MESSAGE_CHARS: usize = 2_000;
/// Warnings that no request has picked up yet; later ones are dropped.
const MAX_QUEUED_WARNINGS: usize = 64;

pub(super) struct ServerContext {
    pub(super) name: String,
    pub(super) server: Server,
    pub(super) warnings: Receiver<String>,
    warn: Sender<String>,
    masker: Mutex<Masker>,
    elicit_handler: Option<ElicitHandler>,
}

impl ServerContext {
    pub(super) fn new(name: &str, server: Server, elicit_handler: Option<ElicitHandler>) -> Self {
        let (warn, warnings) = bounded(MAX_QUEUED_WARNINGS);
        Self {
            name: name.to_owned(),
            masker: Mutex::new(masker_for(&server.endpoint)),
            server,
            warnings,
            warn,
            elicit_handler,
        }
    }

    /// Masks `value` from now on.
    pub(super) fn add_secret(&self, value: &str) {
        lock(&self.masker).add(value);
    }

    /// Text must pass here before it is cut, or a cut could leave half a secret unmasked.
    pub(super) fn mask(&self, text: &str) -> String {
        lock(&self.masker).mask(text)
    }

    pub(super) fn credentials(&self) -> Vec<String> {
        lock(&self.masker).distinctive().map(Into::into).collect()
    }

    /// The reply that carries `result`. An error is masked, since it often quotes a rejected key.
    pub(super) fn reply(&self, mut result: Value) -> Result<Reply, Fault> {
        if !result.is_object() {
            let message = format!(
                "its result is not an object but {}; report this to the server's authors",
                self.excerpt(&result.to_string(), 300)
            );
            return Err(Fault::new(Cause::Protocol, message));
        }
        if result["isError"] == true {
            lock(&self.masker).mask_json(&mut result);
        }
        Ok(Reply::result(result))
    }

    /// `text` without secrets, and no longer than `max_chars` characters.
    pub(super) fn excerpt(&self, text: &str, max_chars: usize) -> String {
        truncate(&self.mask(text.trim()), max_chars)
    }

    /// `text`, masked and truncated for display and for the journal.
    pub(super) fn quote(&self, text: &str) -> String {
        self.excerpt(text, MAX_MESSAGE_CHARS)
    }

    /// Like [`quote`](Self::quote), with the server's name in front.
    pub(super) fn label(&self, text: &str) -> String {
        // A server that was given as a URL is named after it.
        let message = if self.name.contains("://") && text.contains(&self.name) {
            text.to_owned()
        } else {
            format!("server `{}`: {text}", self.name)
        };
        let masked = mask_around_login_command(&lock(&self.masker), message.trim());
        truncate(&masked, MAX_MESSAGE_CHARS)
    }

    /// Gives a line to the host's logger, if it has one.
    pub(super) fn log(&self, text: fmt::Arguments<'_>) {
        log::debug!("server `{}`: {}", self.name, self.mask(&text.to_string()));
    }

    /// Hands a warning to whichever request is waiting on this server, now or next.
    pub(super) fn warn(&self, text: &str) {
        self.warn.try_send(self.label(text)).ok();
    }

    /// The result of a server's request, or nothing if we have no such method.
    pub(super) async fn answer(&self, method: &str, params: &Value) -> Option<Value> {
        match method {
            "ping" => Some(json!({})),
            "elicitation/create" => Some(self.elicit(params).await),
            _ => None,
        }
    }

    async fn elicit(&self, params: &Value) -> Value {
        let question = Elicitation::read(&self.name, params);
        let answer = match &self.elicit_handler {
            Some(handler) if params["mode"] != "url" => handler(question.clone()).await,
            _ => {
                let answer = question.default_answer();
                let verb = match answer {
                    Answer::Accept(_) => "gave the defaults for",
                    _ => "declined",
                };
                self.warn(&format!("{verb} its question: {}", question.message));
                answer
            }
        };
        question.result(answer)
    }
}

/// Masks `text`, but a login command in it stays fit to type, or is described instead.
fn mask_around_login_command(masker: &Masker, text: &str) -> String {
    const LOGIN: &str = "`stepgraph login ";
    let parts = text.rsplit_once(LOGIN);
    let parts = parts.and_then(|(before, rest)| Some((before, rest.split_once('`')?)));
    let Some((before, (arguments, after))) = parts else {
        return masker.mask(text);
    };
    let command = if masker.mask(arguments) == arguments {
        format!("{LOGIN}{arguments}`")
    } else {
        let scopes = arguments.split_once(" --scope ");
        let scopes = scopes.map(|(_, scopes)| format!(" and `--scope {}`", masker.mask(scopes)));
        let scopes = scopes.unwrap_or_default();
        format!("`stepgraph login` with the server's URL{scopes}")
    };
    masker.mask(before) + &command + &masker.mask(after)
}

fn truncate(text: &str, max_chars: usize) -> String {
    let mut characters = text.chars();
    let mut start: String = characters.by_ref().take(max_chars).collect();
    start.extend(characters.next().map(|_| '…'));
    start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_command_can_be_typed_or_is_described() {
        let advice = "no k3y-k3y-k3y; run `stepgraph login http://h/k3y-k3y-k3y --scope a`, or not";
        let described =
            "no ***; run `stepgraph login` with the server's URL and `--scope a`, or not";
        for (secret, expected) in [
            ("stepgraph", advice),
            ("login", advice),
            ("k3y-k3y-k3y", described),
        ] {
            let mut masker = Masker::default();
            masker.add(secret);
            assert_eq!(mask_around_login_command(&masker, advice), expected);
        }
    }
}
