//! From a request's host and path to its rule.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use http::StatusCode;
use http::request::Parts;
use smallvec::SmallVec;

use super::{ACME_CHALLENGES, HostMap, Match, PathMatch, Refusal, Rule, Syntax, Target};

/// The rules of one listener.
#[derive(Debug)]
pub struct Routes {
    /// Completes the message "no rule of ...".
    pub description: String,
    pub syntax: Syntax,
    pub hosts: HostMap<HostRoutes>,
    /// Handles the requests that nothing else matches, on any host.
    pub fallback: Option<Arc<Entry>>,
}

#[derive(Clone, Debug, Default)]
pub struct HostRoutes {
    pub paths: PathIndex,
    /// Handles the requests that no path matches, but never one that has fallen through from another host.
    pub default: Option<Arc<Entry>>,
    /// Unmatched requests do not fall through to less specific hosts.
    pub is_final: bool,
    /// Other interpretations of the host's paths. The guards of the rule that each one matches also apply.
    pub guards: Vec<PathIndex>,
    /// Its guards apply to the whole host. If it has a fault, ACME challenges are exempt.
    pub host_guard: Option<Arc<Rule>>,
    /// Handles what even the fallback does not, so that the host's guards can redirect that too.
    pub last_resort: Option<Arc<Entry>>,
}

#[derive(Clone, Debug)]
pub struct Matched {
    pub entry: Arc<Entry>,
    /// The other rules whose guards the request must pass.
    pub guards: SmallVec<[Arc<Rule>; 1]>,
}

impl Matched {
    /// Fails if the matched rule or one of the guards is invalid.
    pub fn check(&self) -> Result<(), Refusal> {
        self.guards.iter().chain([&self.entry.rule]).try_for_each(|rule| rule.check())
    }
}

impl Routes {
    pub(super) fn find(&self, request: &Parts, target: &mut Target) -> Result<Matched, Refusal> {
        let path = target.read_path(request, self.syntax)?;
        let (host, mut guards, mut found) = (target.host(), SmallVec::new(), None);
        let (mut of_hosts, mut last_resort) = (SmallVec::<[Arc<Rule>; 1]>::new(), None);
        for (position, routes) in self.hosts.matching(&host).enumerate() {
            let is_exempt = |rule: &&Arc<Rule>| {
                rule.fault.is_some() && path.starts_with(ACME_CHALLENGES.as_bytes())
            };
            of_hosts.extend(routes.host_guard.as_ref().filter(|rule| !is_exempt(rule)).cloned());
            last_resort = routes.last_resort.as_ref();
            routes.add_guards(request, target, &path, &mut guards)?;
            let default = routes.default.as_ref().filter(|_| position == 0);
            found = routes.paths.find(request, target, &path)?.or(default);
            if found.is_some() || routes.is_final {
                break;
            }
        }
        let entry = found.or(self.fallback.as_ref()).or(last_resort).ok_or_else(|| {
            let Self { description, .. } = self;
            let asked = format!("{} {host}{}", request.method, target.path);
            Refusal::new(StatusCode::NOT_FOUND, format!("no rule of {description} matches {asked}"))
        })?;
        // Each rule of a route has those of the route's guards that its path needs.
        let is_needed = |rule: &Arc<Rule>| rule.route != entry.rule.route || rule.fault.is_some();
        of_hosts.extend(guards.into_iter().filter(is_needed));
        Ok(Matched { entry: entry.clone(), guards: of_hosts })
    }
}

impl HostRoutes {
    /// Tells whether the client passes each of the host's guards, and some rule would serve it.
    pub(super) fn is_open_to(&self, client: IpAddr) -> bool {
        // This runs for many hosts in one request, so a host with more guards counts as closed.
        const MOST_CHECKED: usize = 64;
        let admits = |rule: &Arc<Rule>| rule.check_stream(client).is_ok();
        let mut guards =
            self.host_guard.iter().chain(self.guards.iter().flat_map(PathIndex::rules));
        let rules = self.default.iter().map(|entry| &entry.rule).chain(self.paths.rules());
        guards.by_ref().take(MOST_CHECKED).all(admits)
            && guards.next().is_none()
            && rules.take(MOST_CHECKED).any(admits)
    }

    fn add_guards(
        &self,
        request: &Parts,
        target: &Target,
        path: &[u8],
        guards: &mut SmallVec<[Arc<Rule>; 1]>,
    ) -> Result<(), Refusal> {
        // In nginx's patterns `$` also matches before a final line break, and in ours it does not.
        if !self.guards.is_empty() && path.contains(&b'\n') {
            return Err(Refusal::bad_request("the path has %0A in it, on a host that has a guard"));
        }
        for index in &self.guards {
            if let Some(entry) = index.find(request, target, path)?
                && entry.rule.is_guarded()
                && guards.iter().all(|known| known.route != entry.rule.route)
            {
                guards.push(entry.rule.clone());
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub condition: Match,
    pub rule: Arc<Rule>,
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

    fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        let keyed = [&self.exact, &self.prefixes, &self.starts, &self.methods];
        let lists = keyed.into_iter().flat_map(|map| map.values());
        lists.chain([&self.patterns, &self.remainders]).flatten().map(|entry| &entry.rule)
    }

    /// `bytes` is the path in the form that is matched, which need not be UTF-8.
    pub fn find(
        &self,
        request: &Parts,
        target: &Target,
        bytes: &[u8],
    ) -> Result<Option<&Arc<Entry>>, Refusal> {
        let path = &*String::from_utf8_lossy(bytes);
        let admits = |entry: &&Arc<Entry>| entry.condition.admits(request, target);
        if let Some(exact) = self.exact.get(path).into_iter().flatten().find(admits) {
            return Ok(Some(exact));
        }
        let ends = [path.len()].into_iter().chain(path.rmatch_indices('/').map(|(end, _)| end));
        let prefixes = ends
            .filter(|end| (1..=self.longest_prefix).contains(end))
            .filter_map(|end| self.prefixes.get(&path[..end]));
        let starts =
            self.start_lengths.iter().rev().filter_map(|end| self.starts.get(path.get(..*end)?));
        let prefix = prefixes.chain(starts).flatten().find(admits);
        for entry in &self.patterns {
            let own = &entry.condition;
            if prefix.is_none_or(|prefix| own.weight() >= prefix.condition.weight())
                && let PathMatch::Pattern(pattern) = &own.path
                && pattern.is_match(bytes)?
                && admits(&entry)
            {
                return Ok(Some(entry));
            }
        }
        let method = path.rsplit_once('/').and_then(|(_, method)| self.methods.get(method));
        Ok((prefix.into_iter())
            .chain(method.into_iter().flatten())
            .chain(self.prefixes.get("").into_iter().flatten())
            .chain(&self.remainders)
            .find(admits))
    }
}
