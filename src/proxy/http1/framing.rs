//! Follows the requests of an HTTP/1 connection, to see each head before hyper does.
//!
//! hyper refuses a few bytes that curl and browsers send unescaped, as in `?query=up{job="a"}`, and
//! its refusals have no body. So those bytes are escaped here, and a bad head is refused with its
//! cause. Nothing but the target of a request line is ever changed.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem::MaybeUninit;

use hyper::{StatusCode, Uri};

use super::chunks::Chunks;
use crate::http::{Refusal, may_switch_protocols};
use crate::proxy::limits::MAX_HEAD_BYTES;

/// These three limits are hyper's own.
const MAX_HEADERS: usize = 100;
const MAX_TARGET_BYTES: usize = 65_534;
const MAX_NAME_BYTES: usize = 65_535;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Debug, Default)]
enum State {
    #[default]
    FirstHead,
    Head,
    /// The bytes left in a body.
    Body(u64),
    Chunked(Chunks),
    /// The last request has asked to switch protocols.
    MaySwitch,
    Http2,
    /// Nothing more is passed on. A malformed body has no refusal, because hyper already has its request.
    Stopped(Option<Refusal>),
}

#[derive(Default)]
pub struct Framing {
    state: State,
    /// The start of a head whose end has not come yet.
    partial: Vec<u8>,
    /// The bytes that hyper reads next.
    pub ready: VecDeque<u8>,
}

/// What comes next in the client's bytes.
enum Piece {
    /// This many bytes pass unchanged.
    Unchanged(usize),
    /// A head of this length, whose escaped replacement has been queued.
    Escaped(usize),
    Incomplete,
}

impl Framing {
    /// Returns the length of the prefix that can go to hyper unchanged, and buffers the rest.
    pub fn filter(&mut self, bytes: &[u8]) -> usize {
        let mut passed = 0;
        while self.partial.is_empty() && self.ready.is_empty() && passed < bytes.len() {
            match self.next_piece(&bytes[passed..]) {
                Piece::Unchanged(length) => passed += length,
                Piece::Escaped(length) => {
                    self.buffer(&bytes[passed + length..]);
                    return passed;
                }
                Piece::Incomplete => break,
            }
        }
        self.buffer(&bytes[passed..]);
        passed
    }

    /// Parses the bytes and queues the result in `ready`.
    pub fn buffer(&mut self, bytes: &[u8]) {
        if bytes.is_empty() || self.has_stopped() {
            return;
        }
        // Parse only when a line is complete: once per byte would be quadratic, and take minutes.
        let can_wait = !self.partial.is_empty() && !bytes.contains(&b'\n');
        self.partial.extend_from_slice(bytes);
        if can_wait && self.partial.len() <= MAX_HEAD_BYTES as usize {
            return;
        }
        let all = std::mem::take(&mut self.partial);
        let mut rest = &all[..];
        while !rest.is_empty() {
            let length = match self.next_piece(rest) {
                Piece::Unchanged(length) => {
                    self.ready.extend(&rest[..length]);
                    length
                }
                Piece::Escaped(length) => length,
                Piece::Incomplete => return self.partial.extend_from_slice(rest),
            };
            rest = &rest[length..];
        }
    }

    /// Tells whether the client has sent all of its last request.
    pub fn is_between_requests(&self) -> bool {
        matches!(self.state, State::Head)
    }

    pub fn may_switch(&self) -> bool {
        matches!(self.state, State::MaySwitch)
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.state, State::Stopped(_))
    }

    /// Tells whether the client may be in the middle of sending a request.
    pub fn is_in_request(&self) -> bool {
        matches!(self.state, State::Body(_) | State::Chunked(_) | State::Stopped(_))
    }

    pub fn take_refusal(&mut self) -> Option<Refusal> {
        if let State::Stopped(refusal) = &mut self.state { refusal.take() } else { None }
    }

    /// `bytes` is not empty.
    fn next_piece(&mut self, bytes: &[u8]) -> Piece {
        match &mut self.state {
            State::FirstHead if bytes.starts_with(HTTP2_PREFACE) => {
                self.state = State::Http2;
                Piece::Unchanged(bytes.len())
            }
            // Some clients send a line end after a body.
            State::FirstHead | State::Head if matches!(bytes[0], b'\r' | b'\n') => {
                Piece::Unchanged(1)
            }
            State::FirstHead | State::Head => self.head(bytes).unwrap_or_else(|refusal| {
                self.state = State::Stopped(Some(refusal));
                Piece::Incomplete
            }),
            State::Body(left) => {
                let length = bytes.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                *left -= length as u64;
                if *left == 0 {
                    self.state = State::Head;
                }
                Piece::Unchanged(length)
            }
            State::Chunked(chunks) => {
                let Some(length) = chunks.advance(bytes) else {
                    self.state = State::Stopped(None);
                    return Piece::Incomplete;
                };
                if matches!(chunks, Chunks::Ended) {
                    self.state = State::Head;
                }
                Piece::Unchanged(length)
            }
            State::MaySwitch | State::Http2 => Piece::Unchanged(bytes.len()),
            State::Stopped(_) => Piece::Incomplete,
        }
    }

    fn head(&mut self, bytes: &[u8]) -> Result<Piece, Refusal> {
        let head = with_escaped_target(bytes)?;
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let parsed = request.parse_with_uninit_headers(&head, &mut headers);
        let length = match parsed.map_err(|error| explain(error, bytes))? {
            httparse::Status::Complete(length) if length < MAX_HEAD_BYTES as usize => length,
            httparse::Status::Partial if head.len() < MAX_HEAD_BYTES as usize => {
                return Ok(Piece::Incomplete);
            }
            _ => return Err(too_large(&format!("{} KiB", MAX_HEAD_BYTES / 1024))),
        };
        let target = request.path.unwrap_or_default();
        if !target.starts_with('/') && target.parse::<Uri>().is_err() {
            return Err(Refusal::bad_request("the target is neither a path nor a URL"));
        }
        self.state = state_after(&request)?;
        let Cow::Owned(escaped) = &head else { return Ok(Piece::Unchanged(length)) };
        self.ready.extend(&escaped[..length]);
        Ok(Piece::Escaped(length - (escaped.len() - bytes.len())))
    }
}

/// Percent-encodes the bytes in the request target that the `http` crate rejects.
fn with_escaped_target(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    let ends_word = |byte: &u8| matches!(byte, b' ' | b'\n');
    let start = bytes.iter().position(ends_word).map_or(bytes.len(), |space| space + 1);
    let target = bytes[start..].split(ends_word).next().unwrap_or_default();
    let is_suspect = |byte: &u8| matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..);
    let (mut head, mut length) = (Cow::Borrowed(bytes), target.len());
    if target.iter().any(is_suspect) {
        let escaped = escape(target);
        length = escaped.len();
        head = [&bytes[..start], &escaped, &bytes[start + target.len()..]].concat().into();
    }
    if length > MAX_TARGET_BYTES {
        let cause = format!("the path and the query are longer than {MAX_TARGET_BYTES} bytes");
        return Err(Refusal::new(StatusCode::URI_TOO_LONG, cause));
    }
    Ok(head)
}

fn escape(target: &[u8]) -> Vec<u8> {
    let (mut escaped, mut is_query) = (Vec::new(), false);
    let is_utf8 = str::from_utf8(target).is_ok();
    for &byte in target {
        is_query |= byte == b'?';
        let is_refused = match byte {
            b'<' | b'>' => true,
            b'"' => is_query,
            b'`' => !is_query,
            _ => !byte.is_ascii() && !is_utf8,
        };
        if is_refused {
            escaped.extend(percent_encoding::percent_encode_byte(byte).bytes());
        } else {
            escaped.push(byte);
        }
    }
    escaped
}

/// Returns the state after a head. The checks are stricter than hyper's, so both agree on the framing.
fn state_after(request: &httparse::Request<'_, '_>) -> Result<State, Refusal> {
    let (mut length, mut is_chunked, mut may_switch) = (None, false, false);
    for httparse::Header { name, value } in request.headers.iter() {
        if name.len() > MAX_NAME_BYTES {
            return Err(too_large(&format!("{MAX_NAME_BYTES} bytes in a header's name")));
        } else if name.eq_ignore_ascii_case("content-length") {
            let digits = str::from_utf8(value).ok().filter(|text| !text.starts_with(['+', '-']));
            let given = digits.and_then(|digits| digits.parse::<i64>().ok());
            if given.is_none() || length.is_some_and(|earlier| Some(earlier) != given) {
                return Err(Refusal::bad_request("the Content-Length is not one whole number"));
            }
            length = given;
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            if is_chunked || !value.eq_ignore_ascii_case(b"chunked") || request.version != Some(1) {
                let cause = "the only Transfer-Encoding that is served is chunked, in HTTP/1.1";
                return Err(Refusal::bad_request(cause));
            }
            is_chunked = true;
        } else if name.eq_ignore_ascii_case("upgrade") {
            may_switch |= may_switch_protocols(value);
        }
    }
    Ok(match length {
        _ if may_switch => State::MaySwitch,
        _ if is_chunked => State::Chunked(Chunks::Size(0)),
        Some(length @ 1..) => State::Body(length.unsigned_abs()),
        _ => State::Head,
    })
}

fn too_large(limit: &str) -> Refusal {
    let cause = format!("the request's head is past the limit of {limit}");
    Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, cause)
}

fn explain(error: httparse::Error, bytes: &[u8]) -> Refusal {
    Refusal::bad_request(match error {
        httparse::Error::TooManyHeaders => return too_large(&format!("{MAX_HEADERS} headers")),
        _ if bytes[0] == TLS_HANDSHAKE => "this port speaks no TLS; use http://".to_owned(),
        httparse::Error::Token | httparse::Error::Version => {
            "the first line is not `METHOD TARGET HTTP/1.1`; a space in a URL is written %20"
                .to_owned()
        }
        other => format!("the request has an {other}"),
    })
}
