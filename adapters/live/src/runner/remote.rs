//! What a worker needs to know of its runner's servers.

use stepgraph_schema::Rate;

use super::Runner;

/// The credentials of the MCP servers, in each form in which a result may repeat them. Replies
/// from APIs come masked.
pub fn credentials(runner: &Runner) -> Vec<String> {
    runner.transport.credentials()
}

/// The limit that `server` declares.
pub fn rate_limit(runner: &Runner, server: &str) -> Option<Rate> {
    let mut servers = runner.transport.servers();
    servers.find(|(name, _)| *name == server)?.1.rate_limit
}

/// Changes the limit of `server`, also for the runs that are under way.
pub fn set_rate_limit(runner: &Runner, server: &str, rate: Rate) {
    runner.limiters.declare(server, rate);
}
