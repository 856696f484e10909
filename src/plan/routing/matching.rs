//! Which of a host's rules a request matches, in the order that Gateway API lays down.

use std::cmp::Reverse;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use http::request::Parts;
use http::{HeaderName, Method};
use regex::bytes::Regex;
use smallvec::SmallVec;

use super::{Rule, Target, is_grpc};

#[derive(Clone, Debug)]
pub enum PathMatch {
    Exact(String),
    /// It has no slash at its end, so the prefix of all paths is empty.
    Prefix(String),
    /// One of an Ingress ranks among prefixes and patterns by how it is `written`, as in ingress-nginx.
    Pattern {
        regex: Regex,
        written: Option<String>,
    },
    /// This is a gRPC method of any service.
    Method(String),
    /// It gets only what nothing else matches, as a default backend does, or a path that cannot be read.
    Remainder,
}

impl PathMatch {
    /// Gateway API leaves the rank of a pattern open, and a rule for `/` must not hide them all.
    pub fn before_all_prefixes(regex: Regex) -> Self {
        Self::Pattern { regex, written: None }
    }

    /// The longer text comes first, and of two as long the later in the alphabet.
    fn weight(&self) -> (usize, &str) {
        match self {
            Self::Pattern { written: None, .. } => (usize::MAX, ""),
            Self::Pattern { written: Some(text), .. } | Self::Prefix(text) => (text.len(), text),
            Self::Exact(_) | Self::Method(_) | Self::Remainder => (0, ""),
        }
    }
}

#[derive(Clone, Debug)]
pub enum TextMatch {
    Exact(String),
    Pattern(Regex),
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
    pub method: Option<Method>,
    pub headers: Vec<(HeaderName, TextMatch)>,
    pub queries: Vec<(String, TextMatch)>,
    pub only_grpc: bool,
}

impl Match {
    pub fn of_path(path: PathMatch) -> Self {
        Self { path, method: None, headers: Vec::new(), queries: Vec::new(), only_grpc: false }
    }

    /// Checks all but the path.
    fn admits(&self, request: &Parts, target: &Target) -> bool {
        let has_header = |(name, wanted): &(HeaderName, TextMatch)| {
            // HTTP/2 has no such header.
            if name == http::header::HOST {
                return wanted.matches(target.authority.as_str());
            }
            let values = request.headers.get_all(name).into_iter();
            let values: Vec<_> = values.map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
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

    /// Among patterns, and among matches of one path, the least of these wins.
    fn rank(&self) -> impl Ord {
        Reverse((
            self.path.weight(),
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
            | PathMatch::Pattern { .. }
            | PathMatch::Method(_)
            | PathMatch::Remainder => "",
        }
    }
}

/// Most paths have one entry. It lies in the map itself, as a short path does, because among
/// thousands of routes each further pointer is a cache miss.
type Entries = SmallVec<[Arc<Entry>; 1]>;

/// The rules of one host. A look-up costs the same however many paths it has, but for patterns.
#[derive(Debug, Default)]
pub struct PathIndex {
    exact: HashMap<CompactString, Entries>,
    patterns: Entries,
    prefixes: HashMap<CompactString, Entries>,
    longest_prefix: usize,
    methods: HashMap<CompactString, Entries>,
    remainders: Entries,
}

impl PathIndex {
    /// Of two entries that rank the same, the one that is added first wins.
    pub fn add(&mut self, entry: Arc<Entry>) {
        let entries = match &entry.condition.path {
            PathMatch::Exact(path) => self.exact.entry(path.into()).or_default(),
            PathMatch::Pattern { .. } => &mut self.patterns,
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

    pub fn find(&self, request: &Parts, target: &Target) -> Option<&Arc<Entry>> {
        let path = target.path.as_str();
        let admits = |entry: &&Arc<Entry>| entry.condition.admits(request, target);
        if let Some(exact) = self.exact.get(path).into_iter().flatten().find(admits) {
            return Some(exact);
        }
        let ends = [path.len()].into_iter().chain(path.rmatch_indices('/').map(|(end, _)| end));
        let prefixes = ends
            .filter(|end| (1..=self.longest_prefix).contains(end))
            .filter_map(|end| self.prefixes.get(&path[..end]));
        let prefix = prefixes.flatten().find(admits);
        let patterns = self.patterns.iter().filter(|entry| {
            let own = &entry.condition.path;
            prefix.is_none_or(|prefix| own.weight() >= prefix.condition.path.weight())
                && matches!(own, PathMatch::Pattern { regex, .. } if regex.is_match(path.as_bytes()))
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
