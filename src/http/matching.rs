//! The conditions of a rule, and their precedence as Gateway API lays it down.

use std::cmp::Reverse;

use http::request::Parts;
use http::{HeaderName, Method};

use super::headers::joined_lines;
use super::{Pattern, Target, is_grpc};

#[derive(Clone, Debug)]
pub enum PathMatch {
    Exact(String),
    /// Has no trailing slash, so the prefix `/` is the empty string.
    Prefix(String),
    /// Unlike a prefix, this may end in the middle of a segment.
    StartsWith(String),
    Pattern(Pattern),
    /// A gRPC method of any service.
    Method(String),
    /// Matches only what nothing else does. It stands in for a path that cannot be parsed.
    Remainder,
}

#[derive(Clone, Debug)]
pub enum TextMatch {
    Exact(String),
    Pattern(Pattern),
}

impl TextMatch {
    pub(super) fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(wanted) => text == wanted,
            Self::Pattern(pattern) => pattern.is_match(text.as_bytes()) == Ok(true),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Match {
    pub path: PathMatch,
    /// The text by which the path ranks among prefixes and patterns. Without it a pattern comes
    /// before all prefixes, so that a rule for `/` cannot hide it.
    pub written: Option<String>,
    pub method: Option<Method>,
    pub headers: Vec<(HeaderName, TextMatch)>,
    pub queries: Vec<(String, TextMatch)>,
    pub only_grpc: bool,
}

impl Match {
    pub fn of_path(path: PathMatch) -> Self {
        let (headers, queries) = (Vec::new(), Vec::new());
        Self { path, written: None, method: None, headers, queries, only_grpc: false }
    }

    /// Longer text wins. Ties go to the text that sorts last.
    pub(super) fn weight(&self) -> (usize, &str) {
        match (&self.written, &self.path) {
            (Some(text), _) | (None, PathMatch::Prefix(text) | PathMatch::StartsWith(text)) => {
                (text.len(), text)
            }
            (None, PathMatch::Pattern(_)) => (usize::MAX, ""),
            (None, PathMatch::Exact(_) | PathMatch::Method(_) | PathMatch::Remainder) => (0, ""),
        }
    }

    /// Checks everything except the path.
    pub(super) fn admits(&self, request: &Parts, target: &Target) -> bool {
        let has_header = |(name, wanted): &(HeaderName, TextMatch)| {
            // HTTP/2 has no such header.
            if name == http::header::HOST {
                return wanted.matches(target.authority.as_str());
            }
            joined_lines(&request.headers, name, ",").is_some_and(|value| wanted.matches(&value))
        };
        let has_parameter = |(name, wanted): &(String, TextMatch)| {
            let mut given =
                form_urlencoded::parse(target.query.as_deref().unwrap_or("").as_bytes());
            given.find(|(key, _)| key == name).is_some_and(|(_, value)| wanted.matches(&value))
        };
        self.method.as_ref().is_none_or(|method| request.method == *method)
            && (!self.only_grpc || is_grpc(&request.headers))
            && self.headers.iter().all(has_header)
            && self.queries.iter().all(has_parameter)
    }

    /// Among patterns, and among matches of one path, the lowest rank wins.
    pub(super) fn rank(&self) -> impl Ord {
        Reverse((
            self.weight(),
            self.method.is_some(),
            self.headers.len(),
            self.queries.len(),
            self.only_grpc,
        ))
    }
}
