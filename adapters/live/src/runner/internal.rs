//! What `serve` and workers need of a runner, and embedders do not.

use stepgraph_engine::{Failure, Limiters, share_limiter};
use stepgraph_schema::{Rate, UsageError};

use super::{Runner, invalid};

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

/// Changes the limit of `server`, also for the runs that are under way. With `None`, later runs
/// learn it anew.
pub fn set_rate_limit(runner: &Runner, server: &str, rate: Option<Rate>) {
    match rate {
        Some(rate) => runner.limiters.declare(server, rate),
        None => share_limiter(&runner.limiters, server, &Limiters::new(), server),
    }
}

/// Paces the requests of `runner` together with those of `other`, for each server that both have
/// with the same settings.
pub fn share_rate_limits(runner: &Runner, other: &Runner) {
    for (name, server) in runner.transport.servers() {
        let mut known = other.transport.servers();
        if let Some((other_name, _)) = known.find(|(_, known)| *known == server) {
            share_limiter(&runner.limiters, name, &other.limiters, other_name);
        }
    }
}

/// The failure for flags that cannot be bound.
pub fn usage_failure(error: &UsageError) -> Failure {
    invalid(error.to_string().trim_start_matches("error: "))
}
