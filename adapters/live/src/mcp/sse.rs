//! Server-sent events, parsed from chunks of any size.

use std::mem;
use std::time::Duration;

use stepgraph_engine::Fault;

use super::error::{REPLY_LIMIT, reply_too_large};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    /// Its `event` field, empty if it has none.
    pub(super) kind: String,
    pub(super) data: Vec<u8>,
}

/// Where and when to resume a stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ResumePoint {
    /// The id of the last whole event that had one.
    pub(super) id: Option<String>,
    pub(super) retry: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct Parser {
    pub(super) resume_point: ResumePoint,
    line: Vec<u8>,
    event: Event,
    event_id: Option<String>,
    past_first_line: bool,
    after_cr: bool,
}

impl Parser {
    pub(super) fn resuming(resume_point: ResumePoint) -> Self {
        Self {
            resume_point,
            ..Self::default()
        }
    }

    /// The events that `chunk` completes, without those that have no data.
    pub(super) fn feed(&mut self, mut chunk: &[u8]) -> Result<Vec<Event>, Fault> {
        let mut events = Vec::new();
        while !chunk.is_empty() {
            if mem::take(&mut self.after_cr) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk).unwrap_or(chunk.len());
            let (text, rest) = chunk.split_at(end);
            if self.event.data.len() + self.line.len() + text.len() > REPLY_LIMIT + "data: ".len() {
                return Err(reply_too_large());
            }
            self.line.extend_from_slice(text);
            let Some((ending, rest)) = rest.split_first() else {
                break;
            };
            self.after_cr = *ending == b'\r';
            events.extend(self.end_line());
            chunk = rest;
        }
        Ok(events)
    }

    /// The event that the stream ended in. It may be cut short, so the resume point stays before it.
    pub(super) fn unfinished(&mut self) -> Option<Event> {
        let line = mem::take(&mut self.line);
        if line.starts_with(b"data:") {
            self.read_field(line);
        }
        self.take_event()
    }

    fn end_line(&mut self) -> Option<Event> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        let mut line = mem::take(&mut self.line);
        if !mem::replace(&mut self.past_first_line, true) && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        if !line.is_empty() {
            self.read_field(line);
            return None;
        }
        if let Some(id) = self.event_id.take() {
            self.resume_point.id = Some(id).filter(|id| !id.is_empty());
        }
        self.take_event()
    }

    fn take_event(&mut self) -> Option<Event> {
        let mut event = mem::take(&mut self.event);
        event.data.pop();
        (!event.data.is_empty()).then_some(event)
    }

    fn read_field(&mut self, mut line: Vec<u8>) {
        let (name, value) = line.split_at(memchr::memchr(b':', &line).unwrap_or(line.len()));
        let value = value.strip_prefix(b":").unwrap_or(value);
        let value = value.strip_prefix(b" ").unwrap_or(value);
        let text = || String::from_utf8_lossy(value).into_owned();
        match name {
            b"data" => {
                // The usual event is one line, which may be huge: it is moved, not copied.
                line.drain(..line.len() - value.len());
                line.push(b'\n');
                if self.event.data.is_empty() {
                    self.event.data = line;
                } else {
                    self.event.data.append(&mut line);
                }
            }
            b"event" => self.event.kind = text(),
            b"id" if !value.contains(&0) => self.event_id = Some(text()),
            b"retry" => {
                let delay = text().parse().ok().map(Duration::from_millis);
                self.resume_point.retry = delay.or(self.resume_point.retry);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Event>, ResumePoint) {
        let mut parser = Parser::default();
        let mut events = Vec::new();
        for chunk in chunks {
            events.extend(parser.feed(chunk).unwrap());
        }
        events.extend(parser.unfinished());
        (events, parser.resume_point)
    }

    fn event(kind: &str, data: &str) -> Event {
        Event {
            kind: kind.into(),
            data: data.into(),
        }
    }

    #[test]
    fn every_line_ending_gives_the_same_events() {
        let stream = "\u{feff}data: a\n: note\ndata:  b\n\nevent:endpoint\ndata:/x\n\n";
        for ending in ["\n", "\r\n", "\r"] {
            let (events, _) = read([stream.replace('\n', ending).as_bytes()]);
            assert_eq!(events, [event("", "a\n b"), event("endpoint", "/x")]);
        }
    }

    #[test]
    fn an_empty_event_only_moves_the_resume_point() {
        let (events, resume_point) = read([&b"id: 7\nretry: 500\ndata:\n\n"[..]]);
        assert_eq!(events, []);
        assert_eq!(resume_point.id.as_deref(), Some("7"));
        assert_eq!(resume_point.retry, Some(Duration::from_millis(500)));
    }

    #[test]
    fn the_resume_point_stays_before_a_cut_event() {
        let (_, resume_point) = read([&b"id: 1\n\nid: 2\ndata: {\"cu"[..]]);
        assert_eq!(resume_point.id.as_deref(), Some("1"));
    }

    fn stream() -> impl Strategy<Value = Vec<u8>> {
        let text = [
            "data", "data:", "id:", "event:", "retry:", ":", " ", "7", "\n", "\n", "\r", "\r\n",
            "\u{feff}", "é",
        ];
        let piece = prop_oneof![
            9 => prop::sample::select(text.to_vec()).prop_map(|word| word.as_bytes().to_vec()),
            1 => prop::collection::vec(any::<u8>(), 0..8),
        ];
        prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn chunking_does_not_change_the_events(bytes in stream(), size in 1..9usize) {
            prop_assert_eq!(read(bytes.chunks(size)), read([&bytes[..]]));
        }

        #[test]
        fn no_bytes_cause_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..512)) {
            for event in read([&b"data:"[..], &bytes]).0 {
                prop_assert!(!event.data.contains(&b'\r'));
                drop(crate::mcp::incoming::parse(&event.data));
            }
        }
    }
}
