//! Reads the client's messages, and rejects whatever is not strictly JSON-RPC.

use serde_json::Value;
use smol::io::AsyncBufRead;
use stepgraph_live::jsonrpc::{
    self, INVALID_REQUEST, Line, Message, PARSE_ERROR, ResponseError, RpcError,
};

const LINE_LIMIT_MIB: usize = 32;

/// The messages of one line.
pub(super) struct Incoming {
    pub(super) is_batch: bool,
    pub(super) messages: Vec<Result<Message, Rejected>>,
}

/// A message that is answered with an error at once.
pub(super) struct Rejected {
    /// `None` if the message has no valid id.
    pub(super) id: Option<Value>,
    pub(super) error: Box<RpcError>,
}

/// Reads up to the next line that is not blank. `None` ends the input.
pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Incoming> {
    let mut next_line = async || jsonrpc::read_line(input, LINE_LIMIT_MIB << 20).await.ok()?;
    loop {
        match next_line().await? {
            Line::Complete(line) | Line::Unterminated(line) => {
                if !line.trim_ascii().is_empty() {
                    return Some(parse(&line));
                }
            }
            Line::TooLong => {
                while next_line().await == Some(Line::TooLong) {}
                let reason = format!("the line is longer than the limit of {LINE_LIMIT_MIB} MiB");
                return Some(reject_line(PARSE_ERROR, reason));
            }
        }
    }
}

fn parse(line: &[u8]) -> Incoming {
    // `jsonrpc::parse` repairs some invalid JSON, but a job must not start on repaired arguments.
    let valid = serde_json::from_slice::<Value>(line);
    match valid.and_then(|valid| jsonrpc::parse(&valid.to_string())) {
        Err(error) => reject_line(PARSE_ERROR, format!("the line is not JSON: {error}")),
        Ok(frame) if frame.entries.is_empty() => reject_line(INVALID_REQUEST, "the batch is empty"),
        Ok(frame) => Incoming {
            is_batch: frame.is_batch,
            messages: (frame.entries.into_iter())
                .map(|entry| validate(entry.message))
                .collect(),
        },
    }
}

fn validate(message: Message) -> Result<Message, Rejected> {
    let is_valid = |id: &Value| id.is_string() || id.is_number();
    let id = match message {
        Message::Request { id, .. } if !is_valid(&id) => None,
        Message::Response {
            id,
            outcome: Err(ResponseError::Missing),
        } => Some(id).filter(is_valid),
        message => return Ok(message),
    };
    let reason = "a request is an object with a `method` and a string or integer `id`";
    let error = RpcError::new(INVALID_REQUEST, reason).into();
    Err(Rejected { id, error })
}

fn reject_line(code: i64, reason: impl Into<String>) -> Incoming {
    let error = RpcError::new(code, reason).into();
    Incoming {
        is_batch: false,
        messages: vec![Err(Rejected { id: None, error })],
    }
}
