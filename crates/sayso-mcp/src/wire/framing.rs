//! Cuts a byte stream into messages, holding no more of one than a limit.

use std::time::Duration;

use serde_json::Value;

/// One message, or what is known of one that was too large to keep.
#[derive(Debug, PartialEq)]
pub enum Frame {
    Whole(Vec<u8>),
    Oversized(Envelope),
}

/// Gathers one message from its pieces.
pub struct Bounded {
    limit: usize,
    bytes: Vec<u8>,
    skimming: Option<Skimmer>,
}

impl Bounded {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: Vec::new(), skimming: None }
    }

    /// For a message that is known to be too large before any of it has come.
    pub fn oversized() -> Self {
        Self::new(0)
    }

    pub fn push(&mut self, piece: &[u8]) {
        if self.skimming.is_none() && self.bytes.len() + piece.len() <= self.limit {
            return self.bytes.extend_from_slice(piece);
        }
        let skimmer = self.skimming.get_or_insert_default();
        skimmer.push(&std::mem::take(&mut self.bytes));
        skimmer.push(piece);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.skimming.is_none()
    }

    pub fn take(&mut self) -> Frame {
        let bytes = std::mem::take(&mut self.bytes);
        self.skimming.take().map_or(Frame::Whole(bytes), |skimmer| Frame::Oversized(skimmer.found))
    }

    /// Consumes `input` up to the end of a line, and returns that line if it ended there.
    pub fn next_line(&mut self, input: &mut &[u8]) -> Option<Frame> {
        let end = memchr::memchr(b'\n', input);
        self.push(&input[..end.unwrap_or(input.len())]);
        *input = &input[end.map_or(input.len(), |end| end + 1)..];
        end.map(|_| self.take())
    }
}

/// The members that say who is waiting for a message, so that one that cannot be parsed is still
/// answered. They are never used to decide anything.
#[derive(Debug, Default, PartialEq)]
pub struct Envelope {
    pub id: Value,
    pub method: Option<String>,
}

impl Envelope {
    pub fn skim(bytes: &[u8]) -> Self {
        let mut skimmer = Skimmer::default();
        skimmer.push(bytes);
        skimmer.found
    }
}

/// Finds the short top-level members of an object in constant memory. Some SDKs put `id` last.
#[derive(Default)]
struct Skimmer {
    depth: usize,
    in_string: bool,
    escaped: bool,
    member: Vec<u8>,
    found: Envelope,
}

impl Skimmer {
    const MAX_MEMBER: usize = 256;

    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                _ if self.in_string => {
                    self.in_string = self.escaped || byte != b'"';
                    self.escaped = !self.escaped && byte == b'\\';
                }
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b',' | b'}' if self.depth == 1 => {
                    self.end_member();
                    self.depth -= usize::from(byte == b'}');
                    continue;
                }
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            let opens = self.depth == 1 && byte == b'{' && !self.in_string;
            if self.depth > 0 && !opens && self.member.len() < Self::MAX_MEMBER {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        let member = self.member.trim_ascii_start();
        if member.starts_with(b"\"id\"") || member.starts_with(b"\"method\"") {
            let object: Value = serde_json::from_slice(&[b"{", member, b"}"].concat()).unwrap_or_default();
            match (&object["id"], &object["method"]) {
                (id @ (Value::Number(_) | Value::String(_)), _) => self.found.id = id.clone(),
                (_, Value::String(method)) => self.found.method = Some(method.clone()),
                _ => {}
            }
        }
        self.member.clear();
    }
}

/// Decodes server-sent events into the messages that they carry.
pub struct Events {
    line: Bounded,
    data: Bounded,
    /// Where to resume, and after how long, if the server says.
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        let line = Bounded::new(limit.saturating_add("data: \r".len()));
        Self { line, data: Bounded::new(limit), last_id: None, retry: None }
    }

    /// Forgets an event that its stream did not finish.
    pub fn resume(&mut self) {
        self.line.take();
        self.data.take();
    }

    /// Consumes `input` up to the end of an event that has data, and returns that.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Frame> {
        loop {
            let line = match self.line.next_line(input)? {
                Frame::Whole(line) => line,
                oversized @ Frame::Oversized(_) => return Some(oversized),
            };
            let line = line.trim_ascii_end();
            let (field, value) = line.split_at(memchr::memchr(b':', line).map_or(line.len(), |at| at + 1));
            let text = || str::from_utf8(value.trim_ascii()).ok().filter(|text| text.len() <= 1024);
            match field {
                b"" if !self.data.is_empty() => return Some(self.data.take()),
                b"data:" => self.data.push(value.trim_ascii_start()),
                b"id:" => self.last_id = text().map(str::to_owned),
                b"retry:" => {
                    self.retry = text().and_then(|millis| millis.parse().ok()).map(Duration::from_millis)
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn frames(stream: &str, piece: usize, mut next: impl FnMut(&mut &[u8]) -> Option<Frame>) -> Vec<Frame> {
        let mut frames = Vec::new();
        for mut input in stream.as_bytes().chunks(piece) {
            frames.extend(std::iter::from_fn(|| next(&mut input)));
        }
        frames
    }

    #[test]
    fn an_oversized_line_gives_its_id_wherever_it_is_and_the_next_line_is_whole() {
        let result = json!({ "id": 1, "text": "\\\"},\"id\":2,".repeat(50), "more": [{ "id": 3 }] });
        for line in [json!({ "id": "a,}", "result": result }), json!({ "result": result, "id": "a,}" })] {
            for piece in [1, 7, 4096] {
                let mut lines = Bounded::new(100);
                let envelope = Envelope { id: "a,}".into(), method: None };
                let found = frames(&format!("{line}\n{{}}\n"), piece, |input| lines.next_line(input));
                assert_eq!(found, [Frame::Oversized(envelope), Frame::Whole(b"{}".into())]);
            }
        }
    }

    #[test]
    fn a_batch_has_no_id() {
        assert_eq!(Envelope::skim(br#"[{"id":1,"method":"ping"},{"id":2}]"#), Envelope::default());
    }

    #[test]
    fn events_are_the_same_however_they_are_cut() {
        let stream =
            ": hello\r\nid: 7\r\ndata:\r\n\r\nevent: message\ndata: {\"a\":\ndata:1}\nretry: 20\n\ndata: cut";
        for piece in 1..stream.len() {
            let mut events = Events::new(100);
            assert_eq!(
                frames(stream, piece, |input| events.next(input)),
                [Frame::Whole(br#"{"a":1}"#.into())]
            );
            assert_eq!(
                (events.last_id.as_deref(), events.retry),
                (Some("7"), Some(Duration::from_millis(20)))
            );
        }
    }
}
