//! What each injected fault does to a request, the server and the process.

use std::sync::Arc;
use std::time::Duration;

use stepgraph_engine::{Cause, Fault, Reply, Request};

use super::calls::{accepts, error_response};
use super::environment::State;
use super::fault_injection::InjectedFault;
use super::links::without_links;
use super::server::{Exchange, Origin, PROXY_ERRORS, failing, may_have_run};
use crate::playback::Playback;
use crate::script::tool_result;

const SERVER_ERRORS: [u16; 4] = [503, 500, 502, 504];
const REJECTIONS: [u16; 7] = [404, 400, 401, 403, 409, 410, 413];
const ERRORS_AFTER_REDIRECT: [u16; 5] = [404, 403, 409, 429, 503];
const RPC_CODES: [i64; 8] = [-32601, -32700, -32600, -32602, -32603, -32000, -32042, 1];

/// In seconds, on both sides of the default time limits.
const DELAYS: [u64; 7] = [1, 2, 5, 6, 30, 60, 61];
/// In milliseconds, on both sides of the 5 s that a reply gets after a signal.
const SIGNAL_DELAYS: [u64; 7] = [0, 0, 300, 500, 2000, 5000, 5001];

impl State<'_> {
    /// Changes `exchange` as `fault` demands. Returns false if the fault does not fit it.
    pub(super) fn inject(
        &mut self,
        now: Duration,
        fault: InjectedFault,
        request: &Request,
        exchange: &mut Exchange,
    ) -> bool {
        let Some(playback) = self.faulty_playback(now, fault, request, exchange) else {
            return false;
        };
        exchange.origin = match fault {
            InjectedFault::Delay | InjectedFault::Signal | InjectedFault::TwoSignals => {
                self.server.advance(exchange);
                exchange.origin
            }
            InjectedFault::MissingLink => Origin::Script,
            _ => Origin::Injected,
        };
        if exchange.origin == Origin::Injected {
            // The client sees the same error whether or not the job has started behind it.
            exchange.ran =
                may_have_run(request, &playback) && self.faults.pick(&[true, true, true, false]);
        }
        if matches!(fault, InjectedFault::ToolError | InjectedFault::MissingLink) {
            self.judge.allow_different_requests();
        }
        exchange.playback = playback;
        true
    }

    fn faulty_playback(
        &mut self,
        now: Duration,
        fault: InjectedFault,
        request: &Request,
        exchange: &Exchange,
    ) -> Option<Playback> {
        let (faults, scripted) = (&mut self.faults, &exchange.playback);
        let error = |cause| failing(request, cause, None);
        let delayed = |extra| Playback {
            delay: scripted.delay.saturating_add(extra),
            ..scripted.clone()
        };
        let url = match request {
            Request::Download(download) => &download.url,
            _ => "",
        };
        Some(match fault {
            InjectedFault::LostReply => Playback {
                delay: scripted.delay,
                ..error(Cause::Lost)?
            },
            InjectedFault::ServerError => {
                let wait = faults.pick(&[None, None, Some(3)]).map(Duration::from_secs);
                failing(request, Cause::Http(faults.pick(&SERVER_ERRORS)), wait)?
            }
            InjectedFault::TooManyRequests => {
                let wait = faults.pick(&[Some(1), None, Some(7), Some(60)]);
                failing(request, Cause::Http(429), wait.map(Duration::from_secs))?
            }
            InjectedFault::FailedRedirect => {
                failed_redirect(request, faults.pick(&ERRORS_AFTER_REDIRECT))?
            }
            InjectedFault::NoConnection => error(Cause::NotSent)?,
            InjectedFault::Hang => Playback::hang(),
            InjectedFault::Delay => delayed(Duration::from_secs(faults.pick(&DELAYS))),
            InjectedFault::CutDownload | InjectedFault::ChangedFile => {
                let size = scripted.transfer.as_ref()?.received;
                Playback::cut(faults.below(size))
            }
            InjectedFault::Crash => {
                self.process.has_crashed = true;
                Playback::hang()
            }
            InjectedFault::Rejection => error(Cause::Http(faults.pick(&REJECTIONS)))?,
            InjectedFault::ProxyError => error(Cause::Http(faults.pick(&PROXY_ERRORS)))?,
            InjectedFault::RpcError => error(Cause::Rpc(faults.pick(&RPC_CODES)))?,
            InjectedFault::ToolError => {
                Playback::reply(Reply::result(tool_result("an injected error".into(), true)))
            }
            InjectedFault::GarbledReply => {
                Playback::fault(Fault::new(Cause::Protocol, "the reply is not JSON"))
            }
            InjectedFault::ExpiredLink => error(self.expire_link(url)?)?,
            InjectedFault::MissingLink => Playback {
                outcome: Some(Ok(self.reply_without_links(exchange)?)),
                ..scripted.clone()
            },
            InjectedFault::FullDisk => {
                self.process.is_output_full = true;
                self.process.is_journal_full |= faults.pick(&[false, true]);
                error(Cause::File)?
            }
            InjectedFault::Signal | InjectedFault::TwoSignals => {
                let mut pause = || Duration::from_millis(faults.pick(&SIGNAL_DELAYS));
                let (first, extra) = (now.saturating_add(pause()), pause());
                let second = first.saturating_add(pause());
                let second = (fault == InjectedFault::TwoSignals).then_some(second);
                self.process.schedule_signals(first, second)?;
                delayed(extra)
            }
        })
    }

    /// A link that no client could replace is left alone: its file would be lost for good.
    fn expire_link(&mut self, url: &str) -> Option<Cause> {
        let links = &mut self.server.links;
        let can_renew = self.baseline.can_renew(&links.original(url), self.declared);
        if !can_renew || links.expiry(url).is_some() {
            return None;
        }
        let any_4xx = Cause::Http(400 + self.faults.below(100) as u16);
        let usual = [400, 403, 404, 410].map(|status| Some(Cause::Http(status)));
        let causes = [&usual[..], &[Some(Cause::Auth), Some(any_4xx)]].concat();
        let cause = self.faults.pick(&causes)?;
        links.expire(url, cause);
        Some(cause)
    }

    fn reply_without_links(&self, exchange: &Exchange) -> Option<Reply> {
        let is_last_poll =
            exchange.origin == Origin::Final && self.declared.is_poll(exchange.owner);
        match &exchange.playback.outcome {
            Some(Ok(Reply::Result(result))) if is_last_poll => {
                let stripped = without_links(result, &self.baseline.links)?;
                Some(Reply::Result(Arc::new(stripped)))
            }
            _ => None,
        }
    }
}

fn failed_redirect(request: &Request, status: u16) -> Option<Playback> {
    let Request::Http(call) = request else {
        return None;
    };
    let mut response = error_response(call, status, None);
    response.redirected = true;
    // A step that accepts the 303 does not follow it.
    (!accepts(call, status) && !accepts(call, 303)).then(|| Playback::reply(response.into()))
}
