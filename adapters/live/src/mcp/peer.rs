//! What is known of a server across its connections, and how its words reach the user.

use std::sync::Mutex;

use serde_json::{Value, json};
use smol::channel::{Receiver, Sender, bounded};
use stepgraph_engine::{Cause, Fault, Reply};
use stepgraph_schema::Server;

use super::elicit::{Answer, Elicitation, Hook};
use super::lock;
use super::secrets::Secrets;

/// The most characters in a message.
const LONGEST_MESSAGE: usize = 2_000;
/// Warnings that no request has picked up yet; later ones are dropped.
const WAITING_WARNINGS: usize = 64;

pub(super) struct Peer {
    pub(super) name: String,
    pub(super) server: Server,
    pub(super) warnings: Receiver<String>,
    warn: Sender<String>,
    secrets: Mutex<Secrets>,
    hook: Option<Hook>,
}

impl Peer {
    pub(super) fn new(name: &str, server: Server, hook: Option<Hook>) -> Self {
        let (warn, warnings) = bounded(WAITING_WARNINGS);
        Self {
            name: name.to_owned(),
            secrets: Mutex::new(Secrets::of(&server.endpoint)),
            server,
            warnings,
            warn,
            hook,
        }
    }

    /// Masks `value` from now on.
    pub(super) fn keep_secret(&self, value: &str) {
        lock(&self.secrets).add(value);
    }

    /// Text must pass here before it is cut, or a cut could leave half a secret unmasked.
    pub(super) fn mask(&self, text: &str) -> String {
        lock(&self.secrets).mask(text)
    }

    /// The reply that carries `result`. A tool's error often quotes the key that it was refused.
    pub(super) fn reply(&self, mut result: Value) -> Result<Reply, Fault> {
        if !result.is_object() {
            let message = format!(
                "its result is not an object but {}; report this to the server's authors",
                self.excerpt(&result.to_string(), 300)
            );
            return Err(Fault::new(Cause::Protocol, message));
        }
        if result["isError"] == true {
            lock(&self.secrets).mask_json(&mut result);
        }
        Ok(Reply::result(result))
    }

    /// `text` without secrets, and no longer than `most` characters.
    pub(super) fn excerpt(&self, text: &str, most: usize) -> String {
        cut(&self.mask(text.trim()), most)
    }

    /// `text`, fit to be shown and journalled.
    pub(super) fn quote(&self, text: &str) -> String {
        self.excerpt(text, LONGEST_MESSAGE)
    }

    /// `text` as a message about this server.
    pub(super) fn about(&self, text: &str) -> String {
        // A server that was given as a URL is named after it.
        let message = if self.name.contains("://") && text.contains(&self.name) {
            text.to_owned()
        } else {
            format!("server `{}`: {text}", self.name)
        };
        let masked = lock(&self.secrets).mask_around_advice(message.trim());
        cut(&masked, LONGEST_MESSAGE)
    }

    /// Hands a warning to whichever request is waiting on this server, now or next.
    pub(super) fn warn(&self, text: &str) {
        self.warn.try_send(self.about(text)).ok();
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
        let answer = match &self.hook {
            Some(ask) if params["mode"] != "url" => ask(question.clone()).await,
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

fn cut(text: &str, most: usize) -> String {
    let mut characters = text.chars();
    let mut start: String = characters.by_ref().take(most).collect();
    start.extend(characters.next().map(|_| '…'));
    start
}
