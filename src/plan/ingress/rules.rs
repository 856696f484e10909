//! Turns the rules that a cluster's Ingresses have for one host into its route table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use http::StatusCode;

use super::member::{HostShare, Member, other_spelling, shown};
use super::policies;
use crate::http::policy::Redirect;
use crate::http::{Entry, HostRoutes, Match, PathMatch, Rule, Timeouts, path};
use crate::model::text::shorten;
use crate::model::{HostPort, IngressBackend, IngressPath, PathType, Reason};
use crate::plan::proxied::ProxyPlanner;

#[derive(Default)]
pub struct CompiledHost {
    /// This is `None` for a host that has only a certificate.
    pub routes: Option<HostRoutes>,
    /// The default backend for all hosts. Only the empty host has one.
    pub fallback: Option<Arc<Entry>>,
    /// The rule that gets the host's TLS unread.
    pub passthrough: Option<Arc<Rule>>,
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
type Place<'a> = (&'a str, bool);

fn place(path: &IngressPath) -> Place<'_> {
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

/// An Ingress is known here by its position in `members` and in `shares`. The oldest is first.
pub(super) struct Compiler<'a, 'c> {
    pub host: &'c str,
    pub members: &'c [&'c Member],
    pub shares: &'c mut [HostShare],
    pub proxy: &'c mut ProxyPlanner<'a>,
    pub compiled: CompiledHost,
    /// The Ingresses that have a rule for the host, apart from canaries.
    pub with_rules: Vec<usize>,
    has_tls: bool,
    host_ports: &'c [HostPort],
    /// Some Ingress has a pattern on the host.
    has_patterns: bool,
    /// Each path that has no rule yet, as it is written, and whether it is exact.
    paths: HashSet<(&'c str, bool)>,
    /// The canaries that have not joined a rule yet.
    canaries: BTreeMap<Place<'c>, (usize, &'c IngressPath)>,
    claims: HashMap<Claim<'c>, usize>,
}

/// `has_tls` says that some Ingress asks for TLS on the host, or on its wildcard.
pub fn compile(
    host: &str,
    members: &[&Member],
    shares: &mut [HostShare],
    has_tls: bool,
    host_ports: &[HostPort],
    proxy: &mut ProxyPlanner<'_>,
) -> CompiledHost {
    let (canaries, mains): (Vec<usize>, Vec<usize>) =
        (0..members.len()).partition(|position| members[*position].behaviour.canary.is_some());
    let with_rules: Vec<usize> =
        mains.iter().copied().filter(|main| members[*main].has_host(host)).collect();
    let mut compiler = Compiler {
        host,
        members,
        shares,
        proxy,
        compiled: CompiledHost::default(),
        with_rules: with_rules.clone(),
        has_tls,
        host_ports,
        has_patterns: false,
        paths: HashSet::new(),
        canaries: BTreeMap::new(),
        claims: HashMap::new(),
    };
    canaries.into_iter().for_each(|position| compiler.note_canary(position));
    with_rules.iter().for_each(|position| compiler.note_paths(*position));
    for &position in &with_rules {
        compiler.add_app_root(position);
        members[position].paths_on(host).for_each(|path| compiler.add_path(position, path));
    }
    if with_rules.is_empty() {
        mains.iter().for_each(|position| compiler.add_www_redirect(*position));
    }
    compiler.add_default_backends(&mains);
    compiler.add_guards();
    with_rules.iter().for_each(|position| compiler.pass_through(*position));
    compiler.finish()
}

impl<'c> Compiler<'_, 'c> {
    fn note_canary(&mut self, position: usize) {
        let member = self.members[position];
        for path in member.paths_on(self.host).filter(|_| member.behaviour.why_closed.is_none()) {
            let (older, _) = *self.canaries.entry(place(path)).or_insert((position, path));
            if older != position {
                let what = format!("the canary's share of {}", label(self.host, &path.path));
                self.shares[position].warn(self.members[older].lost_to(&what));
            }
        }
    }

    fn note_paths(&mut self, position: usize) {
        let member = self.members[position];
        // nginx gives each host a server of its own, and a guarded host must not be open elsewhere.
        self.routes().is_final |= member.behaviour.is_for_nginx || member.behaviour.is_guarded();
        for path in member.paths_on(self.host) {
            // A path that an older Ingress has does not change how the host's others are read.
            let is_new = self.paths.insert((&path.path, path.kind == PathType::Exact));
            self.has_patterns |= is_new && member.behaviour.reads_as_pattern(&path.path);
        }
    }

    /// Returns whether the claim is this Ingress's. If it is an older one's, this one gets a Warning.
    fn claim(&mut self, position: usize, claim: Claim<'c>, what: &str) -> bool {
        let older = *self.claims.entry(claim).or_insert(position);
        if older == position {
            return true;
        }
        let (winner, share) = (self.members[older], &mut self.shares[position]);
        share.has_lost_a_rule = true;
        share.warn(if self.members[position].rank.is_leaving {
            let cause = format!(
                "{what} goes to the Ingress {}, because this one is being deleted",
                winner.name
            );
            Reason::RuleConflict.because(cause)
        } else {
            winner.lost_to(what)
        });
        false
    }

    pub fn routes(&mut self) -> &mut HostRoutes {
        self.compiled.routes.get_or_insert_default()
    }

    fn add(&mut self, condition: Match, rule: Rule) {
        self.routes().paths.add(Arc::new(Entry { condition, rule: Arc::new(rule) }));
    }

    /// Returns a rule that has only what guards the Ingress.
    pub fn guarded(&mut self, position: usize, name: String) -> Rule {
        let member = self.members[position];
        Rule {
            route: member.route.clone(),
            name,
            fault: member
                .behaviour
                .why_closed
                .as_ref()
                .map(|cause| format!("it is closed: {cause}")),
            policies: policies::guards(member, &mut self.shares[position], self.proxy),
            ..Rule::default()
        }
    }

    /// `path` is the rule's as it is written, if it has one.
    pub fn rule(
        &mut self,
        position: usize,
        name: String,
        backend: Option<&IngressBackend>,
        path: Option<&str>,
    ) -> Rule {
        let (member, mut rule) = (self.members[position], self.guarded(position, name));
        let behaviour = &member.behaviour;
        // A closed Ingress must not open a way to its pods.
        if rule.fault.is_some() {
            return rule;
        }
        rule.policies.extend(policies::after_guards(member, path, self.has_tls, self.host_ports));
        rule.timeouts = Timeouts { stalls: behaviour.stalls, ..Timeouts::default() };
        rule.body_limit = behaviour.body_limit;
        // Charts name a backend that does not exist where they only want the redirect.
        if let Some(backend) = backend.filter(|_| behaviour.redirect.is_none()) {
            rule.backends.push(self.backend((position, position), backend, 1));
        }
        rule
    }

    fn read_path(&mut self, position: usize, given: &IngressPath) -> Result<Match, String> {
        let is_open = given.kind == PathType::ImplementationSpecific;
        if self.members[position].behaviour.reads_as_pattern(&given.path)
            || (is_open && self.has_patterns)
        {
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
        let path = PathMatch::Pattern(self.proxy.resources.patterns.get(
            "(?i)",
            &format!("^{text}"),
            "",
        )?);
        Ok(Match { written: Some(written.to_owned()), ..Match::of_path(path) })
    }

    fn add_path(&mut self, position: usize, given: &'c IngressPath) {
        let name = label(self.host, &given.path);
        let claim = match given.kind {
            PathType::Exact => Claim::Exact(&given.path),
            PathType::Prefix | PathType::ImplementationSpecific => {
                Claim::Start(without_star(given).trim_end_matches('/'))
            }
        };
        let written = (given.path.as_str(), given.kind == PathType::Exact);
        // If one Ingress lists a path twice, the first entry wins.
        if !self.claim(position, claim, &name) || !self.paths.remove(&written) {
            return;
        }
        let condition = match self.read_path(position, given) {
            Ok(condition) => condition,
            Err(cause) => {
                let warning = format!("{name} is not served: {cause}");
                self.shares[position].warn(Reason::InvalidRule.because(warning));
                let closing = self.closed_prefix(position, &given.path, &cause);
                return closing
                    .into_iter()
                    .for_each(|entry| self.routes().paths.add(Arc::new(entry)));
            }
        };
        self.shares[position].routes.push(name.clone());
        let mut rule = self.rule(position, name, Some(&given.backend), Some(&given.path));
        let is_pattern = matches!(condition.path, PathMatch::Pattern(_));
        let cookie_path = Some(without_star(given)).filter(|_| !is_pattern);
        let cookie = self.members[position].behaviour.cookie.as_ref();
        rule.affinity = cookie.map(|cookie| cookie.for_rule(cookie_path));
        if let Some(canary) = self.canaries.remove(&place(given)) {
            self.join(&mut rule, position, canary, cookie_path);
        }
        self.add(condition, rule);
    }

    /// A canary without a ready pod gets nothing, as in ingress-nginx.
    fn join(
        &mut self,
        rule: &mut Rule,
        main: usize,
        (position, path): (usize, &IngressPath),
        cookie_path: Option<&str>,
    ) {
        let behaviour = &self.members[position].behaviour;
        self.shares[position].routes.push(rule.name.clone());
        let (Some(share), [first]) = (&behaviour.canary, &mut rule.backends[..]) else { return };
        let backend = self.backend((position, main), &path.backend, share.weight);
        if backend.upstream.endpoints.is_ok() {
            first.weight = share.total - share.weight;
            rule.backends.push(backend);
            rule.canary = Some(share.rules.clone());
            let own = behaviour.cookie.as_ref().map(|cookie| cookie.for_rule(cookie_path));
            rule.affinity = rule.affinity.take().or(own);
        }
    }

    fn add_app_root(&mut self, position: usize) {
        let Some(location) = &self.members[position].behaviour.app_root else { return };
        let name = label(self.host, "/");
        if self.claim(position, Claim::Exact("/"), &name) {
            let mut rule = self.guarded(position, name);
            rule.policies.push(Arc::new(Redirect::always(StatusCode::FOUND, location.clone())));
            self.add(Match::of_path(PathMatch::Exact("/".to_owned())), rule);
        }
    }

    /// Redirects to the Ingress's own host, if this one differs from that only by `www.`.
    fn add_www_redirect(&mut self, position: usize) {
        let member = self.members[position];
        let own = member.hosts().find(|own| other_spelling(own).as_deref() == Some(self.host));
        if let Some(own) = own.filter(|_| member.behaviour.redirects_www) {
            let mut rule = self.guarded(position, label(self.host, "/"));
            rule.policies.push(Arc::new(policies::to_host(own)));
            self.add(Match::of_path(PathMatch::Remainder), rule);
        }
    }

    /// A default backend serves its Ingress's hosts, or every host if the Ingress has no rules.
    fn add_default_backends(&mut self, mains: &[usize]) {
        let mut positions = mains.to_vec();
        positions.sort_by_key(|position| {
            let object = &self.members[*position].object;
            (object.default_backend.is_none(), !object.rules.is_empty())
        });
        for position in positions {
            let member = self.members[position];
            let has_default = member.object.default_backend.is_some();
            if self.host.is_empty() && member.object.rules.is_empty() && has_default {
                let fallback = self.default_rule(position);
                self.compiled.fallback = self.compiled.fallback.take().or(fallback);
            }
            if !member.has_host(self.host) {
                continue;
            }
            // ingress-nginx gives the rest of a host the redirect of its oldest Ingress.
            let has_redirect = member.behaviour.redirect.is_some()
                && !self.claims.contains_key(&Claim::DefaultBackend)
                && (self.with_rules[0] == position || member.paths_on(self.host).next().is_none());
            if (has_default || has_redirect)
                && let Some(entry) = self.default_rule(position)
            {
                self.routes().default = Some(entry);
            }
        }
    }

    /// Returns `None` if an older Ingress has the host's default backend.
    fn default_rule(&mut self, position: usize) -> Option<Arc<Entry>> {
        let what = format!("the default backend of {}", shown(self.host));
        if !self.claim(position, Claim::DefaultBackend, &what) {
            return None;
        }
        let (member, name) = (self.members[position], format!("{} (default)", shown(self.host)));
        self.shares[position].routes.push(name.clone());
        // In ingress-nginx it is the path `/` of a named host, and so is rewritten too.
        let path = (!self.host.is_empty()).then_some("/");
        let mut rule = self.rule(position, name, member.object.default_backend.as_ref(), path);
        rule.affinity = member.behaviour.cookie.as_ref().map(|cookie| cookie.for_rule(None));
        let condition = Match::of_path(PathMatch::Remainder);
        Some(Arc::new(Entry { condition, rule: Arc::new(rule) }))
    }

    fn finish(self) -> CompiledHost {
        for (position, path) in self.canaries.into_values() {
            self.shares[position].warn(Reason::InvalidRule.because(format!(
                "it is a canary, and no other Ingress has {} for it to join",
                label(self.host, &path.path)
            )));
        }
        self.compiled
    }
}
