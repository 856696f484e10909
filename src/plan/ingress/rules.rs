//! Turns the rules of a cluster's Ingresses into one route table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use http::StatusCode;

use super::tls::Certificates;
use super::{IngressPlan, Member, other_spelling, policies, shown};
use crate::http::policy::Redirect;
use crate::http::{
    Entry, HostRoutes, Match, PathMatch, Routes, Rule, Syntax, Timeouts, Upstream, path,
};
use crate::model::text::shorten;
use crate::model::{HostPort, IngressBackend, IngressPath, PathType, Reason};
use crate::plan::proxied::{ProxyPlanner, Upstreams};

pub struct Served {
    pub requests: Arc<Routes>,
    /// The key is the host.
    pub passed_through: BTreeMap<String, Arc<Rule>>,
    pub upstreams: Vec<Arc<Upstream>>,
}

/// What only one Ingress can have on a host.
#[derive(PartialEq, Eq, Hash)]
enum Claim<'a> {
    Exact(&'a str),
    /// This is a prefix or a pattern.
    Start(&'a str),
    DefaultBackend,
}

/// A canary joins the rule that has this host and this path, and is as exact or not.
type Place<'a> = (&'a str, &'a str, bool);

fn place<'a>(host: &'a str, path: &'a IngressPath) -> Place<'a> {
    (host, path.path.trim_end_matches('/'), path.kind == PathType::Exact)
}

/// The controllers of the clouds want a star at the end of a prefix, so charts have one.
fn without_star(path: &IngressPath) -> &str {
    let is_open = path.kind == PathType::ImplementationSpecific;
    path.path.strip_suffix('*').filter(|it| is_open && it.ends_with('/')).unwrap_or(&path.path)
}

pub(super) fn label(host: &str, path: &str) -> String {
    format!("{}{}", shown(host), shorten(path, 200))
}

/// Returns a path in the form that is matched. A manifest may write it with escapes, or without.
fn decoded(written: &str) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&path::decode(written)?.bytes).into_owned())
}

/// An Ingress is known here by its position in `members` and in `plans`.
pub(super) struct Compiler<'a, 'b, 'c> {
    pub members: &'c [Member<'a>],
    pub plans: &'c mut [IngressPlan],
    pub proxy: &'c mut ProxyPlanner<'a, 'b>,
    pub upstreams: Upstreams,
    pub passed_through: BTreeMap<String, Arc<Rule>>,
    certificates: &'c Certificates,
    host_ports: &'c [HostPort],
    /// Some Ingress has a pattern on each of these.
    pattern_hosts: HashSet<&'a str>,
    /// Each host and path that has no rule yet, as it is written, and whether it is exact.
    paths: HashSet<(&'a str, &'a str, bool)>,
    /// These have not joined a rule yet.
    canaries: BTreeMap<Place<'a>, (usize, &'a IngressPath)>,
    claims: HashMap<(&'a str, Claim<'a>), usize>,
    /// The Ingresses that have a rule for each host, with the oldest first.
    by_host: BTreeMap<&'a str, Vec<usize>>,
    requests: Routes,
}

pub(super) fn compile<'a>(
    members: &[Member<'a>],
    plans: &mut [IngressPlan],
    certificates: &Certificates,
    host_ports: &[HostPort],
    proxy: &mut ProxyPlanner<'a, '_>,
) -> Served {
    let description = format!("an Ingress in the cluster {}", proxy.cluster);
    let mut compiler = Compiler {
        members,
        plans,
        certificates,
        host_ports,
        proxy,
        pattern_hosts: HashSet::new(),
        paths: HashSet::new(),
        canaries: BTreeMap::new(),
        claims: HashMap::new(),
        by_host: BTreeMap::new(),
        upstreams: Upstreams::default(),
        requests: Routes::new(description, Syntax::Nginx),
        passed_through: BTreeMap::new(),
    };
    let (canaries, mains): (Vec<usize>, Vec<usize>) =
        (0..members.len()).partition(|it| members[*it].behaviour.canary.is_some());
    canaries.into_iter().for_each(|it| compiler.note_canary(it));
    mains.iter().for_each(|it| compiler.note_hosts(*it));
    for &position in &mains {
        compiler.add_redirects(position);
        for (host, path) in members[position].paths() {
            compiler.add_path(position, host, path);
        }
    }
    compiler.add_default_backends(&mains);
    let by_host = std::mem::take(&mut compiler.by_host);
    compiler.add_guards(&by_host);
    mains.iter().for_each(|it| compiler.pass_through(*it));
    compiler.finish()
}

impl<'a> Member<'a> {
    pub(super) fn paths(&self) -> impl Iterator<Item = (&'a str, &'a IngressPath)> + use<'a> {
        self.object
            .rules
            .iter()
            .flat_map(|rule| rule.paths.iter().map(|path| (rule.host.as_str(), path)))
    }
}

impl<'a> Compiler<'a, '_, '_> {
    fn note_canary(&mut self, position: usize) {
        let member = &self.members[position];
        for (host, path) in member.paths().filter(|_| member.behaviour.closure.is_none()) {
            let (older, _) = *self.canaries.entry(place(host, path)).or_insert((position, path));
            if older != position {
                let what = format!("the canary's share of {}", label(host, &path.path));
                self.plans[position].warn(self.members[older].lost_to(&what));
            }
        }
        if member.object.default_backend.is_some() {
            self.plans[position].warn(
                Reason::InvalidRule
                    .because("a canary's default backend is not served; give it a path"),
            );
        }
    }

    fn note_hosts(&mut self, position: usize) {
        let member = &self.members[position];
        for host in BTreeSet::from_iter(member.hosts()) {
            self.by_host.entry(host).or_default().push(position);
            // nginx gives each host a server of its own, and a guarded host must not be open elsewhere.
            self.host(host).is_final |=
                member.behaviour.is_for_nginx || member.behaviour.is_guarded();
        }
        for (host, path) in member.paths() {
            // A path that an older Ingress has does not change how the host's others are read.
            let is_new = self.paths.insert((host, &path.path, path.kind == PathType::Exact));
            if is_new && member.behaviour.reads_as_pattern(&path.path) {
                self.pattern_hosts.insert(host);
            }
        }
    }

    /// Returns whether the claim is this Ingress's. If it is an older one's, this one gets a Warning.
    fn claim(&mut self, position: usize, claim: (&'a str, Claim<'a>), what: &str) -> bool {
        let older = *self.claims.entry(claim).or_insert(position);
        if older == position {
            return true;
        }
        let (winner, plan) = (&self.members[older], &mut self.plans[position]);
        plan.has_lost_a_rule = true;
        plan.warn(if self.proxy.objects.ingress.is_leaving(self.members[position].name) {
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

    pub fn host(&mut self, host: &str) -> &mut HostRoutes {
        self.requests.hosts.get_or_insert_by_label(host, HostRoutes::default)
    }

    fn add(&mut self, host: &str, condition: Match, rule: Rule) {
        self.host(host).paths.add(Arc::new(Entry { condition, rule: Arc::new(rule) }));
    }

    /// Returns a rule that has only what guards the Ingress.
    pub fn guarded(&mut self, position: usize, name: String) -> Rule {
        let member = &self.members[position];
        Rule {
            route: member.route(),
            name,
            fault: member.behaviour.closure.as_ref().map(|cause| format!("it is closed: {cause}")),
            policies: policies::guards(member, &mut self.plans[position], self.proxy),
            ..Rule::default()
        }
    }

    /// `path` is the rule's as it is written, if it has one.
    pub fn rule(
        &mut self,
        position: usize,
        (host, name): (&str, String),
        backend: Option<&IngressBackend>,
        path: Option<&str>,
    ) -> Rule {
        let (member, mut rule) = (&self.members[position], self.guarded(position, name));
        let behaviour = &member.behaviour;
        // A closed Ingress must not open a way to its pods.
        if rule.fault.is_some() {
            return rule;
        }
        let has_tls = self.certificates.cover(host);
        rule.policies.extend(policies::after_guards(member, path, has_tls, self.host_ports));
        rule.timeouts = Timeouts { stalls: behaviour.stalls, ..Timeouts::default() };
        rule.body_limit = behaviour.body_limit;
        // Charts name a backend that does not exist where they only want the redirect.
        if let Some(backend) = backend.filter(|_| behaviour.redirect.is_none()) {
            rule.backends.push(self.backend((position, position), backend, 1));
        }
        rule
    }

    fn read_path(
        &mut self,
        position: usize,
        host: &str,
        given: &IngressPath,
    ) -> Result<Match, String> {
        let is_open = given.kind == PathType::ImplementationSpecific;
        if self.members[position].behaviour.reads_as_pattern(&given.path)
            || (is_open && self.pattern_hosts.contains(host))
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
        let written = self.pattern_hosts.contains(host).then(|| given.path.clone());
        Ok(Match { written, ..Match::of_path(path) })
    }

    /// As in ingress-nginx, it ignores case, and ranks by the path as `written`. It matches from the
    /// start, but in `/a|/b` only the first alternative does.
    pub fn pattern(&mut self, text: &str, written: &str) -> Result<Match, String> {
        let path = PathMatch::Pattern(self.proxy.pattern(("(?i)", &format!("^{text}"), ""))?);
        Ok(Match { written: Some(written.to_owned()), ..Match::of_path(path) })
    }

    fn add_path(&mut self, position: usize, host: &'a str, given: &'a IngressPath) {
        let name = label(host, &given.path);
        let claim = match given.kind {
            PathType::Exact => Claim::Exact(&given.path),
            PathType::Prefix | PathType::ImplementationSpecific => {
                Claim::Start(without_star(given).trim_end_matches('/'))
            }
        };
        let written = (host, given.path.as_str(), given.kind == PathType::Exact);
        // Of two that one Ingress has itself, the first wins too.
        if !self.claim(position, (host, claim), &name) || !self.paths.remove(&written) {
            return;
        }
        let condition = match self.read_path(position, host, given) {
            Ok(condition) => condition,
            Err(cause) => {
                let warning = format!("{name} is not served: {cause}");
                self.plans[position].warn(Reason::InvalidRule.because(warning));
                let closing = self.closing_start(position, host, &given.path, &cause);
                return closing.into_iter().for_each(|it| self.host(host).paths.add(Arc::new(it)));
            }
        };
        self.plans[position].routes.push(name.clone());
        let mut rule = self.rule(position, (host, name), Some(&given.backend), Some(&given.path));
        let is_pattern = matches!(condition.path, PathMatch::Pattern(_));
        let cookie_path = Some(without_star(given)).filter(|_| !is_pattern);
        let cookie = self.members[position].behaviour.cookie.as_ref();
        rule.affinity = cookie.map(|cookie| cookie.for_rule(cookie_path));
        if let Some(canary) = self.canaries.remove(&place(host, given)) {
            self.join(&mut rule, position, canary, cookie_path);
        }
        self.add(host, condition, rule);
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
        self.plans[position].routes.push(rule.name.clone());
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

    /// Adds the rules for `app-root` and for the host with or without `www.`.
    fn add_redirects(&mut self, position: usize) {
        let member = &self.members[position];
        for host in member.hosts() {
            if let Some(location) = &member.behaviour.app_root {
                let name = label(host, "/");
                if self.claim(position, (host, Claim::Exact("/")), &name) {
                    let mut rule = self.guarded(position, name);
                    rule.policies
                        .push(Arc::new(Redirect::always(StatusCode::FOUND, location.clone())));
                    self.add(host, Match::of_path(PathMatch::Exact("/".to_owned())), rule);
                }
            }
            let other = other_spelling(host).filter(|_| member.behaviour.redirects_www);
            if let Some(other) = other.filter(|it| !self.by_host.contains_key(it.as_str())) {
                let mut rule = self.guarded(position, label(&other, "/"));
                rule.policies.push(Arc::new(policies::to_host(host)));
                self.add(&other, Match::of_path(PathMatch::Remainder), rule);
            }
        }
    }

    /// Each is for the hosts of its own Ingress. Only that of an Ingress without rules is for all hosts.
    fn add_default_backends(&mut self, mains: &[usize]) {
        let mut positions = mains.to_vec();
        positions.sort_by_key(|it| {
            let object = self.members[*it].object;
            (object.default_backend.is_none(), !object.rules.is_empty())
        });
        for position in positions {
            let member = &self.members[position];
            if member.object.rules.is_empty() && member.object.default_backend.is_some() {
                let fallback = self.default_rule(position, "");
                self.requests.fallback = self.requests.fallback.take().or(fallback);
            }
            for host in BTreeSet::from_iter(member.hosts()) {
                // ingress-nginx gives the rest of a host the redirect of its oldest Ingress.
                let has_redirect = member.behaviour.redirect.is_some()
                    && !self.claims.contains_key(&(host, Claim::DefaultBackend))
                    && (self.by_host[host][0] == position || member.paths().all(|it| it.0 != host));
                if (member.object.default_backend.is_some() || has_redirect)
                    && let Some(entry) = self.default_rule(position, host)
                {
                    self.host(host).default = Some(entry);
                }
            }
        }
    }

    /// Returns `None` if an older Ingress has the host's default backend.
    fn default_rule(&mut self, position: usize, host: &'a str) -> Option<Arc<Entry>> {
        let what = format!("the default backend of {}", shown(host));
        if !self.claim(position, (host, Claim::DefaultBackend), &what) {
            return None;
        }
        let (member, name) = (&self.members[position], format!("{} (default)", shown(host)));
        self.plans[position].routes.push(name.clone());
        // In ingress-nginx it is the path `/` of a named host, and so is rewritten too.
        let path = (!host.is_empty()).then_some("/");
        let mut rule =
            self.rule(position, (host, name), member.object.default_backend.as_ref(), path);
        rule.affinity = member.behaviour.cookie.as_ref().map(|cookie| cookie.for_rule(None));
        let condition = Match::of_path(PathMatch::Remainder);
        Some(Arc::new(Entry { condition, rule: Arc::new(rule) }))
    }

    fn finish(self) -> Served {
        for ((host, ..), (position, path)) in self.canaries {
            self.plans[position].warn(Reason::InvalidRule.because(format!(
                "it is a canary, and no other Ingress has {} for it to join",
                label(host, &path.path)
            )));
        }
        Served {
            requests: Arc::new(self.requests),
            passed_through: self.passed_through,
            upstreams: self.upstreams.into_values().collect(),
        }
    }
}
