//! The certificate for each host, and the listeners of port 443.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::Served;
use super::{IngressPlan, Member, other_spelling, shown, wildcard_over};
use crate::http::{Handling, HostMap, Hostname, ListenerTable, ServerTls};
use crate::model::{IngressTls, KeyPair, MaterialKind, MaterialName, ObjectName, Reason};
use crate::plan::proxied::ProxyPlanner;

/// The self-signed certificate for hosts that no Ingress has TLS for is made out to this name.
const ANY_HOST: &str = "kindlb.invalid";

/// The key is the host, which is empty for all others. A host without a certificate gets a self-signed one.
#[derive(Default)]
pub struct Certificates(BTreeMap<String, Option<Certificate>>);

struct Certificate {
    pair: KeyPair,
    /// The position of the Ingress that it is from.
    member: usize,
}

impl Certificates {
    /// Tells whether some Ingress has TLS for this host.
    pub fn cover(&self, host: &str) -> bool {
        self.0.contains_key(host) || wildcard_over(host).is_some_and(|it| self.0.contains_key(&it))
    }
}

/// Beside those that it names, an entry is for the hosts of the rules that no entry names: for all
/// of them if it names none, and else for those that are in its certificate.
fn hosts_of(entry: &IngressTls, pair: Option<&KeyPair>, member: &Member<'_>) -> Vec<String> {
    let is_named =
        |host: &&str| member.object.tls.iter().any(|it| it.hosts.iter().any(|it| it == host));
    let is_covered = |host: &&str| entry.hosts.is_empty() || pair.is_some_and(|it| it.is_for(host));
    let any = member.object.rules.is_empty().then_some("");
    let unnamed = member.hosts().filter(|host| !is_named(host)).chain(any).filter(is_covered);
    entry.hosts.iter().cloned().chain(unnamed.map(str::to_owned)).collect()
}

pub(super) fn certificates(
    members: &[Member<'_>],
    plans: &mut [IngressPlan],
    proxy: &mut ProxyPlanner<'_, '_>,
) -> Certificates {
    let mut all: BTreeMap<String, Option<Certificate>> = BTreeMap::new();
    // These yield to every host that an Ingress names itself.
    let mut for_redirects = Vec::new();
    // The handshakes of these wait, and must not get another certificate meanwhile.
    let mut unread = Vec::new();
    for (position, (member, plan)) in members.iter().zip(plans).enumerate() {
        // The pods of such an Ingress have the certificate, and charts name a Secret all the same.
        let has_no_use = member.behaviour.passes_tls_through
            && member.hosts().all(|host| member.passthrough_backend(host).is_some());
        for entry in member.object.tls.iter().filter(|_| member.behaviour.canary.is_none()) {
            let secret = entry.secret.as_ref().filter(|_| !has_no_use);
            let pair = secret.and_then(|secret| key_pair(member, secret, plan, proxy));
            let is_unread = secret.is_some_and(|secret| {
                !proxy.objects.materials.contains_key(&name_of(member, secret))
            });
            for host in hosts_of(entry, pair.as_ref(), member) {
                if is_unread && all.get(&host).is_none_or(Option::is_none) {
                    unread.push(host.clone());
                }
                let certificate =
                    || pair.clone().map(|pair| Certificate { pair, member: position });
                if member.behaviour.redirects_www {
                    for_redirects.extend(other_spelling(&host).map(|other| (other, certificate())));
                }
                match all.entry(host.clone()).or_default() {
                    vacant @ None => *vacant = certificate(),
                    Some(older)
                        if older.member != position
                            && pair.as_ref().is_some_and(|it| *it != older.pair) =>
                    {
                        plan.warn(
                            members[older.member].lost_to(&format!("TLS for {}", shown(&host))),
                        );
                    }
                    Some(_) => {}
                }
            }
        }
    }
    for (host, certificate) in for_redirects {
        all.entry(host).or_insert(certificate);
    }
    // A real certificate for a wildcard is better than a self-signed one.
    let real: BTreeSet<String> =
        all.iter().filter(|(_, it)| it.is_some()).map(|(host, _)| host.clone()).collect();
    all.retain(|host, it| it.is_some() || wildcard_over(host).is_none_or(|it| !real.contains(&it)));
    all.extend(unread.into_iter().map(|host| (host, None)));
    Certificates(all)
}

fn name_of(member: &Member<'_>, secret: &str) -> MaterialName {
    MaterialName {
        kind: MaterialKind::Secret,
        object: ObjectName::new(&member.name.namespace, secret),
    }
}

fn key_pair(
    member: &Member<'_>,
    secret: &str,
    plan: &mut IngressPlan,
    proxy: &mut ProxyPlanner<'_, '_>,
) -> Option<KeyPair> {
    let read = proxy.material(name_of(member, secret), |it| &it.key_pair);
    let warning = |cause| {
        Reason::InvalidCertificate.because(format!(
            "{cause}, so a host that has no other certificate gets a self-signed one meanwhile"
        ))
    };
    read.map_err(|cause| plan.warn(warning(cause))).ok()
}

/// All listeners share the same rules, so a client may connect by address and name any host.
pub(super) fn listeners(certificates: Certificates, served: &Served) -> HostMap<ListenerTable> {
    let mut listeners = HostMap::default();
    for (host, rule) in &served.passed_through {
        let mut rules = HostMap::default();
        rules.get_or_insert(&Hostname::default(), || rule.clone());
        let handling = Handling::Passthrough(rules);
        listeners
            .get_or_insert_by_label(host, || ListenerTable { name: "https".to_owned(), handling });
    }
    for (host, certificate) in certificates.0.into_iter().chain([(String::new(), None)]) {
        let name = if host.is_empty() { ANY_HOST } else { &host };
        let tls = ServerTls {
            self_signed: certificate.is_none().then(|| name.to_owned()),
            certificates: Vec::from_iter(certificate.map(|it| it.pair)),
            ..ServerTls::default()
        };
        let handling = Handling::Https(tls, served.requests.clone());
        listeners
            .get_or_insert_by_label(&host, || ListenerTable { name: "https".to_owned(), handling });
    }
    listeners
}
