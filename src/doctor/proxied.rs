//! The hops of a Gateway or an Ingress, and the rule that a URL would match.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::future::join_all;
use hyper::{Request, Uri};

use super::balancer::{BalancerWalk, Installed};
use super::context::Context;
use super::{Diagnosis, Finding};
use crate::http::{Handling, PortTable, Refusal, Rule, Security, Target, Upstream};
use crate::model::text::{join, join_first};
use crate::model::{Balancer, Owner, OwnerKind, ProbeResult, Published};
use crate::plan::ingress::Server;
use crate::probe::Check;

pub struct ProxiedWalk<'a> {
    context: &'a Context,
    pub owner: Owner,
    /// All Ingresses of a cluster share one balancer and its tables.
    balancer: &'a Balancer,
    tables: &'a [Arc<PortTable>],
    upstreams: Vec<Arc<Upstream>>,
    published: Published,
    /// Why the owner cannot answer, if the plan already shows that.
    problem: Option<String>,
    invalid_listeners: Option<String>,
}

pub fn all(context: &Context) -> Vec<ProxiedWalk<'_>> {
    let mut walks = Vec::new();
    for cluster in context.survey.plan.clusters.values() {
        for served in cluster.served.values() {
            let Some(proxied) = cluster.proxied.get(&served.balancer.owner) else { continue };
            let gateway = served.as_gateway();
            walks.push(ProxiedWalk {
                context,
                owner: served.owner.clone(),
                balancer: &served.balancer,
                tables: &proxied.tables,
                upstreams: served.upstreams(),
                published: served.published(&[]),
                problem: gateway.and_then(|plan| plan.why_not_programmed()).map(str::to_owned),
                invalid_listeners: gateway.and_then(|plan| plan.invalid_listeners()),
            });
        }
    }
    walks
}

/// Notes each Ingress that kindlb leaves alone, and that no other controller is known to serve.
pub fn note_unserved(diagnosis: &mut Diagnosis, context: &Context, wanted: Option<&[Owner]>) {
    for (cluster, reader) in &context.survey.readers {
        let objects = reader.store.objects();
        let servers = objects
            .iter()
            .flat_map(|objects| context.options.settings.ingress.servers(&objects.ingress));
        for (name, server) in servers {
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
            diagnosis.note("ingress", &owner.to_string(), finding);
        }
    }
}

/// Walks each Gateway and Ingress that has the rule for a GET of the URL, or else says why none has.
pub async fn walk_url(diagnosis: &mut Diagnosis, context: &Context, url: &Uri) -> Option<()> {
    let mut routed: Vec<_> = (all(context).into_iter())
        .filter_map(|walk| Some((rule_for(walk.table_for(url)?, url), walk)))
        .collect();
    // A cluster's Ingresses share their tables, so only the one that has the rule is walked.
    routed.retain(|(rule, walk)| match (rule, walk.owner.kind) {
        (Ok(rule), OwnerKind::Ingress) => *rule.route == format!("Ingress {}", walk.owner.object),
        _ => true,
    });
    routed.dedup_by(|(_, one), (_, other)| one.balancer.owner == other.balancer.owner);
    let has_match = routed.iter().any(|(rule, _)| rule.is_ok());
    if !has_match {
        note_unserved(diagnosis, context, None);
    }
    if routed.is_empty() {
        let none = Finding::failed(
            "no Gateway serves this address and port, and no Ingress",
            "`kindlb status` lists those that are served",
        );
        return diagnosis.note("gateway", &url.to_string(), none);
    }
    let installed = Installed::read(context).await;
    for (rule, walk) in routed.iter().filter(|(rule, _)| rule.is_ok() == has_match) {
        walk.run(diagnosis, &installed, Some(rule)).await;
    }
    Some(())
}

fn rule_for(table: &PortTable, url: &Uri) -> Result<Arc<Rule>, Refusal> {
    let (mut request, ()) = Request::new(()).into_parts();
    request.uri = url.clone();
    let target = Target::of(&request)?;
    let host = target.host();
    let wrong = |cause: &str| Refusal::new(hyper::StatusCode::BAD_REQUEST, cause);
    if table.is_tls != (url.scheme_str() == Some("https")) {
        return Err(wrong(if table.is_tls {
            "this port needs https://"
        } else {
            "this port needs http://"
        }));
    }
    // A client that connects by address sends no server name.
    let server_name = if address_of(url).is_some() { "" } else { &host };
    let security = match table
        .listener(server_name)
        .filter(|_| table.is_tls)
        .map(|listener| &listener.handling)
    {
        Some(Handling::Https(tls, _)) => {
            Security::Tls { server_name, client_check: tls.client_check }
        }
        Some(Handling::Terminate(_, routes) | Handling::Passthrough(routes)) => {
            return routes
                .matching(server_name)
                .next()
                .cloned()
                .ok_or_else(|| wrong("no TLSRoute is for this host"));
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
        let number =
            url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
        let mut ports =
            self.context.report_on(&self.owner).into_iter().flat_map(|report| &report.ports);
        let local = ports.find(|port| {
            port.host_ports.iter().chain(&port.portmap).any(|local| local.port() == number)
        });
        let number = match address_of(url) {
            Some(address) if self.balancer.addresses.contains(&address) => number,
            Some(address) if address.is_loopback() => local?.port,
            Some(_) => return None,
            None if url.host().is_some_and(|host| host.rsplit('.').next() == Some("localhost")) => {
                local?.port
            }
            None => local.map_or(number, |port| port.port),
        };
        self.tables.iter().find(|table| table.port.number == number).map(Arc::as_ref)
    }

    /// `rule` is what a URL has led to. Without one, all of its backends are checked.
    pub async fn run(
        &self,
        diagnosis: &mut Diagnosis,
        installed: &Installed,
        rule: Option<&Result<Arc<Rule>, Refusal>>,
    ) -> Option<()> {
        let subject = self.owner.to_string();
        let hop = if self.owner.kind == OwnerKind::Ingress { "ingress" } else { "gateway" };
        // An Ingress that has no rule for the URL only stands in for all of them.
        if hop == "ingress"
            && let Some(unmatched @ Err(_)) = rule
        {
            return diagnosis.note("route", &self.balancer.owner.to_string(), route(unmatched));
        }
        diagnosis.note(hop, &subject, self.object(hop))?;
        let mut upstreams: Vec<&Arc<Upstream>> = self.upstreams.iter().collect();
        if let Some(rule) = rule {
            diagnosis.note("route", &subject, route(rule))?;
            upstreams = rule
                .iter()
                .flat_map(|rule| &rule.backends)
                .filter(|backend| backend.weight > 0)
                .map(|backend| &backend.upstream)
                .collect();
        }
        for upstream in upstreams {
            diagnosis.note(
                "pods",
                &format!("{subject}: {}", upstream.name),
                self.pods(upstream).await,
            );
        }
        BalancerWalk::new(self.context, installed, self.balancer, &self.published)?
            .run_for(&self.owner, diagnosis)
            .await
    }

    fn object(&self, kind: &str) -> Finding {
        let (owner, addresses) = (&self.owner, &self.balancer.addresses);
        let describe = format!(
            "see `kubectl --context kind-{} describe {kind} -n {} {}`",
            owner.cluster, owner.object.namespace, owner.object.name
        );
        let Some(report) = self.context.report_on(owner) else {
            return Finding::failed(
                "no kindlb serves it, and its proxy is part of that process",
                "run `kindlb start`",
            );
        };
        if let Some(cause) = self.problem.as_ref().or(report.message.as_ref()) {
            return Finding::failed(cause, describe);
        }
        let warnings = report.warnings.iter().map(|warning| &warning.message);
        match join_first(3, self.invalid_listeners.iter().chain(warnings), "; ") {
            all_is_well if all_is_well.is_empty() => {
                Finding::ok(format!("it has {}", join(addresses, " and ")))
            }
            problems => Finding::warning(problems, Some(describe)),
        }
    }

    /// The probes take the daemon's own private frontends, as a request would.
    async fn pods(&self, upstream: &Upstream) -> Finding {
        if let Err(refusal) = &upstream.endpoints {
            let help = "check the backend's name and port, and the Service's selector and pods";
            return Finding::failed(
                format!("it answers {}: {}", refusal.status.as_u16(), refusal.cause),
                help,
            );
        }
        let (survey, owner) = (&self.context.survey, &self.owner);
        let network = survey
            .plan
            .clusters
            .get(&*owner.cluster)
            .and_then(|cluster| survey.networks.get(&cluster.network));
        let Some(prober) = network.and_then(|view| view.prober.as_ref()) else {
            return Finding::skipped("nothing here can send a probe to its network");
        };
        let known =
            self.context.proxied_report(owner).into_iter().flat_map(|report| &report.endpoints);
        let frontends: Vec<(&String, SocketAddr)> = known
            .filter(|endpoint| endpoint.backend == upstream.name)
            .map(|endpoint| (&endpoint.endpoint, endpoint.frontend))
            .collect();
        let outcomes =
            join_all(frontends.iter().map(|(_, frontend)| prober.check(Check::Connect, *frontend)))
                .await;
        let failures: Vec<String> = (frontends.iter().zip(outcomes))
            .filter(|(_, outcome)| *outcome != Some(ProbeResult::Up))
            .map(|((pod, _), outcome)| {
                format!("{pod} {}", outcome.unwrap_or(ProbeResult::Down).words())
            })
            .collect();
        let help = "check that the pods listen on the targetPort, and that no NetworkPolicy keeps out the network's gateway";
        match failures.len() {
            _ if frontends.is_empty() => Finding::failed(
                "kindlb has no way to its pods",
                "try again; if it stays so, read kindlb's log",
            ),
            0 => Finding::ok(format!(
                "connected to {}",
                join_first(3, frontends.iter().map(|(pod, _)| pod), ", ")
            )),
            all if all == frontends.len() => Finding::failed(join_first(3, failures, ", "), help),
            _ => Finding::warning(join_first(3, failures, ", "), Some(help.to_owned())),
        }
    }
}

fn route(rule: &Result<Arc<Rule>, Refusal>) -> Finding {
    let rule = match rule.clone().and_then(|rule| rule.check().map(|()| rule)) {
        Ok(rule) => rule,
        Err(refusal) => {
            return Finding::failed(
                refusal.cause,
                "see the hosts and paths of the route or the Ingress, and its conditions or Events",
            );
        }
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
