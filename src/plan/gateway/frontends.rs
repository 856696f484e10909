//! A Gateway's frontends. Those for TCP and UDP lead straight to pods, and all others to the proxy.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Planner;

use super::listeners::{Listener, ListenerProtocol};
use super::rules::CompiledRoute;
use crate::http::{Handling, HostMap, HostRoutes, ListenerTable, PortTable, Routes, Rule, Syntax};
use crate::model::{
    Backend, Balancer, Front, Frontend, ObjectName, Port, ProxiedPort, Routing, ServicePort,
    Target, Weights,
};
use crate::plan::proxied::Proxied;

/// Weights are scaled to about this sum, so that each pod of a large Service still has a whole one.
const ALL_WEIGHTS: u64 = 1_000_000;

impl<'a> Planner<'a, '_, '_> {
    pub(super) fn add_frontends(
        &mut self,
        listeners: &[Listener<'a>],
        balancer: &mut Balancer,
        plan: &mut Proxied,
    ) {
        let mut by_port: BTreeMap<Port, Vec<(ListenerProtocol, &Listener<'a>)>> = BTreeMap::new();
        for listener in listeners {
            if let Some(protocol) = listener.protocol {
                by_port
                    .entry(protocol.port(listener.entry.port))
                    .or_default()
                    .push((protocol, listener));
            }
        }
        for (port, sharing) in by_port {
            let Some(&(protocol, first)) =
                sharing.iter().find(|(_, it)| it.report.obstacle.is_none())
            else {
                continue;
            };
            let app_protocol = Some(first.entry.protocol.to_ascii_lowercase());
            plan.ports.push(ServicePort {
                name: format!("{}-{}", port.protocol, port.number),
                port,
                node_port: None,
                app_protocol,
            });

            if matches!(protocol, ListenerProtocol::Tcp | ListenerProtocol::Udp) {
                for address in balancer.addresses.clone() {
                    let front = Front { address, port };
                    // Nothing in a connection could choose between routes, so the oldest gets them all.
                    let frontend = self.straight_to_pods(
                        front,
                        first.routes.first().map(Arc::as_ref),
                        balancer,
                    );
                    balancer.frontends.push((front, frontend));
                }
                continue;
            }
            let port = ProxiedPort { owner: balancer.owner.clone(), number: port.number };
            let table = table(port, protocol, &sharing, self.proxy.lacks_material());
            self.proxy.serve(table, balancer, plan);
        }
    }

    /// A backend that is invalid, or has no pod, has its share of the connections refused.
    fn straight_to_pods(
        &mut self,
        front: Front,
        route: Option<&CompiledRoute>,
        balancer: &mut Balancer,
    ) -> Frontend {
        let route = route
            .filter(|route| route.rules.iter().all(|rule| rule.fault.is_none()))
            .map(|it| &it.object);
        let mut shares = Vec::new();
        for route in route.iter() {
            for backend in route.spec.rules.iter().flat_map(|rule| &rule.backend_refs) {
                let port = self.service_port(&route.meta, &backend.reference());
                let choice =
                    port.map(|port| self.proxy.pods(&port, front.family())).unwrap_or_default();
                balancer.pod_names.extend(choice.names());
                let pods: Vec<Backend> = choice.chosen.iter().map(|(pod, _)| *pod).collect();
                choice.refused.into_iter().for_each(|problem| balancer.add_problem(problem));
                shares.push((u64::from(backend.weight.unwrap_or(1)), pods));
            }
        }
        shares.retain(|(weight, _)| *weight > 0);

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
        let is_node =
            |pod: &Backend| self.proxy.context.nodes.with_address(pod.next_hop()).is_some();
        Frontend {
            keeps_clients: target.backends().iter().all(is_node),
            routing: Routing::TO_PODS,
            weights: if shares.len() > 1 && target != Target::Refused {
                weights
            } else {
                Weights::default()
            },
            target,
            ..Frontend::plain(&balancer.owner, [])
        }
    }
}

fn table(
    port: ProxiedPort,
    protocol: ListenerProtocol,
    sharing: &[(ListenerProtocol, &Listener<'_>)],
    awaits_secrets: bool,
) -> PortTable {
    let requests = |listener| requests(listener, &port.owner.object);
    let mut listeners = HostMap::default();
    for (protocol, listener) in sharing {
        let handling = match (&listener.report.obstacle, protocol, listener.tls.clone()) {
            (Some(obstacle), ..) => Handling::Broken(format!(
                "the listener {} of the {}: {}",
                listener.entry.name, listener.parent, obstacle.message
            )),
            (None, ListenerProtocol::Https, Some(tls)) => Handling::Https(tls, requests(listener)),
            (None, _, Some(tls)) => Handling::Terminate(tls, streams(listener)),
            (None, ListenerProtocol::Passthrough, None) => Handling::Passthrough(streams(listener)),
            (None, _, None) => Handling::Http(requests(listener)),
        };
        listeners.get_or_insert(&listener.hostname, || ListenerTable {
            name: listener.entry.name.clone(),
            handling,
        });
    }
    let routes = sharing.iter().flat_map(|(_, listener)| &listener.routes);
    let routes = routes.map(|route| route.name.clone()).collect();
    PortTable { port, is_tls: protocol.is_tls(), listeners, routes, awaits_secrets }
}

/// A route ranks by its own hostnames, however far the listener's narrows them.
fn requests(listener: &Listener<'_>, gateway: &ObjectName) -> Arc<Routes> {
    let description =
        format!("a route on the listener {} of the Gateway {gateway}", listener.entry.name);
    let mut routes = Routes::new(description, Syntax::Rfc3986);
    for route in &listener.routes {
        for hostname in route.hostnames.iter().filter(|it| it.intersects(&listener.hostname)) {
            let host = routes.hosts.get_or_insert(hostname, HostRoutes::default);
            route.entries.iter().for_each(|entry| host.paths.add(entry.clone()));
        }
    }
    Arc::new(routes)
}

fn streams(listener: &Listener<'_>) -> HostMap<Arc<Rule>> {
    let mut hosts = HostMap::default();
    for route in &listener.routes {
        let Some(rule) = route.rules.first() else { continue };
        for hostname in &route.hostnames {
            hosts.get_or_insert(hostname, || rule.clone());
        }
    }
    hosts
}
