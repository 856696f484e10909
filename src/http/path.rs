//! Path normalisation. Rules match one canonical form, so no other encoding can bypass them.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// The bytes that must be percent-encoded in a path.
pub(super) const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// An ACME server fetches its challenge from here, with no certificate and no password.
pub const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

const NO_SLASH: &str = "the path does not begin with a slash";

/// Returns RFC 3986's normal form: needless escapes are decoded, and dot segments resolved. An escaped
/// slash and an empty segment stay, because applications tell them from a slash and from no segment.
pub fn normalise(path: &str) -> Result<Cow<'_, str>, &'static str> {
    let rest = path.strip_prefix('/').ok_or(NO_SLASH)?;
    if !rest.bytes().any(|byte| byte == b'%' || byte == b'.') {
        return Ok(path.into());
    }
    let decoded = decode_unreserved(rest)?;
    let mut kept: Vec<&str> = Vec::new();
    let mut segments = decoded.split('/').peekable();
    while let Some(segment) = segments.next() {
        if segment == ".." {
            kept.pop();
        }
        if !matches!(segment, "." | "..") {
            kept.push(segment);
        } else if segments.peek().is_none() {
            kept.push("");
        }
    }
    Ok(format!("/{}", kept.join("/")).into())
}

fn decode_unreserved(path: &str) -> Result<String, &'static str> {
    let mut pieces = path.split('%');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match escaped_byte(piece)? {
            byte if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                decoded.push(byte.into());
            }
            byte => decoded += &format!("%{byte:02X}"),
        }
        decoded += &piece[2..];
    }
    Ok(decoded)
}

/// Reads the two digits at the start of what follows a `%`.
fn escaped_byte(after_percent: &str) -> Result<u8, &'static str> {
    let digits = after_percent.get(..2);
    let digits = digits.filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        None => Err("the path has a % that is not followed by two hexadecimal digits"),
        Some(0) => Err("the path has %00 in it"),
        Some(byte) => Ok(byte),
    }
}

/// A path as nginx reads it: with all escapes decoded, `//` taken for `/`, and dot segments resolved.
pub struct Decoded<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub had_dot_segment: bool,
}

pub fn decode(path: &str) -> Result<Decoded<'_>, &'static str> {
    let rest = path.strip_prefix('/').ok_or(NO_SLASH)?;
    let is_special = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%']);
    if !path.as_bytes().windows(2).any(is_special) {
        return Ok(Decoded { bytes: path.as_bytes().into(), had_dot_segment: false });
    }
    rest.split('%').skip(1).try_for_each(|piece| escaped_byte(piece).map(drop))?;
    let unescaped: Vec<u8> = percent_decode_str(rest).collect();

    let (mut kept, mut had_dot_segment): (Vec<&[u8]>, bool) = (vec![b""], false);
    let mut segments = unescaped.split(|byte| *byte == b'/').peekable();
    while let Some(segment) = segments.next() {
        had_dot_segment |= is_dot_segment(segment);
        if segment == b".." {
            kept.pop();
        }
        if kept.is_empty() {
            return Err("the path climbs above the root");
        }
        if !segment.is_empty() && !is_dot_segment(segment) {
            kept.push(segment);
        } else if segments.peek().is_none() {
            kept.push(b"");
        }
    }
    Ok(Decoded { bytes: kept.join(&b'/').into(), had_dot_segment })
}

fn is_dot_segment(segment: &[u8]) -> bool {
    matches!(segment, b"." | b"..")
}

pub fn encode(decoded: &[u8]) -> String {
    percent_encode(decoded, ESCAPED).to_string()
}
