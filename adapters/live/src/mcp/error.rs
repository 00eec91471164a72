//! Errors of requests, and their classification by whether the call may have run.

use serde_json::Value;
use stepgraph_engine::{Cause, Fault};

use super::incoming::unreadable_reply;
use crate::jsonrpc::{
    INTERNAL_ERROR, MISSING_CAPABILITY, ResponseError, RpcError, URL_ELICITATION_REQUIRED,
};

pub(super) use crate::http::REPLY_LIMIT;

pub(super) type Outcome<T = Value> = Result<T, Error>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Error {
    Rpc(Box<RpcError>),
    Fault(Fault),
}

impl RpcError {
    pub(super) fn describe(&self) -> String {
        let Self {
            code,
            message,
            data,
        } = self;
        let detail = match data {
            Value::Null => String::new(),
            Value::String(text) if text.is_empty() => String::new(),
            Value::String(text) => format!(": {text}"),
            other => format!(": {other}"),
        };
        let advice = match *code {
            URL_ELICITATION_REQUIRED => "; open that link in a browser, then run again",
            MISSING_CAPABILITY => "; this tool needs something that stepgraph does not offer",
            _ => "",
        };
        format!("{message} (JSON-RPC error {code}){detail}{advice}")
    }
}

impl Error {
    pub(super) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self::Fault(Fault::new(cause, message))
    }

    pub(super) fn code(&self) -> Option<i64> {
        match self {
            Self::Rpc(error) => Some(error.code),
            Self::Fault(_) => None,
        }
    }

    pub(super) fn cause(&self) -> Cause {
        match self {
            Self::Rpc(error) => Cause::Rpc(error.code),
            Self::Fault(fault) => fault.cause,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<RpcError> for Error {
    fn from(error: RpcError) -> Self {
        Self::Rpc(Box::new(error))
    }
}

impl From<ResponseError> for Error {
    fn from(error: ResponseError) -> Self {
        match error {
            ResponseError::Rpc(error) => error.into(),
            ResponseError::Unreadable(reason) => unreadable_reply(&reason).into(),
            ResponseError::Missing => Self::new(
                Cause::Protocol,
                "a reply has neither a result nor an error; report this to the server's authors",
            ),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Rpc(error) => Self::new(Cause::Rpc(error.code), error.describe()),
            Error::Fault(fault) => fault,
        }
    }
}

/// Classifies a fault of a request that only prepares the call, which therefore did not run.
pub(super) fn classify_before_call(error: impl Into<Fault>) -> Fault {
    let mut fault = error.into();
    fault.cause = match fault.cause {
        // These also mean that the call did not run, and each has its own advice.
        cause @ (Cause::Auth | Cause::Http(402 | 429)) => cause,
        Cause::NotSent | Cause::Lost | Cause::Http(408 | 500..) | Cause::Rpc(INTERNAL_ERROR) => {
            Cause::NotSent
        }
        _ => Cause::Unusable,
    };
    fault
}

/// Classifies a fault that came after the server took the call. The refusal of a later request
/// does not show that the call did not run.
pub(super) fn classify_after_call(error: impl Into<Fault>) -> Fault {
    let mut fault = error.into();
    fault.cause = match fault.cause {
        Cause::NotSent | Cause::Unusable | Cause::Auth | Cause::Http(_) => Cause::Lost,
        Cause::Rpc(_) => Cause::Failed,
        other => other,
    };
    fault
}

pub(super) fn reply_too_large() -> Fault {
    let message = format!(
        "a reply passed the limit of {} MiB; ask for less at a time, or for a link to download",
        REPLY_LIMIT >> 20
    );
    Fault::new(Cause::Failed, message)
}
