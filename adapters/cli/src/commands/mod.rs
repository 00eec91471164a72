//! One module for each subcommand.

pub(crate) mod batch;
pub(crate) mod call;
pub(crate) mod cancel;
pub(crate) mod check;
pub(crate) mod completions;
pub(crate) mod demo_server;
pub(crate) mod graph;
pub(crate) mod init;
pub(crate) mod login;
pub(crate) mod replay;
pub(crate) mod resume;
pub(crate) mod run;
pub(crate) mod runs;
pub(crate) mod schema;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod test;
pub(crate) mod tools;
pub(crate) mod worker;
