//! Hostnames with wildcards, and a map that finds the most specific one first.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use imbl::GenericHashMap;
use imbl::shared_ptr::DefaultSharedPtr;

/// DNS allows no longer name, so a longer host can only match a wildcard by its end.
const LONGEST: usize = 253;

/// An exact name, a wildcard that starts with `*.`, or empty for any host.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hostname(String);

impl Hostname {
    pub fn new(text: Option<&str>) -> Self {
        Self(text.unwrap_or_default().to_ascii_lowercase())
    }

    /// Returns the name, unless it stands for many hosts.
    pub fn exact(&self) -> Option<&str> {
        self.suffix().is_none().then_some(&self.0)
    }

    /// Returns the suffix that a wildcard matches, or `None` for an exact name.
    fn suffix(&self) -> Option<&str> {
        self.0.strip_prefix('*').or(self.0.is_empty().then_some(""))
    }

    fn covers(&self, other: &Self) -> bool {
        self.suffix().map_or(self == other, |suffix| other.0.ends_with(suffix))
    }

    /// Returns the more specific of two hostnames, if some host matches both.
    pub fn intersection<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        self.intersects(other).then(|| if self.covers(other) { &*other.0 } else { &*self.0 })
    }

    /// Tells whether some host matches both.
    pub fn intersects(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }
}

/// Short keys are stored inline, which saves a cache miss among thousands of hosts.
type Map<T> = GenericHashMap<CompactString, Arc<T>, RandomState, DefaultSharedPtr>;

/// A copy shares its entries with the original, so an edit rebuilds only its own host.
#[derive(Clone, Debug)]
pub struct HostMap<T> {
    exact: Map<T>,
    /// Wildcards that stand for exactly one label.
    by_parent: Map<T>,
    /// Wildcards for any number of labels. A suffix begins with a dot, or is empty for any host.
    by_suffix: Map<T>,
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self { exact: Map::default(), by_parent: Map::default(), by_suffix: Map::default() }
    }
}

fn set<T>(map: &mut Map<T>, key: &str, value: Option<T>) {
    match value {
        Some(value) => map.insert(key.into(), Arc::new(value)),
        None => map.remove(key),
    };
}

impl<T: Clone> HostMap<T> {
    fn place<'a>(&mut self, hostname: &'a Hostname) -> (&mut Map<T>, &'a str) {
        match hostname.suffix() {
            Some(suffix) => (&mut self.by_suffix, suffix),
            None => (&mut self.exact, &hostname.0),
        }
    }

    /// An existing entry is kept.
    pub fn get_or_insert(&mut self, hostname: &Hostname, make: impl FnOnce() -> T) -> &mut T {
        let (map, key) = self.place(hostname);
        Arc::make_mut(map.entry(key.into()).or_insert_with(|| Arc::new(make())))
    }

    /// Replaces a host's entry or, for `None`, removes it.
    pub fn set(&mut self, hostname: &Hostname, value: Option<T>) {
        let (map, key) = self.place(hostname);
        set(map, key, value);
    }

    /// As [`set`](Self::set), for a host whose wildcard stands for one label only.
    pub fn set_by_label(&mut self, host: &str, value: Option<T>) {
        match host.strip_prefix("*.") {
            Some(parent) => set(&mut self.by_parent, &parent.to_ascii_lowercase(), value),
            None => self.set(&Hostname::new(Some(host)), value),
        }
    }

    /// Returns what [`set_by_label`](Self::set_by_label) has set.
    pub fn get_by_label(&self, host: &str) -> Option<&T> {
        let found = match host.strip_prefix("*.") {
            Some(parent) => self.by_parent.get(parent),
            None if host.is_empty() => self.by_suffix.get(""),
            None => self.exact.get(host),
        };
        found.map(Arc::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        let all = self.exact.values().chain(self.by_parent.values()).chain(self.by_suffix.values());
        all.map(Arc::as_ref)
    }

    /// Yields each hostname as a manifest writes it, except the one for any host.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let suffixes = self.by_suffix.keys().filter(|suffix| !suffix.is_empty());
        (self.exact.keys().map(CompactString::to_string))
            .chain(self.by_parent.keys().map(|parent| format!("*.{parent}")))
            .chain(suffixes.map(|suffix| format!("*{suffix}")))
    }

    pub fn has_exact(&self, host: &str) -> bool {
        self.exact.contains_key(host)
    }

    /// Yields the entries for a host, from the most specific to the least.
    pub fn matching<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a T> {
        let suffixes = host.match_indices('.').map(|(start, _)| &host[start..]);
        let suffixes = suffixes.filter(|suffix| suffix.len() < host.len().min(LONGEST)).chain([""]);
        let parent = host.split_once('.').filter(|(label, _)| !label.is_empty());
        (self.exact.get(host).into_iter())
            .chain(parent.and_then(|(_, parent)| self.by_parent.get(parent)))
            .chain(suffixes.filter_map(|suffix| self.by_suffix.get(suffix)))
            .map(Arc::as_ref)
    }
}
