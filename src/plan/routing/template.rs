//! A URL or a path with nginx's variables in it.

use regex::bytes::Captures;

use super::Target;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Capture(usize),
    Scheme,
    Host,
    HostAndPort,
    /// This is the colon and the port that the request has named, if any.
    Port,
    PathAndQuery,
    Path,
    Query,
    /// This is a question mark if there is a query.
    QueryMark,
}

fn variable(name: &str) -> Result<Part, String> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "scheme" => Part::Scheme,
        "host" => Part::Host,
        "http_host" | "best_http_host" => Part::HostAndPort,
        "request_uri" => Part::PathAndQuery,
        "uri" => Part::Path,
        "args" | "query_string" => Part::Query,
        "is_args" => Part::QueryMark,
        _ => match name.parse() {
            Ok(number @ 1..=9) => Part::Capture(number),
            _ => return Err(format!("kindlb has no variable ${name}")),
        },
    })
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.chars().all(|it| it.is_ascii_graphic() && !"\"<>`\\".contains(it)) {
            return Err("it has a character that a URL cannot have; write that with %".to_owned());
        }
        let mut pieces = text.split('$');
        let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            let (name, rest) = if let Some(braced) = piece.strip_prefix('{') {
                braced.split_once('}').ok_or("it has a ${ without a }")?
            } else if piece.starts_with(|first: char| first.is_ascii_digit()) {
                piece.split_at(1)
            } else {
                let is_after_name = |it: char| !it.is_ascii_alphanumeric() && it != '_';
                piece.split_at(piece.find(is_after_name).unwrap_or(piece.len()))
            };
            parts.extend([variable(name)?, Part::Text(rest.to_owned())]);
        }
        Ok(Self(parts))
    }

    /// Returns the URL of the same request for another host.
    pub fn to_host(host: &str) -> Self {
        Self(vec![Part::Scheme, Part::Text(format!("://{host}")), Part::Port, Part::PathAndQuery])
    }

    /// Tells whether it is a whole URL, and not only a path.
    pub fn has_scheme(&self) -> bool {
        match &self.0[..] {
            [Part::Text(start), Part::Scheme, ..] if start.is_empty() => true,
            [Part::Text(start), ..] => {
                let start = start.to_ascii_lowercase();
                start.starts_with("http://") || start.starts_with("https://")
            }
            _ => false,
        }
    }

    pub(super) fn fill(
        &self,
        scheme: &str,
        target: &Target,
        captures: Option<&Captures<'_>>,
    ) -> String {
        let mut text = String::new();
        for part in &self.0 {
            match part {
                Part::Text(fixed) => text += fixed,
                Part::Capture(number) => {
                    let found = captures.and_then(|captures| captures.get(*number));
                    let found = String::from_utf8_lossy(found.map_or(&[], |it| it.as_bytes()));
                    // A part of the path must not add parameters to a query.
                    if text.contains('?') {
                        text += &found.replace('&', "%26").replace('+', "%2B");
                    } else {
                        text += &found;
                    }
                }
                Part::Scheme => text += scheme,
                Part::Host => text += &target.host(),
                Part::HostAndPort => text += target.authority.as_str(),
                Part::Port => text.extend(target.authority.port().map(|port| format!(":{port}"))),
                Part::PathAndQuery => text += &target.path_and_query(),
                Part::Path => text += &target.path,
                Part::Query => text += target.query.as_deref().unwrap_or_default(),
                Part::QueryMark => text.extend(target.query.as_ref().map(|_| '?')),
            }
        }
        text
    }
}
