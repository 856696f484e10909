//! Hostnames with wildcards, and a map that finds the most specific one first.

use compact_str::CompactString;
use foldhash::HashMap;

/// DNS allows no longer name, so a longer host can only match a wildcard by its end.
const LONGEST: usize = 253;

/// It is a whole name, a name with `*.` in front, or empty for any host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hostname(String);

impl Hostname {
    pub fn new(text: Option<&str>) -> Self {
        Self(text.unwrap_or_default().to_ascii_lowercase())
    }

    /// Returns what a host must end in, unless it must be equal.
    fn suffix(&self) -> Option<&str> {
        self.0.strip_prefix('*').or(self.0.is_empty().then_some(""))
    }

    fn covers(&self, other: &Self) -> bool {
        self.suffix().map_or(self == other, |suffix| other.0.ends_with(suffix))
    }

    /// Tells whether some host matches both.
    pub fn intersects(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }
}

/// A short key lies in the map itself, which among thousands of hosts spares a cache miss.
#[derive(Debug)]
pub struct HostMap<T> {
    exact: HashMap<CompactString, T>,
    /// The key is all of the host but its first label.
    by_parent: HashMap<CompactString, T>,
    /// The key begins with a dot, or is empty.
    by_suffix: HashMap<CompactString, T>,
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self {
            exact: HashMap::default(),
            by_parent: HashMap::default(),
            by_suffix: HashMap::default(),
        }
    }
}

impl<T> HostMap<T> {
    /// Whatever is there already stays.
    pub fn get_or_insert(&mut self, hostname: &Hostname, make: impl FnOnce() -> T) -> &mut T {
        match hostname.suffix() {
            Some(suffix) => self.by_suffix.entry(suffix.into()).or_insert_with(make),
            None => self.exact.entry(hostname.0.as_str().into()).or_insert_with(make),
        }
    }

    /// The same for a host whose wildcard stands for one label only.
    pub fn get_or_insert_by_label(&mut self, host: &str, make: impl FnOnce() -> T) -> &mut T {
        match host.strip_prefix("*.") {
            Some(parent) => {
                self.by_parent.entry(parent.to_ascii_lowercase().into()).or_insert_with(make)
            }
            None => self.get_or_insert(&Hostname::new(Some(host)), make),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.exact.values().chain(self.by_parent.values()).chain(self.by_suffix.values())
    }

    /// Yields the entries for a host, from the most specific to the least.
    pub fn matching<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a T> {
        let suffixes = host.match_indices('.').map(|(start, _)| &host[start..]);
        let suffixes = suffixes.filter(|it| it.len() < host.len().min(LONGEST)).chain([""]);
        let parent = host.split_once('.').filter(|(label, _)| !label.is_empty());
        (self.exact.get(host).into_iter())
            .chain(parent.and_then(|(_, it)| self.by_parent.get(it)))
            .chain(suffixes.filter_map(|it| self.by_suffix.get(it)))
    }
}
