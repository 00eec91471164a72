//! The attempts at fetching one URL into one file.

use data_url::DataUrl;
use mime2ext::mime2ext;
use stepgraph_schema::model::is_web_url;

use super::exchange::unexpected_reply;
use super::retry::RetryState;
use super::save::write;
use super::{Context, Next, NodeInput, NodeResult, Outgoing, Purpose, advised};
use crate::eval::excerpt;
use crate::report::FailureOrigin;
use crate::time::Millis;
use crate::{
    Cause, Download, Failure, FailureKind, Fault, FileName, Reply, Request, Target, Update,
};

pub(super) const DOWNLOAD_ATTEMPTS: u32 = 5;
const STALL_TIMEOUT: Millis = Millis::seconds(60);

pub(crate) struct Transfer {
    pub(super) url: String,
    pub(super) target: Target,
    validator: Option<String>,
    /// The most bytes that the partial file has held.
    furthest: u64,
    got_further: bool,
    retries: RetryState,
}

pub(super) enum TransferOutcome {
    Pending(Next),
    File {
        path: String,
        size: u64,
    },
    /// The server refused the link, as it does one that has expired.
    Refused(Box<Failure>),
    /// No attempt got a connection.
    Unreachable(Box<Failure>),
    Failed(Box<Failure>),
}

/// `url`, but only the media type of a `data:` URL, which can be as long as its file.
pub(super) fn without_data(url: &str) -> String {
    match url.split_once(',') {
        Some((start, _)) if DataUrl::process(url).is_ok() => format!("{},…", excerpt(start, 100)),
        _ => url.to_owned(),
    }
}

impl Transfer {
    pub(super) fn new(url: String, target: Target) -> Self {
        Self {
            url,
            target,
            validator: None,
            furthest: 0,
            got_further: false,
            retries: RetryState::default(),
        }
    }

    pub(super) fn reopen(&mut self) {
        self.retries = RetryState::default();
    }

    pub(super) fn note_progress(&mut self, update: &Update) {
        match update {
            Update::Validator(validator) => self.validator.clone_from(validator),
            Update::Bytes { received, .. } if *received > self.furthest => {
                self.furthest = *received;
                self.got_further = true;
            }
            _ => {}
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        download: Download,
        input: NodeInput,
    ) -> TransferOutcome {
        match input {
            NodeInput::Admitted { .. } => self
                .request(cx, download)
                .map_or_else(TransferOutcome::Failed, TransferOutcome::Pending),
            NodeInput::Settled(Ok(Reply::File { path, size })) => {
                TransferOutcome::File { path, size }
            }
            NodeInput::Settled(outcome) => {
                self.faulted(cx, outcome.err().unwrap_or_else(unexpected_reply))
            }
        }
    }

    fn request(&mut self, cx: &Context<'_>, mut download: Download) -> NodeResult {
        if let Some(data) = DataUrl::process(&self.url)
            .ok()
            .filter(|_| cx.scope.rules.saves_data_urls)
        {
            if download.checksum.is_some() {
                let cause = "a checksum cannot be checked for a data URL";
                return Err(advised(
                    FailureKind::Download,
                    cause,
                    super::CORRECT_THE_ENVELOPE,
                ));
            }
            return self.save(cx, &data);
        }
        let is_path = download.server.is_some() && self.url.starts_with(['/', '?']);
        if !is_path && !is_web_url(&self.url) {
            let cause = format!(
                "\"{}\" is not an http, https or data URL",
                excerpt(&self.url, 200)
            );
            let advice =
                "Check the step's link. A path needs `url`, which is resolved against the API.";
            return Err(advised(FailureKind::Download, cause, advice));
        }
        self.got_further = false;
        download.validator.clone_from(&self.validator);
        Ok(Next::Send(Outgoing {
            request: Request::Download(Box::new(download)),
            timeout: cx.step.timeout.map_or(STALL_TIMEOUT, Millis::from),
            purpose: Purpose::Fetch,
        }))
    }

    fn save(&self, cx: &Context<'_>, data: &DataUrl<'_>) -> NodeResult {
        let (bytes, _) = data.decode_to_vec().map_err(|error| {
            let cause = format!("{} cannot be decoded: {error}", without_data(&self.url));
            advised(
                FailureKind::Download,
                cause,
                "The server's reply is damaged.",
            )
        })?;
        let mut target = self.target.clone();
        let media_type = format!("{}/{}", data.mime_type().type_, data.mime_type().subtype);
        if let (FileName::Inferred(name), Some(extension)) =
            (&mut target.name, mime2ext(media_type))
        {
            *name = format!("{name}.{extension}");
        }
        Ok(write(
            cx,
            crate::Save {
                bytes: bytes.into(),
                target,
            },
        ))
    }

    fn faulted(&mut self, cx: &mut Context<'_>, fault: Fault) -> TransferOutcome {
        if let Some(next) = cx.retry_if_forgiven(&fault) {
            return TransferOutcome::Pending(next);
        }
        let is_refused = match fault.cause {
            Cause::Http(401 | 403 | 404 | 410) => true,
            Cause::Http(400..500) | Cause::Auth => {
                cx.scope.rules.retries_links && !fault.is_transient()
            }
            _ => false,
        };
        if is_refused {
            return TransferOutcome::Refused(file_failure(&fault));
        }
        if !fault.is_transient() {
            return TransferOutcome::Failed(file_failure(&fault));
        }
        if self.got_further {
            self.retries = RetryState::default();
        } else if !self
            .retries
            .allow_another(&cx.step.retry, DOWNLOAD_ATTEMPTS)
        {
            let failure = self.retries.give_up(file_failure(&fault));
            // A local server that was started again has its files on another port.
            return match fault.cause {
                Cause::Http(408 | 429) if cx.scope.rules.retries_links => {
                    TransferOutcome::Unreachable(failure)
                }
                Cause::NotSent => TransferOutcome::Unreachable(failure),
                _ => TransferOutcome::Failed(failure),
            };
        }
        let at_least = fault.requested_delay();
        TransferOutcome::Pending(self.retries.pause(cx, fault.message, at_least))
    }
}

pub(super) fn file_failure(fault: &Fault) -> Box<Failure> {
    let (origin, advice) = match fault.cause {
        Cause::File => (
            FailureOrigin::Local,
            "Make room or fix the output's permissions.",
        ),
        _ => (
            FailureOrigin::Other,
            "The job itself is done, and only its file is missing. Check the link.",
        ),
    };
    let mut failure = advised(FailureKind::Download, &fault.message, advice);
    failure.origin = origin;
    failure
}
