//! Why a command line led to no run.

use std::fmt;

use clap::builder::StyledStr;

use crate::Diagnostics;
use crate::text::printable_lines;

/// A mistake in the command line or the chosen command, or an answer such as `--help`.
///
/// `Display` gives the whole text to print.
#[derive(Clone)]
pub struct UsageError(Reason);

#[derive(Clone)]
enum Reason {
    Answer(StyledStr),
    Mistake(String),
    Envelope(Diagnostics),
}

impl UsageError {
    /// 0 for help or a redirect, which belong on standard output; else 2.
    pub fn exit_code(&self) -> u8 {
        match self.0 {
            Reason::Answer(_) => 0,
            Reason::Mistake(_) | Reason::Envelope(_) => 2,
        }
    }

    /// The errors in the envelope, if those are the cause.
    pub fn diagnostics(&self) -> Option<&Diagnostics> {
        match &self.0 {
            Reason::Envelope(diagnostics) => Some(diagnostics),
            _ => None,
        }
    }

    /// The text, with or without ANSI colours and with no final line break.
    pub fn render(&self, color: bool) -> String {
        match &self.0 {
            Reason::Answer(text) if color => text.ansi().to_string().trim_end().to_owned(),
            Reason::Answer(text) => text.to_string().trim_end().to_owned(),
            Reason::Mistake(text) => text.clone(),
            Reason::Envelope(diagnostics) => diagnostics.render(color),
        }
    }

    pub(crate) fn answer(text: impl Into<StyledStr>) -> Self {
        Self(Reason::Answer(text.into()))
    }

    pub(crate) fn mistake(message: impl fmt::Display) -> Self {
        Self::mistakes([message])
    }

    pub(crate) fn mistakes(messages: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        let lines = messages
            .into_iter()
            .map(|message| format!("error: {message}"));
        let text = lines.collect::<Vec<_>>().join("\n");
        Self(Reason::Mistake(printable_lines(text.trim_end())))
    }

    pub(crate) fn from_clap(error: &clap::Error) -> Self {
        if error.use_stderr() {
            Self::mistake(error.render().to_string().trim_start_matches("error: "))
        } else {
            Self::answer(error.render())
        }
    }
}

impl From<Diagnostics> for UsageError {
    fn from(diagnostics: Diagnostics) -> Self {
        Self(Reason::Envelope(diagnostics))
    }
}

impl fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.render(false))
    }
}

/// The same as `Display`, so that `unwrap` and `?` in `main` show readable text.
impl fmt::Debug for UsageError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for UsageError {}
