//! The standard streams and the user at them: progress, prompts, signals and escaping.

pub(crate) mod console;
pub(crate) mod elicit;
pub(crate) mod progress;
pub(crate) mod prompt;
pub(crate) mod signals;
pub(crate) mod text;
pub(crate) mod trace;
