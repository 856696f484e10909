//! The hops of a Gateway or an Ingress, and the rule that a URL would match.

use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;
use hyper::{Request, Uri};

use super::context::Context;
use super::{Diagnosis, Finding, balancer};
use crate::http::{Handling, PortTable, Refusal, Rule, Security, Target, Upstream};
use crate::model::text::{join, join_first};
use crate::model::{Owner, OwnerKind, ProbeResult};
use crate::plan::Served;
use crate::plan::ingress::Server;
use crate::probe::Check;

/// The rule that a URL leads to.
type Routed = Result<Arc<Rule>, Refusal>;

pub struct ProxiedWalk<'a> {
    context: &'a Context,
    pub served: &'a Served,
    /// All Ingresses of a cluster share their tables.
    tables: &'a [Arc<PortTable>],
}

pub fn all(context: &Context) -> Vec<ProxiedWalk<'_>> {
    let mut walks = Vec::new();
    for cluster in context.survey.plan.clusters.values() {
        for served in cluster.served.values() {
            let Some(proxied) = cluster.proxied.get(&served.balancer.owner) else { continue };
            walks.push(ProxiedWalk { context, served, tables: &proxied.tables });
        }
    }
    walks
}

/// Notes each Ingress that kindlb leaves alone, and that no other controller is known to serve.
pub fn note_unserved(diagnosis: &mut Diagnosis, context: &Context, wanted: Option<&[Owner]>) {
    for (cluster, reader) in &context.survey.readers {
        let Some(objects) = reader.store.objects() else { continue };
        for (name, server) in context.options.settings.ingress.servers(&objects.ingress) {
            let owner = Owner::new(OwnerKind::Ingress, cluster, name);
            if wanted.is_some_and(|wanted| !wanted.contains(&owner)) {
                continue;
            }
            let finding = match server {
                Server::Nobody(reason) if wanted.is_some() => {
                    Finding::failed("it is not served", reason)
                }
                Server::Nobody(reason) => Finding::warning("it is not served", Some(reason)),
                Server::Unknown(reason) => {
                    Finding::skipped(format!("kindlb does not serve it: {reason}"))
                }
                Server::Another(reason) if wanted.is_some() => {
                    Finding::skipped(format!("it is another controller's: {reason}"))
                }
                Server::Another(_) | Server::Kindlb => continue,
            };
            diagnosis.note("ingress", owner, finding);
        }
    }
}

/// Walks each Gateway and Ingress that has the rule for a GET of the URL, or else says why none has.
pub async fn walk_url(diagnosis: &mut Diagnosis, context: &Context, url: &Uri) -> Option<()> {
    let mut routed = Vec::new();
    for walk in all(context) {
        let Some(table) = walk.table_for(url) else { continue };
        let (rule, owner) = (rule_for(table, url), &walk.served.owner);
        // A cluster's Ingresses share their tables, so only the one that has the rule is walked.
        let is_anothers = |rule: &Arc<Rule>| *rule.route != format!("Ingress {}", owner.object);
        if owner.kind != OwnerKind::Ingress || !rule.as_ref().is_ok_and(is_anothers) {
            routed.push((rule, walk));
        }
    }
    routed.dedup_by_key(|(_, walk)| &walk.served.balancer.owner);
    let has_match = routed.iter().any(|(rule, _)| rule.is_ok());
    if !has_match {
        note_unserved(diagnosis, context, None);
    }
    if routed.is_empty() {
        let none = Finding::failed(
            "no Gateway serves this address and port, and no Ingress",
            "`kindlb status` lists those that are served",
        );
        return diagnosis.note("gateway", url, none);
    }
    for (rule, walk) in routed.iter().filter(|(rule, _)| rule.is_ok() == has_match) {
        walk.run(diagnosis, Some(rule)).await;
    }
    Some(())
}

fn rule_for(table: &PortTable, url: &Uri) -> Routed {
    let (mut request, ()) = Request::new(()).into_parts();
    request.uri = url.clone();
    let target = Target::of(&request)?;
    let host = target.host();
    let wrong = |cause: &str| Refusal::new(hyper::StatusCode::BAD_REQUEST, cause);
    if table.is_tls != (url.scheme_str() == Some("https")) {
        let needed = if table.is_tls { "https" } else { "http" };
        return Err(wrong(&format!("this port needs {needed}://")));
    }
    // A client that connects by address sends no server name.
    let server_name = if address_of(url).is_some() { "" } else { &host };
    let listener = table.listener(server_name).filter(|_| table.is_tls);
    let security = match listener.map(|listener| &listener.handling) {
        Some(Handling::Https(tls, _)) => {
            Security::Tls { server_name, client_check: tls.client_check }
        }
        Some(Handling::Terminate(_, routes) | Handling::Passthrough(routes)) => {
            let rule = routes.matching(server_name).next().cloned();
            return rule.ok_or_else(|| wrong("no TLSRoute is for this host"));
        }
        Some(Handling::Broken(cause)) => return Err(wrong(cause)),
        None if table.is_tls => return Err(wrong("no listener on this port is for this host")),
        Some(Handling::Http(_)) | None => Security::Plain,
    };
    let (matched, _) = table.route(security, &request)?;
    matched.check()?;
    Ok(matched.entry.rule.clone())
}

fn address_of(url: &Uri) -> Option<IpAddr> {
    url.host()?.trim_matches(['[', ']']).parse().ok()
}

impl<'a> ProxiedWalk<'a> {
    /// A URL with a name could be for any Gateway, and one on localhost is for a host port or a portmap.
    fn table_for(&self, url: &Uri) -> Option<&'a PortTable> {
        let usual = if url.scheme_str() == Some("https") { 443 } else { 80 };
        let number = url.port_u16().unwrap_or(usual);
        let local = self.context.reported_ports(&self.served.owner).iter().find(|port| {
            port.host_ports.iter().chain(&port.portmap).any(|local| local.port() == number)
        });
        let is_localhost =
            url.host().is_some_and(|host| host.rsplit('.').next() == Some("localhost"));
        let number = match address_of(url) {
            Some(address) if self.served.balancer.addresses.contains(&address) => number,
            Some(address) if address.is_loopback() => local?.port,
            Some(_) => return None,
            None if is_localhost => local?.port,
            None => local.map_or(number, |port| port.port),
        };
        self.tables.iter().find(|table| table.port.number == number).map(Arc::as_ref)
    }

    /// `rule` is what a URL has led to. Without one, all of its backends are checked.
    pub async fn run(&self, diagnosis: &mut Diagnosis, rule: Option<&Routed>) -> Option<()> {
        let Served { owner, balancer, .. } = self.served;
        let hop = if owner.kind == OwnerKind::Ingress { "ingress" } else { "gateway" };
        // An Ingress that has no rule for the URL only stands in for all of them.
        if let (OwnerKind::Ingress, Some(unmatched @ Err(_))) = (owner.kind, rule) {
            return diagnosis.note("route", &balancer.owner, route(unmatched));
        }
        diagnosis.note(hop, owner, self.object(hop))?;
        let mut upstreams = self.served.upstreams();
        if let Some(rule) = rule {
            diagnosis.note("route", owner, route(rule))?;
            let backends = rule.iter().flat_map(|rule| &rule.backends);
            let weighted = backends.filter(|backend| backend.weight > 0);
            upstreams = weighted.map(|backend| backend.upstream.clone()).collect();
        }
        for upstream in &upstreams {
            let subject = format!("{owner}: {}", upstream.name);
            diagnosis.note("pods", subject, self.pods(upstream).await);
        }
        balancer::walk(diagnosis, self.context, self.served).await
    }

    fn object(&self, kind: &str) -> Finding {
        let Served { owner, balancer, .. } = self.served;
        let describe = format!(
            "see `kubectl --context kind-{} describe {kind} -n {} {}`",
            owner.cluster, owner.object.namespace, owner.object.name
        );
        let Some(report) = self.context.report_on(owner) else {
            let detail = "no kindlb serves it, and its proxy is part of that process";
            return Finding::failed(detail, "run `kindlb start`");
        };
        let gateway = self.served.as_gateway();
        let not_programmed = gateway.and_then(|plan| plan.why_not_programmed());
        if let Some(cause) = not_programmed.or(report.message.as_deref()) {
            return Finding::failed(cause, describe);
        }
        let invalid_listeners = gateway.and_then(|plan| plan.invalid_listeners());
        let warnings = report.warnings.iter().map(|warning| &warning.message);
        match join_first(3, invalid_listeners.iter().chain(warnings), "; ").as_str() {
            "" => Finding::ok(format!("it has {}", join(&balancer.addresses, " and "))),
            problems => Finding::warning(problems, Some(describe)),
        }
    }

    /// The probes take the daemon's own private frontends, as a request would.
    async fn pods(&self, upstream: &Upstream) -> Finding {
        if let Err(refusal) = &upstream.endpoints {
            return Finding::failed(
                format!("it answers {}: {}", refusal.status.as_u16(), refusal.cause),
                "check the backend's name and port, and the Service's selector and pods",
            );
        }
        let owner = &self.served.owner;
        let Some(prober) = self.context.view_for(owner).and_then(|view| view.prober.as_ref())
        else {
            return Finding::skipped("nothing here can send a probe to its network");
        };
        let report = self.context.report.as_ref().and_then(|report| report.proxied(owner));
        let known = report.iter().flat_map(|report| &report.endpoints);
        let pods: Vec<_> = known.filter(|pod| pod.backend == upstream.name).collect();
        if pods.is_empty() {
            let help = "try again; if it stays so, read kindlb's log";
            return Finding::failed("kindlb has no way to its pods", help);
        }
        let checks = pods.iter().map(|pod| prober.check(Check::Connect, pod.frontend));
        let mut failures = Vec::new();
        for (pod, outcome) in pods.iter().zip(join_all(checks).await) {
            let outcome = outcome.unwrap_or(ProbeResult::Down);
            if outcome != ProbeResult::Up {
                failures.push(format!("{} {}", pod.endpoint, outcome.words()));
            }
        }
        let names = pods.iter().map(|pod| &pod.endpoint);
        let help = "check that the pods listen on the targetPort, and that no NetworkPolicy keeps out the network's gateway";
        match failures.len() {
            0 => Finding::ok(format!("connected to {}", join_first(3, names, ", "))),
            all if all == pods.len() => Finding::failed(join_first(3, failures, ", "), help),
            _ => Finding::warning(join_first(3, failures, ", "), Some(help.to_owned())),
        }
    }
}

fn route(rule: &Routed) -> Finding {
    let help = "see the hosts and paths of the route or the Ingress, and its conditions or Events";
    let rule = match rule.clone().and_then(|rule| rule.check().map(|()| rule)) {
        Ok(rule) => rule,
        Err(refusal) => return Finding::failed(refusal.cause, help),
    };
    let matched = format!("a GET matches the rule {} of the {}", rule.name, rule.route);
    if rule.policies.iter().any(|policy| policy.always_redirects()) {
        return Finding::ok(format!("{matched}, which redirects"));
    }
    match rule.pick(0) {
        Ok(_) => Finding::ok(matched),
        Err(refusal) => Finding::failed(refusal.cause, "give the rule a backend"),
    }
}
