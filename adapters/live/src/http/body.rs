//! A request's body: bytes in memory, or chunks that are made as the connection takes them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use hyper::body::{Bytes, Frame, SizeHint};

pub(crate) type Chunks = Box<dyn Iterator<Item = io::Result<Bytes>> + Send + Sync>;

/// A body that can be sent any number of times.
pub(crate) trait Body: Send + Sync {
    fn length(&self) -> u64;

    /// Exactly [`length`](Self::length) bytes, unless an error comes first.
    fn chunks(self: Arc<Self>) -> Chunks;
}

impl Body for Bytes {
    fn length(&self) -> u64 {
        self.len() as u64
    }

    fn chunks(self: Arc<Self>) -> Chunks {
        Box::new(std::iter::once(Ok(Self::clone(&self))))
    }
}

/// One sending of a [`Body`].
pub(super) struct OutgoingBody {
    chunks: Chunks,
    remaining: u64,
    pub(super) state: Arc<SendState>,
}

#[derive(Default)]
pub(super) struct SendState {
    is_complete: AtomicBool,
    is_stopped: AtomicBool,
}

impl SendState {
    /// Whether the connection has taken the body's last byte.
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Relaxed)
    }

    /// Sends no more of the body. An error would also cut the response short.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}

impl OutgoingBody {
    pub(super) fn new(body: Arc<dyn Body>) -> Self {
        let remaining = body.length();
        let state = SendState {
            is_complete: AtomicBool::new(remaining == 0),
            ..SendState::default()
        };
        Self {
            chunks: body.chunks(),
            remaining,
            state: Arc::new(state),
        }
    }

    pub(super) fn empty() -> Self {
        Self::new(Arc::new(Bytes::new()))
    }
}

impl hyper::body::Body for OutgoingBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.state.is_stopped.load(Ordering::Relaxed) {
            return Poll::Pending;
        }
        let chunk = self.chunks.next();
        if let Some(Ok(chunk)) = &chunk {
            self.remaining = self.remaining.saturating_sub(chunk.len() as u64);
            (self.state.is_complete).store(self.remaining == 0, Ordering::Relaxed);
        }
        Poll::Ready(chunk.map(|chunk| chunk.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}
