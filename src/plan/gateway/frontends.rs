//! A Gateway's frontends. Those for TCP and UDP lead straight to pods, and all others to the proxy.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backends::service_port;
use super::listeners::{Listener, ListenerProtocol};
use super::routes::{ListenerRoutes, RouteIndex};
use crate::http::{Handling, HostMap, PortTable, Routes, Syntax};
use crate::model::{
    Backend, Balancer, Front, Frontend, Port, Protocol, ProxiedPort, Routing, ServicePort, Target,
    Weights,
};
use crate::plan::pod_health;
use crate::plan::proxied::{Proxied, ProxyPlanner};

/// Weights are scaled to about this sum, so that each pod of a large Service still has a whole one.
const ALL_WEIGHTS: u64 = 1_000_000;

/// One of the listeners that share a port.
type OnPort<'a> = (ListenerProtocol, &'a Listener<'a>, &'a ListenerRoutes);

pub fn add_frontends(
    proxy: &mut ProxyPlanner<'_>,
    listeners: &[Listener<'_>],
    routes: &RouteIndex,
    balancer: &mut Balancer,
    plan: &mut Proxied,
) {
    let mut by_port: BTreeMap<Port, Vec<OnPort<'_>>> = BTreeMap::new();
    for (listener, routes) in listeners.iter().zip(&routes.listeners) {
        let Some(protocol) = listener.protocol else { continue };
        let sharing = by_port.entry(protocol.port(listener.entry.port)).or_default();
        sharing.push((protocol, listener, routes));
    }
    for (port, sharing) in by_port {
        let valid =
            sharing.iter().find(|(_, listener, _)| listener.report.not_programmed.is_none());
        let Some(&(protocol, first, first_routes)) = valid else { continue };
        let name = format!("{}-{}", port.protocol, port.number);
        let app_protocol = Some(first.entry.protocol.to_ascii_lowercase());
        plan.ports.push(ServicePort { name, port, node_port: None, app_protocol });

        if matches!(protocol, ListenerProtocol::Tcp | ListenerProtocol::Udp) {
            for address in balancer.addresses.clone() {
                let front = Front { address, port };
                let frontend = straight_to_pods(proxy, front, first_routes, balancer, plan);
                balancer.frontends.push((front, frontend));
            }
            continue;
        }
        let port = ProxiedPort { owner: balancer.owner.clone(), number: port.number };
        let table = PortTable {
            listeners: listener_tables(&port, &sharing),
            port,
            is_tls: protocol.is_tls(),
            route_names: routes.names.clone(),
            shared_routes: None,
            awaits_secrets: proxy.reads.awaits_secrets() || routes.awaits_secrets(),
        };
        proxy.serve(table, balancer, plan);
    }
}

/// A backend that is invalid, or has no pod, has its share of the connections refused.
fn straight_to_pods(
    proxy: &mut ProxyPlanner<'_>,
    front: Front,
    routes: &ListenerRoutes,
    balancer: &mut Balancer,
    plan: &mut Proxied,
) -> Frontend {
    let mut shares = Vec::new();
    // Nothing in a connection could choose between routes, so the oldest gets them all.
    if let Some((key, attachment)) = routes.oldest()
        && attachment.rules.iter().all(|rule| rule.fault.is_none())
        && let Some(route) = proxy.reads.route(key)
    {
        let backends = route.spec.rules.iter().flat_map(|rule| &rule.backend_refs);
        for backend in backends.filter(|backend| backend.weight != Some(0)) {
            let port = service_port(proxy, &route.meta, &backend.reference());
            let choice = port.map(|port| proxy.pods(&port, front.family())).unwrap_or_default();
            balancer.pod_names.extend(choice.names());
            let service = backend.reference().target(&route.meta);
            let pods = match front.port.protocol {
                Protocol::Tcp => proxy.probe_all(&choice, &service),
                Protocol::Udp | Protocol::Sctp => choice.pods(),
            };
            if pod_health::one_answers(&pods) {
                plan.answering.entry(front).or_insert(proxy.context.team_of(&service));
            }
            let pods = pod_health::backends_in_use(&pods);
            choice.refused.into_iter().for_each(|problem| balancer.add_problem(problem));
            shares.push((u64::from(backend.weight.unwrap_or(1)), pods));
        }
    }

    let total: u64 = shares.iter().map(|(weight, _)| weight).sum();
    let mut weights = Weights::default();
    for (weight, pods) in &shares {
        let each = (weight * ALL_WEIGHTS / total / pods.len().max(1) as u64).max(1) as u32;
        pods.iter().for_each(|pod| *weights.of.entry(*pod).or_default() += each);
        weights.refused += if pods.is_empty() { each } else { 0 };
    }
    let target = Target::to(weights.of.keys().copied());
    if target == Target::Refused {
        balancer.closed.insert(front, "no route leads to a ready endpoint".to_owned());
    }
    let is_weighted = shares.len() > 1 && target != Target::Refused;
    let is_node = |pod: &Backend| proxy.context.nodes.with_address(pod.next_hop()).is_some();
    Frontend {
        keeps_clients: target.backends().iter().all(is_node),
        routing: Routing::TO_PODS,
        weights: if is_weighted { weights } else { Weights::default() },
        target,
        ..Frontend::plain(&balancer.owner, [])
    }
}

fn listener_tables(port: &ProxiedPort, sharing: &[OnPort<'_>]) -> HostMap<Handling> {
    let mut tables = HostMap::default();
    for (protocol, listener, routes) in sharing {
        let (name, gateway) = (&listener.entry.name, &port.owner.object);
        let requests = || {
            let description = format!("a route on the listener {name} of the Gateway {gateway}");
            let hosts = routes.requests.clone();
            Arc::new(Routes { description, syntax: Syntax::Rfc3986, hosts, fallback: None })
        };
        let handling = match (&listener.report.not_programmed, protocol, listener.tls.clone()) {
            (Some(not_programmed), ..) => Handling::Broken(format!(
                "the listener {name} of the {}: {}",
                listener.parent, not_programmed.message
            )),
            (None, ListenerProtocol::Https, Some(tls)) => Handling::Https(tls, Some(requests())),
            (None, _, Some(tls)) => Handling::Terminate(tls, routes.streams.clone()),
            (None, ListenerProtocol::Passthrough, None) => {
                Handling::Passthrough(routes.streams.clone())
            }
            (None, _, None) => Handling::Http(requests()),
        };
        tables.get_or_insert(&listener.hostname, || handling);
    }
    tables
}
