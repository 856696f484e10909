//! Turns the rules that a cluster's Ingresses have for one host into its route table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use http::StatusCode;

use super::member::{Member, Shares, other_spelling, shown};
use super::mutual_tls::ClientAuth;
use super::snippet::Snippet;
use crate::http::policy::Redirect;
use crate::http::{
    Entry, HostRoutes, Match, Part, PathMatch, PatternSyntax, Rule, Template, WeightedBackend, path,
};
use crate::model::text::shorten;
use crate::model::{HostPort, IngressBackend, IngressPath, PathType, Reason};
use crate::plan::proxied::ProxyPlanner;
use crate::plan::reads::Reads;

/// Tells whether some Ingress of the cluster has rules for a host.
pub type IsServed<'a> = &'a dyn Fn(&str, &mut Reads<'_>) -> bool;

#[derive(Default)]
pub struct CompiledHost {
    /// This is `None` for a host that has only a certificate.
    pub routes: Option<HostRoutes>,
    /// The default backend for all hosts. Only the empty host has one.
    pub fallback: Option<Arc<Entry>>,
    /// The rule that gets the host's TLS unread.
    pub passthrough: Option<Arc<Rule>>,
    /// The certificates that its listener is to ask for.
    pub client_auth: Option<ClientAuth>,
}

/// What only one Ingress can have on a host.
#[derive(PartialEq, Eq, Hash)]
enum Claim<'a> {
    Exact(&'a str),
    /// This is a prefix or a pattern.
    Start(&'a str),
    DefaultBackend,
}

/// A canary joins the rule that has this path, and is as exact or not.
fn place(path: &IngressPath) -> (&str, bool) {
    (path.path.trim_end_matches('/'), path.kind == PathType::Exact)
}

/// Cloud controllers want a `*` at the end of a prefix, so charts often have one.
fn without_star(path: &IngressPath) -> &str {
    let is_open = path.kind == PathType::ImplementationSpecific;
    path.path
        .strip_suffix('*')
        .filter(|prefix| is_open && prefix.ends_with('/'))
        .unwrap_or(&path.path)
}

pub(super) fn label(host: &str, path: &str) -> String {
    format!("{}{}", shown(host), shorten(path, 200))
}

/// Returns a path in the form that is matched. A manifest may write it with escapes, or without.
fn decoded(written: &str) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&path::decode(written)?.bytes).into_owned())
}

pub(super) struct Compiler<'a, 'c> {
    pub host: &'c str,
    /// The Ingresses that affect the host, with the oldest first.
    pub members: &'c [&'c Member],
    /// Those that have a rule for the host, apart from canaries.
    pub with_rules: &'c [&'c Member],
    /// Some Ingress asks for TLS on the host, or on its wildcard.
    pub has_tls: bool,
    pub host_ports: &'c [HostPort],
    pub is_served: IsServed<'c>,
    pub shares: &'c mut Shares,
    pub proxy: &'c mut ProxyPlanner<'a>,
    pub compiled: CompiledHost,
    /// Some Ingress has a pattern on the host.
    has_patterns: bool,
    /// Each path that has no rule yet, as it is written, and whether it is exact.
    paths: HashSet<(&'c str, bool)>,
    /// The canaries that have not joined a rule yet, by their [`place`].
    canaries: BTreeMap<(&'c str, bool), (&'c Member, &'c IngressPath)>,
    claims: HashMap<Claim<'c>, &'c Member>,
}

pub fn compile(
    host: &str,
    members: &[&Member],
    shares: &mut Shares,
    has_tls: bool,
    host_ports: &[HostPort],
    is_served: IsServed<'_>,
    proxy: &mut ProxyPlanner<'_>,
) -> CompiledHost {
    let (canaries, mains): (Vec<&Member>, Vec<&Member>) =
        members.iter().partition(|member| member.behaviour.canary.is_some());
    let with_rules: Vec<&Member> =
        mains.iter().copied().filter(|main| main.has_host(host)).collect();
    let mut compiler = Compiler {
        host,
        members,
        with_rules: &with_rules,
        has_tls,
        host_ports,
        is_served,
        shares,
        proxy,
        compiled: CompiledHost::default(),
        has_patterns: false,
        paths: HashSet::new(),
        canaries: BTreeMap::new(),
        claims: HashMap::new(),
    };
    canaries.into_iter().for_each(|canary| compiler.note_canary(canary));
    with_rules.iter().for_each(|member| compiler.note_paths(member));
    for member in &with_rules {
        compiler.add_app_root(member);
        member.paths_on(host).for_each(|path| compiler.add_path(member, path));
    }
    if with_rules.is_empty() {
        mains.iter().for_each(|member| compiler.add_www_redirect(member));
    }
    compiler.add_default_backends(mains);
    compiler.add_guards();
    compiler.add_host_guard();
    with_rules.iter().for_each(|member| compiler.pass_through(member));
    compiler.finish()
}

impl<'c> Compiler<'_, 'c> {
    fn note_canary(&mut self, canary: &'c Member) {
        for path in canary.paths_on(self.host).filter(|_| canary.behaviour.why_closed.is_none()) {
            let (older, _) = *self.canaries.entry(place(path)).or_insert((canary, path));
            if older.rank != canary.rank {
                let what = format!("the canary's share of {}", label(self.host, &path.path));
                self.shares.warn(canary, older.lost_to(&what));
            }
        }
    }

    fn note_paths(&mut self, member: &'c Member) {
        // nginx gives each host a server of its own, and a guarded host must not be open elsewhere.
        self.routes().is_final |= member.behaviour.is_for_nginx || member.behaviour.is_guarded();
        for path in member.paths_on(self.host) {
            // A path that an older Ingress has does not change how the host's others are read.
            let is_new = self.paths.insert((&path.path, path.kind == PathType::Exact));
            self.has_patterns |= is_new && member.behaviour.reads_as_pattern(&path.path);
        }
    }

    /// Returns whether the claim is this Ingress's. If it is an older one's, this one gets a Warning.
    fn claim(&mut self, member: &'c Member, claim: Claim<'c>, what: &str) -> bool {
        let winner = *self.claims.entry(claim).or_insert(member);
        if winner.rank == member.rank {
            return true;
        }
        let share = self.shares.of(member);
        share.has_lost_a_rule = true;
        share.problems.push(if member.rank.is_leaving {
            let name = &winner.name;
            let cause =
                format!("{what} goes to the Ingress {name}, because this one is being deleted");
            Reason::RuleConflict.because(cause)
        } else {
            winner.lost_to(what)
        });
        false
    }

    pub fn routes(&mut self) -> &mut HostRoutes {
        self.compiled.routes.get_or_insert_default()
    }

    /// Returns the `server-snippet` of the oldest Ingress that has one.
    pub fn server_snippet(&self) -> Option<&'c Snippet> {
        self.with_rules.iter().find_map(|member| member.behaviour.server_snippet.as_deref())
    }

    /// Returns a rule that has only the Ingress's fault and its first guard.
    pub fn guarded(&mut self, member: &Member, name: String) -> Rule {
        let why_closed = member.behaviour.why_closed.as_ref();
        let fault = why_closed.map(|cause| format!("it is closed: {cause}"));
        let policies = Vec::from_iter(self.first_guard(member));
        Rule { route: member.route.clone(), name, fault, policies, ..Rule::default() }
    }

    /// `path` is the rule's as it is written, if it has one.
    pub fn rule(
        &mut self,
        member: &Member,
        name: String,
        backend: Option<&IngressBackend>,
        path: Option<&str>,
    ) -> Rule {
        let (behaviour, mut rule) = (&member.behaviour, self.guarded(member, name));
        // A closed Ingress must not open a way to its pods.
        if rule.fault.is_some() {
            return rule;
        }
        rule.policies.extend(self.other_policies(member, path));
        rule.timeouts.stalls = behaviour.stalls;
        rule.body_limit = behaviour.body_limit;
        (rule.retry, rule.balance_by) = (behaviour.retry.clone(), behaviour.balance_by.clone());
        // Charts name a backend that does not exist where they only want the redirect.
        if let Some(backend) = backend.filter(|_| behaviour.needs_backend()) {
            let backend = self.backend(member, backend, behaviour, 1);
            self.shares.observe(member, &rule, &backend);
            let stand_in =
                backend.upstream.endpoints.is_err().then(|| self.stand_in(member)).flatten();
            // The backend stays first, because its name is in the headers that the stand-in gets.
            rule.backends.push(WeightedBackend { weight: stand_in.is_none().into(), ..backend });
            rule.backends.extend(stand_in);
        }
        rule
    }

    fn read_path(&mut self, member: &Member, given: &IngressPath) -> Result<Match, String> {
        let is_open = given.kind == PathType::ImplementationSpecific;
        if member.behaviour.reads_as_pattern(&given.path) || (is_open && self.has_patterns) {
            return self.pattern(&given.path, &given.path);
        }
        let path = match given.kind {
            PathType::Exact => PathMatch::Exact(decoded(&given.path)?),
            PathType::Prefix | PathType::ImplementationSpecific => {
                PathMatch::Prefix(decoded(without_star(given))?.trim_end_matches('/').to_owned())
            }
        };
        // Among prefixes alone, the one that matches more must win however it is written.
        let written = self.has_patterns.then(|| given.path.clone());
        Ok(Match { written, ..Match::of_path(path) })
    }

    /// As in ingress-nginx, it ignores case, and ranks by the path as `written`. It matches from the
    /// start, but in `/a|/b` only the first alternative does.
    pub fn pattern(&mut self, text: &str, written: &str) -> Result<Match, String> {
        let pattern =
            self.proxy.patterns.get(PatternSyntax::Pcre, "(?i)", &format!("^{text}"), "")?;
        Ok(Match {
            written: Some(written.to_owned()),
            ..Match::of_path(PathMatch::Pattern(pattern))
        })
    }

    fn add_path(&mut self, member: &'c Member, given: &'c IngressPath) {
        let name = label(self.host, &given.path);
        let is_exact = given.kind == PathType::Exact;
        let start = without_star(given).trim_end_matches('/');
        let claim = if is_exact { Claim::Exact(&given.path) } else { Claim::Start(start) };
        // If one Ingress lists a path twice, the first entry wins.
        if !self.claim(member, claim, &name) || !self.paths.remove(&(&given.path, is_exact)) {
            return;
        }
        let condition = match self.read_path(member, given) {
            Ok(condition) => condition,
            Err(cause) => {
                let warning = format!("{name} is not served: {cause}");
                self.shares.warn(member, Reason::InvalidRule.because(warning));
                if let Some(closing) = self.closed_prefix(member, &given.path, cause) {
                    self.routes().paths.add(closing);
                }
                return;
            }
        };
        self.shares.of(member).routes.push(name.clone());
        let mut rule = self.rule(member, name, Some(&given.backend), Some(&given.path));
        let is_pattern = matches!(condition.path, PathMatch::Pattern(_));
        let cookie_path = Some(without_star(given)).filter(|_| !is_pattern);
        rule.affinity = member.behaviour.affinity(cookie_path);
        if let Some(canary) = self.canaries.remove(&place(given)) {
            self.join(&mut rule, member, canary, cookie_path);
        }
        self.routes().paths.add(entry(condition, rule));
    }

    /// A canary without a ready pod gets nothing, as in ingress-nginx.
    fn join(
        &mut self,
        rule: &mut Rule,
        main: &Member,
        (canary, path): (&Member, &IngressPath),
        cookie_path: Option<&str>,
    ) {
        let behaviour = &canary.behaviour;
        self.shares.of(canary).routes.push(rule.name.clone());
        let (Some(share), [_]) = (&behaviour.canary, &rule.backends[..]) else { return };
        let backend = self.backend(canary, &path.backend, &main.behaviour, share.weight);
        self.shares.observe(canary, rule, &backend);
        if backend.upstream.endpoints.is_ok() {
            if share.weight > 0 {
                self.shares.observe(main, rule, &backend);
            }
            rule.backends[0].weight = share.total - share.weight;
            rule.backends.push(backend);
            rule.canary = Some(share.rules.clone());
            rule.affinity = rule.affinity.take().or(behaviour.affinity(cookie_path));
        }
    }

    fn add_redirect(&mut self, member: &Member, path: PathMatch, redirect: Redirect) {
        let mut rule = self.guarded(member, label(self.host, "/"));
        rule.policies.push(Arc::new(redirect));
        self.routes().paths.add(entry(Match::of_path(path), rule));
    }

    fn add_app_root(&mut self, member: &'c Member) {
        let Some(location) = &member.behaviour.app_root else { return };
        if self.claim(member, Claim::Exact("/"), &label(self.host, "/")) {
            let redirect = Redirect { status: StatusCode::FOUND, location: location.clone() };
            self.add_redirect(member, PathMatch::Exact("/".to_owned()), redirect);
        }
    }

    /// Redirects to the Ingress's own host, if this one differs from that only by `www.`.
    fn add_www_redirect(&mut self, member: &Member) {
        let own = member.hosts().find(|own| other_spelling(own).as_deref() == Some(self.host));
        let Some(own) = own.filter(|_| member.behaviour.redirects_www) else { return };
        let host = Part::text(format!("://{own}"));
        let parts = vec![Part::Scheme, host, Part::Port, Part::Path, Part::QueryMark, Part::Query];
        let redirect =
            Redirect { status: StatusCode::PERMANENT_REDIRECT, location: Template(parts) };
        self.add_redirect(member, PathMatch::Remainder, redirect);
    }

    /// A default backend serves its Ingress's hosts, or every host if the Ingress has no rules.
    fn add_default_backends(&mut self, mut mains: Vec<&'c Member>) {
        mains.sort_by_key(|main| (main.object.default_backend.is_none(), !main.catches_all()));
        for member in mains {
            let is_oldest = self.with_rules.first().is_some_and(|first| first.rank == member.rank);
            // ingress-nginx gives the rest of a host the redirect of its oldest Ingress.
            let has_redirect = member.behaviour.redirect.is_some()
                && !self.claims.contains_key(&Claim::DefaultBackend)
                && (is_oldest || member.paths_on(self.host).next().is_none());
            let has_default = has_redirect || member.object.default_backend.is_some();
            if self.host.is_empty() && member.catches_all() {
                if let Some(entry) = self.default_rule(member) {
                    self.compiled.fallback = Some(entry);
                }
            } else if member.has_host(self.host) && has_default {
                // Only the oldest Ingress that asks for it gets a rule.
                self.routes().default = self.default_rule(member).or(self.routes().default.take());
            }
        }
    }

    /// Returns `None` if an older Ingress has the host's default backend.
    fn default_rule(&mut self, member: &'c Member) -> Option<Arc<Entry>> {
        let what = format!("the default backend of {}", shown(self.host));
        if !self.claim(member, Claim::DefaultBackend, &what) {
            return None;
        }
        let name = format!("{} (default)", shown(self.host));
        self.shares.of(member).routes.push(name.clone());
        // In ingress-nginx it is the path `/` of a named host, and so is rewritten too.
        let path = (!self.host.is_empty()).then_some("/");
        let mut rule = self.rule(member, name, member.object.default_backend.as_ref(), path);
        rule.affinity = member.behaviour.affinity(None);
        Some(entry(Match::of_path(PathMatch::Remainder), rule))
    }

    fn finish(self) -> CompiledHost {
        for (canary, path) in self.canaries.into_values() {
            let name = label(self.host, &path.path);
            let warning = format!("it is a canary, and no other Ingress has {name} for it to join");
            self.shares.warn(canary, Reason::InvalidRule.because(warning));
        }
        self.compiled
    }
}

pub(super) fn entry(condition: Match, rule: impl Into<Arc<Rule>>) -> Arc<Entry> {
    Arc::new(Entry { condition, rule: rule.into() })
}
