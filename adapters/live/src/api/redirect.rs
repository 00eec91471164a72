//! Which redirects of a call or a download are followed, and with what request.

use hyper::Method;
use stepgraph_engine::{Cause, Fault};

use crate::http::{Address, MAX_REDIRECTS, Request, Response, redirect_loop};

/// The redirects of one attempt.
pub(super) struct Redirects<'a> {
    accept_status: &'a [u16],
    visited: Vec<Address>,
    /// How many of `visited` got the call itself, if a 301, 302 or 303 has answered it since.
    ran_at: Option<usize>,
    /// The call has given way to a GET of its outcome.
    has_become_get: bool,
}

impl<'a> Redirects<'a> {
    /// A status in `accept_status` is for the step to judge.
    pub(super) fn new(accept_status: &'a [u16]) -> Self {
        Self {
            accept_status,
            visited: Vec::new(),
            ran_at: None,
            has_become_get: false,
        }
    }

    /// Whether a 301, 302 or 303 came. Only 307 and 308 promise that nothing was done.
    pub(super) fn has_run(&self) -> bool {
        self.ran_at.is_some()
    }

    /// Where `response` redirects to, if it is one to follow.
    pub(super) fn location<'r>(&mut self, response: &'r Response) -> Option<&'r str> {
        let status = response.status();
        if !matches!(status, 301..=303 | 307 | 308) || self.accept_status.contains(&status) {
            return None;
        }
        let location = response.header("location")?;
        self.visited.push(response.address().clone());
        if matches!(status, 301..=303) {
            self.ran_at.get_or_insert(self.visited.len());
        }
        Some(location)
    }

    /// What becomes of `request`, which `status` sends on to `next`.
    pub(super) fn follow(
        &mut self,
        mut request: Request,
        status: u16,
        next: Address,
    ) -> Result<Request, Fault> {
        let here = request.address().clone();
        if let Some(first) = self.visited.first()
            && self.visited.len() > MAX_REDIRECTS
        {
            return Err(redirect_loop(first));
        }
        let refuse = |reason: &str| {
            let message = format!("{here} redirects to {next}, {reason}");
            Err(Fault::new(Cause::Unusable, message))
        };
        let method = request.method().clone();
        let becomes_get = match status {
            307 | 308 => false,
            _ if matches!(method, Method::GET | Method::HEAD) => false,
            303 => true,
            _ => method == Method::POST || !request.is_repeatable(),
        };
        if becomes_get && status != 303 && is_same_path(&here, &next) {
            return refuse("where a GET would pass for the call's reply; correct the URL");
        }
        if becomes_get {
            self.has_become_get = true;
            request = request.into_get();
        } else if !request.is_repeatable() && self.would_repeat(&next) {
            return refuse("which would send the call again");
        }
        if !next.same_origin(&here) {
            if request.has_body() {
                return refuse(
                    "another origin, to which the body does not follow; correct the URL",
                );
            }
            request = request.without_credentials();
        }
        // The machine must not take the wait for the next connection for "not sent".
        if self.has_run() {
            request = request.warnings_only();
        }
        Ok(request.at(next))
    }

    /// Whether going to `next` makes the call again.
    fn would_repeat(&self, next: &Address) -> bool {
        let called = self.visited.iter().take(self.ran_at.unwrap_or(usize::MAX));
        let mut same_origin = called.filter(|earlier| earlier.same_origin(next));
        match self.ran_at {
            _ if self.has_become_get => false,
            None => same_origin.any(|earlier| earlier.target() == next.target()),
            Some(_) => same_origin.any(|earlier| is_same_path(earlier, next)),
        }
    }
}

fn is_same_path(left: &Address, right: &Address) -> bool {
    left.url().path().trim_end_matches('/') == right.url().path().trim_end_matches('/')
}
