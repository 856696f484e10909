//! One Ingress that is kindlb's, with its annotations and certificates read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::fetcher::Fetcher;
use super::nginx::Behaviour;
use super::reader::Reader;
use crate::http::{Rule, Upstream, WeightedBackend};
use crate::model::text::{did_you_mean, join};
use crate::model::{
    DataSource, DataSourceKind, Health, HostPort, Ingress, IngressBackend, IngressPath, IngressTls,
    KeyPair, ObjectName, Port, Problem, Reason, ServicePort, is_user_annotation,
};
use crate::plan::proxied::{Patterns, wrong_hosts};
use crate::plan::reads::Reads;
use crate::plan::service::annotations::{HOST_PORTS, IPS, host_ports, parse_addresses};

pub const HTTP: u16 = 80;
pub const HTTPS: u16 = 443;

pub fn ports() -> &'static [ServicePort] {
    static PORTS: LazyLock<[ServicePort; 2]> = LazyLock::new(|| {
        [("http", HTTP), ("https", HTTPS)].map(|(name, number)| ServicePort {
            name: name.to_owned(),
            port: Port::tcp(number),
            node_port: None,
            app_protocol: None,
        })
    });
    &*PORTS
}

/// Of two Ingresses, the one with the lesser rank wins every conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// An Ingress that is being deleted loses its pods first, and its successor may exist already.
    pub is_leaving: bool,
    pub created: i64,
    /// Times of creation are in whole seconds. Among equals, the one that was served first keeps what it has.
    pub arrival: u64,
}

impl Rank {
    pub const FIRST: Self = Self { is_leaving: false, created: i64::MIN, arrival: 0 };
    pub const LAST: Self = Self { is_leaving: true, created: i64::MAX, arrival: u64::MAX };
}

pub struct Member {
    pub name: ObjectName,
    /// Its name as its rules and the metrics have it.
    pub route: Arc<str>,
    pub object: Arc<Ingress>,
    pub rank: Rank,
    pub behaviour: Behaviour,
    /// Each host for which it asks for TLS.
    pub certificates: Vec<(String, Certificate)>,
    /// One of its Secrets has not been fetched yet.
    pub awaits_secrets: bool,
    /// This changes with the Secrets and ConfigMaps that its annotations name.
    sources: u64,
    pub host_ports: Vec<HostPort>,
    /// The addresses that it asks for, for all Ingresses of the cluster. `None` if they cannot be read.
    pub addresses: Option<Vec<IpAddr>>,
    /// What is wrong with it, whatever the other Ingresses say.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Certificate {
    pub pair: Option<KeyPair>,
    /// A Secret that would give the pair has not been fetched yet.
    pub is_pending: bool,
}

/// What one Ingress has got on one host.
#[derive(Debug, Default)]
pub struct HostShare {
    pub problems: Vec<Problem>,
    /// Each is written `HOST/PATH`.
    pub routes: SmallVec<[String; 1]>,
    pub upstreams: SmallVec<[Arc<Upstream>; 1]>,
    /// The sum of its rules that have a backend, if any has.
    pub health: Option<Health>,
    /// Another Ingress has one of its paths, or its default backend.
    pub has_lost_a_rule: bool,
}

/// The shares of one host. An Ingress that names it only for its certificate has none.
#[derive(Default)]
pub struct Shares(pub BTreeMap<Rank, HostShare>);

impl Shares {
    pub fn of(&mut self, member: &Member) -> &mut HostShare {
        self.0.entry(member.rank).or_default()
    }

    /// Counts a rule's backend towards the member's health.
    pub fn observe(&mut self, member: &Member, rule: &Rule, backend: &WeightedBackend) {
        let health = &mut self.of(member).health;
        *health = Health::of_parts(
            health.take().into_iter().chain([rule.health_of(backend).of(&rule.name)]),
        );
    }

    pub fn warn(&mut self, member: &Member, problem: Problem) {
        self.of(member).problems.push(problem);
    }
}

impl Member {
    /// `earlier_host_ports` stay in force if the annotation for them has a typo.
    pub fn read(
        (name, object): (&ObjectName, &Arc<Ingress>),
        rank: Rank,
        earlier_host_ports: &[HostPort],
        ignored_annotations: &[String],
        reads: &mut Reads<'_>,
        patterns: &mut Patterns,
    ) -> Self {
        let mut reader = Reader::new(object, ignored_annotations);
        let mut fetcher = Fetcher::new(reads, patterns, &name.namespace);
        let behaviour = Behaviour::of(object, &mut reader, &mut fetcher);
        let sources = fetcher.fingerprint;
        let mut member = Self {
            name: name.clone(),
            route: format!("Ingress {name}").into(),
            object: object.clone(),
            rank,
            behaviour,
            certificates: Vec::new(),
            awaits_secrets: reads.awaits_secrets(),
            sources,
            host_ports: Vec::new(),
            addresses: Some(Vec::new()),
            problems: reader.problems,
        };
        if let Some(cause) = &member.behaviour.why_closed {
            let keys = join(reader.closing.iter().take(3).map(|closing| &closing.key), ",");
            let message = format!(
                "{cause}; the Ingress is closed until that is changed, or kindlb runs with `--ignore-annotation {keys}`"
            );
            member.problems.push(Reason::IngressClosed.because(message));
        }
        member.read_own_annotations(earlier_host_ports, ignored_annotations);
        if member.behaviour.canary.is_none() {
            object.tls.iter().for_each(|entry| member.read_certificate(entry, reads));
        } else if object.default_backend.is_some() {
            let message = "a canary's default backend is not served; give it a path";
            member.problems.push(Reason::InvalidRule.because(message));
        }
        if member.behaviour.passes_tls_through && member.behaviour.guards_requests() {
            let message =
                "ssl-passthrough would hide the requests from its guards, so kindlb ends TLS";
            member.problems.push(Reason::InvalidAnnotation.because(message));
        }
        if member.passes_tls_through() && member.has_host("") {
            let message = "ssl-passthrough goes by the server name, so give each rule a host";
            member.problems.push(Reason::InvalidRule.because(message));
        }
        member
    }

    fn read_own_annotations(&mut self, earlier_host_ports: &[HostPort], ignored: &[String]) {
        let own = self.object.annotations.iter().filter(|(key, _)| is_user_annotation(key));
        for (key, value) in own.filter(|(key, _)| !ignored.contains(key)) {
            let mut note_invalid = |cause| {
                self.problems.push(Reason::InvalidAnnotation.because(format!("{key}: {cause}")))
            };
            match key.as_str() {
                HOST_PORTS => {
                    let read =
                        host_ports(value, ports(), "it serves no port").map_err(note_invalid);
                    self.host_ports = read.unwrap_or_else(|()| earlier_host_ports.to_vec());
                }
                IPS => self.addresses = parse_addresses(value).map_err(&mut note_invalid).ok(),
                _ => {
                    let advice = did_you_mean(key, [HOST_PORTS, IPS]);
                    let message = format!(
                        "{key}: on an Ingress kindlb reads only {HOST_PORTS} and {IPS}{advice}"
                    );
                    self.problems.push(Reason::UnsupportedAnnotation.because(message));
                }
            }
        }
    }

    pub fn asks_for_addresses(&self) -> bool {
        self.addresses.as_ref().is_none_or(|addresses| !addresses.is_empty())
    }

    fn read_certificate(&mut self, entry: &IngressTls, reads: &mut Reads<'_>) {
        // The pods of such an Ingress have the certificate, and charts name a Secret all the same.
        let has_no_use = self.behaviour.passes_tls_through
            && !self.behaviour.guards_requests()
            && self.behaviour.client_auth.is_none()
            && self.behaviour.server_snippet.is_none()
            && self.hosts().all(|host| self.passthrough_backend(host).is_some());
        let (mut pair, mut is_pending) = (None, false);
        if let Some(secret) = entry.secret.as_ref().filter(|_| !has_no_use) {
            let object = ObjectName::new(&self.name.namespace, secret);
            let name = DataSource { kind: DataSourceKind::Secret, object };
            is_pending = !reads.is_fetched(&name);
            self.awaits_secrets |= is_pending;
            match reads.source_data(&name, |source_data| &source_data.key_pair) {
                Ok(found) => pair = Some(found),
                Err(cause) => self.problems.push(Reason::InvalidCertificate.because(format!(
                    "{cause}, so a host that has no other certificate gets one of kindlb's own meanwhile"
                ))),
            }
        }
        let hosts = self.hosts_of(entry, pair.as_ref());
        if let Some((secret, pair)) = entry.secret.as_ref().zip(pair.as_ref()) {
            let wanted = hosts.iter().map(String::as_str).filter(|host| !host.is_empty());
            self.problems.extend(wrong_hosts(&pair.hosts(), wanted).map(|cause| {
                Reason::InvalidCertificate.because(format!("the Secret {secret} has a {cause}"))
            }));
        }
        for host in hosts {
            self.certificates.push((host, Certificate { pair: pair.clone(), is_pending }));
        }
    }

    /// A TLS entry covers the hosts that it lists. It also covers rule hosts that no entry lists, if
    /// its certificate names them or its own list is empty.
    fn hosts_of(&self, entry: &IngressTls, pair: Option<&KeyPair>) -> Vec<String> {
        let is_named = |host: &&str| {
            self.object.tls.iter().flat_map(|any| &any.hosts).any(|named| named == host)
        };
        let is_covered =
            |host: &&str| entry.hosts.is_empty() || pair.is_some_and(|pair| pair.is_for(host));
        let any = self.object.rules.is_empty().then_some("");
        let unnamed = self.hosts().filter(|host| !is_named(host)).chain(any).filter(is_covered);
        entry.hosts.iter().cloned().chain(unnamed.map(str::to_owned)).collect()
    }

    /// Tells whether every host gets the same rules and certificate from the two.
    pub fn is_like(&self, other: &Self) -> bool {
        self.object.spec() == other.object.spec()
            && (self.rank, &self.certificates, self.awaits_secrets, self.sources)
                == (other.rank, &other.certificates, other.awaits_secrets, other.sources)
    }

    /// Returns each host whose rules or certificate the Ingress affects.
    pub fn affected_hosts(&self) -> BTreeSet<Arc<str>> {
        let with_tls = self.certificates.iter().map(|(host, _)| host.as_str());
        let mut hosts: BTreeSet<Arc<str>> = self.hosts().chain(with_tls).map(Into::into).collect();
        if self.behaviour.redirects_www {
            let redirected = Vec::from_iter(hosts.iter().filter_map(|host| other_spelling(host)));
            hosts.extend(redirected.into_iter().map(Into::into));
        }
        hosts.extend(self.object.rules.is_empty().then(Arc::default));
        hosts.extend(self.behaviour.aliases.iter().map(|alias| alias.as_str().into()));
        hosts
    }

    /// Yields the host of each rule, which is empty for any host.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.object.rules.iter().map(|rule| rule.host.as_str())
    }

    pub fn has_host(&self, host: &str) -> bool {
        self.hosts().any(|own| own == host)
    }

    /// Tells whether its default backend serves every host.
    pub fn catches_all(&self) -> bool {
        let Ingress { rules, default_backend, .. } = &*self.object;
        rules.is_empty() && default_backend.is_some() && self.behaviour.canary.is_none()
    }

    pub fn paths_on<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a IngressPath> {
        self.object.rules.iter().filter(move |rule| rule.host == host).flat_map(|rule| &rule.paths)
    }

    /// A closed Ingress passes nothing through, so that its clients are told why. Nor does one whose
    /// guards must see the requests.
    pub fn passes_tls_through(&self) -> bool {
        let Behaviour { passes_tls_through, why_closed, canary, .. } = &self.behaviour;
        *passes_tls_through
            && why_closed.is_none()
            && canary.is_none()
            && !self.behaviour.guards_requests()
    }

    /// Returns the backend that gets a host's TLS unread. As in ingress-nginx, only that of `/` can,
    /// because the paths of its requests cannot be seen.
    pub fn passthrough_backend<'a>(&'a self, host: &'a str) -> Option<&'a IngressBackend> {
        if !self.behaviour.passes_tls_through || host.is_empty() {
            return None;
        }
        let root = self.paths_on(host).find(|path| path.path == "/");
        root.map(|path| &path.backend).or(self.object.default_backend.as_ref())
    }

    pub fn lost_to(&self, what: &str) -> Problem {
        Reason::RuleConflict
            .because(format!("{what} goes to the older Ingress {}; change one of them", self.name))
    }
}

/// Returns the same host with or without `www.` in front.
pub fn other_spelling(host: &str) -> Option<String> {
    let other = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), str::to_owned);
    (!host.is_empty() && !host.starts_with('*')).then_some(other)
}

/// Returns a host as people would write it, where it may be any.
pub fn shown(host: &str) -> &str {
    if host.is_empty() { "*" } else { host }
}

/// Returns the wildcard that would cover a host, unless the host is that wildcard.
pub fn wildcard_over(host: &str) -> Option<Arc<str>> {
    let (label, parent) = host.split_once('.')?;
    (label != "*").then(|| format!("*.{parent}").into())
}
