//! Turns the rules of a cluster's Ingresses into one route table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use http::StatusCode;
use regex::bytes::Regex;

use super::backends::Upstreams;
use super::filters::{self, filter};
use super::tls::Certificates;
use super::{IngressPlan, Member, other_spelling, shown, wildcard_over};
use crate::model::text::shorten;
use crate::model::{HostPort, IngressBackend, IngressPath, PathType, Reason};
use crate::plan::proxied::ProxyPlanner;
use crate::plan::routing::{
    Entry, HostMap, Match, NginxFilter, PathIndex, PathMatch, Rule, Template, Upstream,
    WeightedBackend, normalise,
};

pub struct Served {
    pub requests: Arc<HostMap<PathIndex>>,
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

fn label(host: &str, path: &IngressPath) -> String {
    format!("{}{}", shown(host), shorten(&path.path, 200))
}

/// An Ingress is known here by its position in `members` and in `plans`.
struct Compiler<'a, 'b, 'c> {
    members: &'c [Member<'a>],
    plans: &'c mut [IngressPlan],
    certificates: &'c Certificates,
    host_ports: &'c [HostPort],
    proxy: &'c mut ProxyPlanner<'a, 'b>,
    /// Some Ingress has a pattern on each of these.
    pattern_hosts: HashSet<&'a str>,
    /// These have not joined a rule yet.
    canaries: BTreeMap<Place<'a>, (usize, &'a IngressPath)>,
    claims: HashMap<(&'a str, Claim<'a>), usize>,
    /// Some Ingress has a rule for each of these.
    hosts: HashSet<&'a str>,
    upstreams: Upstreams,
    requests: HostMap<PathIndex>,
    passed_through: BTreeMap<String, Arc<Rule>>,
}

pub(super) fn compile<'a>(
    members: &[Member<'a>],
    plans: &mut [IngressPlan],
    certificates: &Certificates,
    host_ports: &[HostPort],
    proxy: &mut ProxyPlanner<'a, '_>,
) -> Served {
    let mut compiler = Compiler {
        members,
        plans,
        certificates,
        host_ports,
        proxy,
        pattern_hosts: HashSet::new(),
        canaries: BTreeMap::new(),
        claims: HashMap::new(),
        hosts: HashSet::new(),
        upstreams: Upstreams::default(),
        requests: HostMap::default(),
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
        compiler.pass_through(position);
    }
    compiler.add_default_backends(&mains);
    compiler.finish()
}

impl<'a> Member<'a> {
    /// Tells whether it has a rule for this host, or for one under it if that is a wildcard.
    fn has_host_in(&self, host: &str) -> bool {
        self.hosts().any(|own| own == host || wildcard_over(own).is_some_and(|it| it == host))
    }

    fn paths(&self) -> impl Iterator<Item = (&'a str, &'a IngressPath)> + use<'a> {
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
                let what = format!("the canary's share of {}", label(host, path));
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
        self.hosts.extend(member.hosts());
        let patterns =
            member.paths().filter(|(_, path)| member.behaviour.reads_as_pattern(&path.path));
        self.pattern_hosts.extend(patterns.map(|(host, _)| host));
    }

    /// Returns whether the claim is this Ingress's. If it is an older one's, this one gets a Warning.
    fn claim(&mut self, position: usize, claim: (&'a str, Claim<'a>), what: &str) -> bool {
        let older = *self.claims.entry(claim).or_insert(position);
        if older != position {
            self.plans[position].warn(self.members[older].lost_to(what));
        }
        older == position
    }

    fn add(&mut self, host: &str, path: PathMatch, rule: Rule) {
        let entry = Entry { condition: Match::of_path(path), rule: Arc::new(rule) };
        self.requests.get_or_insert_for_ingress(host, PathIndex::default).add(Arc::new(entry));
    }

    /// Returns a rule that has only what guards the Ingress.
    fn guarded(&mut self, position: usize, name: String) -> Rule {
        let member = &self.members[position];
        Rule {
            route: member.route(),
            name,
            fault: member.behaviour.closure.as_ref().map(|cause| format!("it is closed: {cause}")),
            filters: Vec::from_iter(filters::clients(
                member,
                &mut self.plans[position],
                self.proxy,
            )),
            ..Rule::default()
        }
    }

    fn rule(
        &mut self,
        position: usize,
        (host, name): (&str, String),
        backend: &IngressBackend,
        pattern: Option<(&Regex, &str)>,
    ) -> Rule {
        let (member, mut rule) = (&self.members[position], self.guarded(position, name));
        let behaviour = &member.behaviour;
        // A closed Ingress must not open a way to its pods.
        if rule.fault.is_some() {
            return rule;
        }
        rule.filters.extend(filters::common(
            member,
            self.certificates.cover(host),
            self.host_ports,
        ));
        rule.filters.extend(filters::edits(member, pattern));
        (rule.stalls, rule.body_limit) = (behaviour.stalls, behaviour.body_limit);
        // Charts name a backend that does not exist where they only want the redirect.
        if behaviour.redirect.is_none() {
            let upstream = self.upstreams.get(
                member,
                backend,
                behaviour.protocol,
                &mut self.plans[position],
                self.proxy,
            );
            rule.backends.push(WeightedBackend { weight: 1, filters: Vec::new(), upstream });
        }
        rule
    }

    fn read_path(
        &mut self,
        position: usize,
        host: &str,
        given: &IngressPath,
    ) -> Result<PathMatch, String> {
        let is_open = given.kind == PathType::ImplementationSpecific;
        if self.members[position].behaviour.reads_as_pattern(&given.path)
            || (is_open && self.pattern_hosts.contains(host))
        {
            return self.pattern(&given.path, given);
        }
        match given.kind {
            PathType::Exact => Ok(PathMatch::Exact(normalise(&given.path)?)),
            PathType::Prefix | PathType::ImplementationSpecific => Ok(PathMatch::Prefix(
                normalise(without_star(given))?.trim_end_matches('/').to_owned(),
            )),
        }
    }

    fn pattern(&mut self, text: &str, given: &IngressPath) -> Result<PathMatch, String> {
        Ok(PathMatch::Pattern {
            regex: self.proxy.pattern(("(?i)^", text, ""))?,
            written: Some(given.path.clone()),
        })
    }

    /// What a guarded path was meant to match must not fall to an open rule, so all that begins like it is closed.
    fn leave_out(&mut self, position: usize, host: &str, given: &IngressPath, cause: &str) {
        let name = label(host, given);
        self.plans[position]
            .warn(Reason::InvalidRule.because(format!("{name} is not served: {cause}")));
        let start =
            given.path.split(|it: char| !it.is_ascii_alphanumeric() && !"/-_".contains(it)).next();
        if self.members[position].behaviour.is_guarded()
            && let Ok(path) = self.pattern(start.unwrap_or("/"), given)
        {
            let rule = Rule { fault: Some(cause.to_owned()), ..self.guarded(position, name) };
            self.add(host, path, rule);
        }
    }

    fn add_path(&mut self, position: usize, host: &'a str, given: &'a IngressPath) {
        let name = label(host, given);
        let claim = match given.kind {
            PathType::Exact => Claim::Exact(&given.path),
            PathType::Prefix | PathType::ImplementationSpecific => {
                Claim::Start(without_star(given).trim_end_matches('/'))
            }
        };
        if !self.claim(position, (host, claim), &name) {
            return;
        }
        let path = match self.read_path(position, host, given) {
            Ok(path) => path,
            Err(cause) => return self.leave_out(position, host, given, &cause),
        };
        self.plans[position].routes.push(name.clone());
        let behaviour = &self.members[position].behaviour;
        let pattern = if let PathMatch::Pattern { regex, .. } = &path {
            Some((regex, given.path.as_str()))
        } else {
            None
        };
        let mut rule = self.rule(position, (host, name), &given.backend, pattern);
        let cookie_path = Some(without_star(given)).filter(|_| pattern.is_none());
        rule.affinity = behaviour.cookie.as_ref().map(|cookie| cookie.for_rule(cookie_path));
        if let Some(canary) = self.canaries.remove(&place(host, given)) {
            self.join(&mut rule, position, canary, cookie_path);
        }
        self.add(host, path, rule);
    }

    /// A canary without a ready pod gets nothing, as in ingress-nginx.
    fn join(
        &mut self,
        rule: &mut Rule,
        main: usize,
        (position, path): (usize, &IngressPath),
        cookie_path: Option<&str>,
    ) {
        let (member, plan) = (&self.members[position], &mut self.plans[position]);
        plan.routes.push(rule.name.clone());
        let (Some(share), [first]) = (&member.behaviour.canary, &mut rule.backends[..]) else {
            return;
        };
        let protocol = self.members[main].behaviour.protocol;
        let upstream = self.upstreams.get(member, &path.backend, protocol, plan, self.proxy);
        if upstream.endpoints.is_ok() {
            first.weight = share.total - share.weight;
            rule.backends.push(WeightedBackend {
                weight: share.weight,
                filters: Vec::new(),
                upstream,
            });
            rule.canary = Some(share.rules.clone());
            let own = member.behaviour.cookie.as_ref().map(|cookie| cookie.for_rule(cookie_path));
            rule.affinity = rule.affinity.take().or(own);
        }
    }

    /// Adds the rules for `app-root` and for the host with or without `www.`.
    fn add_redirects(&mut self, position: usize) {
        let member = &self.members[position];
        for host in member.hosts() {
            if let Some(location) = &member.behaviour.app_root {
                let name = format!("{}/", shown(host));
                if self.claim(position, (host, Claim::Exact("/")), &name) {
                    let mut rule = self.guarded(position, name);
                    rule.filters
                        .push(filter(NginxFilter::Redirect(StatusCode::FOUND, location.clone())));
                    self.add(host, PathMatch::Exact("/".to_owned()), rule);
                }
            }
            let other = other_spelling(host).filter(|_| member.behaviour.redirects_www);
            if let Some(other) = other.filter(|it| !self.hosts.contains(it.as_str())) {
                let mut rule = self.guarded(position, format!("{other}/"));
                rule.filters.push(filter(NginxFilter::Redirect(
                    StatusCode::PERMANENT_REDIRECT,
                    Template::to_host(host),
                )));
                self.add(&other, PathMatch::Remainder, rule);
            }
        }
    }

    /// A closed Ingress passes nothing through, so that its clients are told why.
    fn pass_through(&mut self, position: usize) {
        let members = self.members;
        let Member { object, behaviour, .. } = &members[position];
        for rule in object
            .rules
            .iter()
            .filter(|_| behaviour.passes_tls_through && behaviour.closure.is_none())
        {
            let host = rule.host.as_str();
            if host.is_empty() {
                let cause = "ssl-passthrough goes by the server name, so give each rule a host";
                self.plans[position].warn(Reason::InvalidRule.because(cause));
                continue;
            }
            let what = format!("TLS for {host}");
            let others =
                (0..members.len()).filter(|it| *it != position && members[*it].has_host_in(host));
            let (older, younger): (Vec<usize>, Vec<usize>) = others.partition(|it| *it < position);
            if let Some(older) = older.first() {
                self.plans[position].warn(members[*older].lost_to(&what));
                continue;
            }
            younger
                .into_iter()
                .for_each(|it| self.plans[it].warn(members[position].lost_to(&what)));
            let path = rule.paths.iter().find(|it| it.path == "/").or(rule.paths.first());
            if let Some(backend) = path.map(|it| &it.backend).or(object.default_backend.as_ref()) {
                let rule = self.rule(position, (host, host.to_owned()), backend, None);
                self.passed_through.entry(host.to_owned()).or_insert(Arc::new(rule));
            }
        }
    }

    /// Each is for the hosts of its own Ingress. One is for all others too, and one without rules is meant for that.
    fn add_default_backends(&mut self, mains: &[usize]) {
        let mut positions = mains.to_vec();
        positions.sort_by_key(|it| !self.members[*it].object.rules.is_empty());
        for position in positions {
            let member = &self.members[position];
            let Some(backend) = &member.object.default_backend else { continue };
            let is_free = !self.claims.contains_key(&("", Claim::DefaultBackend));
            // What one host refuses or redirects must not become the answer for all others.
            let is_harmless = !member.behaviour.is_guarded() && member.behaviour.redirect.is_none();
            let any = ((is_free && is_harmless) || member.object.rules.is_empty()).then_some("");
            for host in BTreeSet::from_iter(member.hosts().chain(any)) {
                let name = format!("{} (default)", shown(host));
                let what = format!("the default backend of {}", shown(host));
                if self.claim(position, (host, Claim::DefaultBackend), &what) {
                    self.plans[position].routes.push(name.clone());
                    let mut rule = self.rule(position, (host, name), backend, None);
                    rule.affinity = member.behaviour.cookie.as_ref().map(|it| it.for_rule(None));
                    self.add(host, PathMatch::Remainder, rule);
                }
            }
        }
    }

    fn finish(self) -> Served {
        for ((host, ..), (position, path)) in self.canaries {
            self.plans[position].warn(Reason::InvalidRule.because(format!(
                "it is a canary, and no other Ingress has {} for it to join",
                label(host, path)
            )));
        }
        Served {
            requests: Arc::new(self.requests),
            passed_through: self.passed_through,
            upstreams: self.upstreams.0.into_values().collect(),
        }
    }
}
