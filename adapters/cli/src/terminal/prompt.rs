//! Questions for the person at the terminal.

use std::io::{self, IsTerminal, Write};

use crate::terminal::{console, text};

/// Someone can see a question and type an answer.
pub(crate) fn is_possible() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal() && !console::prints_events()
}

/// The trimmed answer, or `None` at the end of input.
pub(crate) async fn ask(question: &str) -> Option<String> {
    write!(io::stderr(), "{} ", text::escape_line(question)).ok()?;
    // On a thread of its own, so that signals and other steps are not held up.
    let line = smol::unblock(|| io::stdin().lines().next()).await;
    Some(line?.ok()?.trim().to_owned())
}

pub(crate) async fn confirm(question: &str) -> bool {
    let answer = ask(&format!("{question} [y/N]")).await;
    answer.and_then(|answer| yes_or_no(&answer)) == Some(true)
}

pub(crate) fn yes_or_no(answer: &str) -> Option<bool> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}
