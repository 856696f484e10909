//! Which of a host's rules a request matches, in the order that Gateway API lays down.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use http::request::Parts;
use http::{HeaderName, Method};
use smallvec::SmallVec;

use super::{Pattern, Rule, Target, is_grpc};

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
            Self::Pattern(pattern) => pattern.is_match(text.as_bytes()),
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
    fn weight(&self) -> (usize, &str) {
        match (&self.written, &self.path) {
            (Some(text), _) | (None, PathMatch::Prefix(text) | PathMatch::StartsWith(text)) => {
                (text.len(), text)
            }
            (None, PathMatch::Pattern(_)) => (usize::MAX, ""),
            (None, PathMatch::Exact(_) | PathMatch::Method(_) | PathMatch::Remainder) => (0, ""),
        }
    }

    /// Checks everything except the path.
    fn admits(&self, request: &Parts, target: &Target) -> bool {
        let has_header = |(name, wanted): &(HeaderName, TextMatch)| {
            // HTTP/2 has no such header.
            if name == http::header::HOST {
                return wanted.matches(target.authority.as_str());
            }
            let values = request.headers.get_all(name).into_iter();
            let values: Vec<_> =
                values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
            !values.is_empty() && wanted.matches(&values.join(","))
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
    fn rank(&self) -> impl Ord {
        Reverse((
            self.weight(),
            self.method.is_some(),
            self.headers.len(),
            self.queries.len(),
            self.only_grpc,
        ))
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub condition: Match,
    pub rule: Arc<Rule>,
}

impl Entry {
    /// Returns the part of a path that `ReplacePrefixMatch` replaces.
    pub fn prefix(&self) -> &str {
        match &self.condition.path {
            PathMatch::Prefix(prefix) => prefix,
            PathMatch::Exact(_)
            | PathMatch::StartsWith(_)
            | PathMatch::Pattern(_)
            | PathMatch::Method(_)
            | PathMatch::Remainder => "",
        }
    }
}

/// Most paths have one entry. It is stored inline, like a short path, because among
/// thousands of routes each further pointer is a cache miss.
type Entries = SmallVec<[Arc<Entry>; 1]>;

/// The rules of one host. Except for patterns, a look-up costs the same however many paths there are.
#[derive(Clone, Debug, Default)]
pub struct PathIndex {
    exact: HashMap<CompactString, Entries>,
    patterns: Entries,
    prefixes: HashMap<CompactString, Entries>,
    longest_prefix: usize,
    starts: HashMap<CompactString, Entries>,
    start_lengths: BTreeSet<usize>,
    methods: HashMap<CompactString, Entries>,
    remainders: Entries,
}

impl PathIndex {
    /// Of two entries that rank the same, the one that is added first wins.
    pub fn add(&mut self, entry: Arc<Entry>) {
        let entries = match &entry.condition.path {
            PathMatch::Exact(path) => self.exact.entry(path.into()).or_default(),
            PathMatch::Pattern(_) => &mut self.patterns,
            PathMatch::StartsWith(start) => {
                self.start_lengths.insert(start.len());
                self.starts.entry(start.into()).or_default()
            }
            PathMatch::Prefix(prefix) => {
                self.longest_prefix = self.longest_prefix.max(prefix.len());
                self.prefixes.entry(prefix.into()).or_default()
            }
            PathMatch::Method(name) => self.methods.entry(name.into()).or_default(),
            PathMatch::Remainder => &mut self.remainders,
        };
        let place =
            entries.partition_point(|other| other.condition.rank() <= entry.condition.rank());
        entries.insert(place, entry);
    }

    /// `bytes` is the path in the form that is matched, which need not be UTF-8.
    pub fn find(&self, request: &Parts, target: &Target, bytes: &[u8]) -> Option<&Arc<Entry>> {
        let path = &*String::from_utf8_lossy(bytes);
        let admits = |entry: &&Arc<Entry>| entry.condition.admits(request, target);
        if let Some(exact) = self.exact.get(path).into_iter().flatten().find(admits) {
            return Some(exact);
        }
        let ends = [path.len()].into_iter().chain(path.rmatch_indices('/').map(|(end, _)| end));
        let prefixes = ends
            .filter(|end| (1..=self.longest_prefix).contains(end))
            .filter_map(|end| self.prefixes.get(&path[..end]));
        let starts =
            self.start_lengths.iter().rev().filter_map(|end| self.starts.get(path.get(..*end)?));
        let prefix = prefixes.chain(starts).flatten().find(admits);
        let patterns = self.patterns.iter().filter(|entry| {
            let own = &entry.condition;
            prefix.is_none_or(|prefix| own.weight() >= prefix.condition.weight())
                && matches!(&own.path, PathMatch::Pattern(regex) if regex.is_match(bytes))
        });
        let method = path.rsplit_once('/').and_then(|(_, method)| self.methods.get(method));
        patterns
            .chain(prefix)
            .chain(method.into_iter().flatten())
            .chain(self.prefixes.get("").into_iter().flatten())
            .chain(&self.remainders)
            .find(admits)
    }
}
