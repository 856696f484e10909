//! The metrics themselves. Their names and labels may be added to and never changed.

use anyhow::Result;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use strum::IntoEnumIterator;

use crate::model::{Owner, OwnerKind, Report, State, UnservedReport, is_name_character};
use crate::proxy;

const PREFIX: &str = "kindlb";

/// The daemon's own metrics.
pub struct Measures {
    pub passes: Histogram,
    pub errors: Counter,
    pub planned_owners: Counter,
    /// The proxy counts its requests and their times itself.
    pub proxy: proxy::Metrics,
    registry: Registry,
}

impl Measures {
    pub fn new(proxy: proxy::Metrics, refusals: Counter) -> Self {
        let passes = Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        let errors = Counter::default();
        let planned_owners = Counter::default();
        let mut registry = Registry::with_prefix(PREFIX);
        let help = "The time that one pass takes";
        registry.register_with_unit("reconcile_duration", help, Unit::Seconds, passes.clone());
        let help = "Passes in which a forwarder or a listener failed";
        registry.register("errors", help, errors.clone());
        let help = "Services, Ingresses, Gateways and routes that were planned anew";
        registry.register("planned_owners", help, planned_owners.clone());
        let help = "Connections from clients or to pods for which the proxy had no room";
        registry.register("proxy_connections_refused", help, refusals);
        registry.register_collector(Box::new(proxy.clone()));
        Self { passes, errors, planned_owners, proxy, registry }
    }

    pub fn encode_with(&self, report: &Report) -> Result<String> {
        let mut scrape = Scrape(Registry::with_prefix(PREFIX));
        scrape.add_traffic(report);
        scrape.add_states(report);
        scrape.add_health(report);
        let mut text = String::new();
        encode_registry(&mut text, &scrape.0)?;
        encode_registry(&mut text, &self.registry)?;
        encode_eof(&mut text)?;
        Ok(text)
    }
}

type Labels = Vec<(&'static str, String)>;

/// The metrics that are made anew from each report.
struct Scrape(Registry);

impl Scrape {
    fn counter(&mut self, name: &str, help: &str) -> Family<Labels, Counter> {
        let family = Family::default();
        self.0.register(name, help, family.clone());
        family
    }

    fn gauge(&mut self, name: &str, help: &str) -> Family<Labels, Gauge> {
        let family = Family::default();
        self.0.register(name, help, family.clone());
        family
    }

    fn add_traffic(&mut self, report: &Report) {
        let connections = self.counter("connections", "New connections to a Service port");
        let served =
            self.counter("connections_served", "New connections that were sent to a backend");
        let refused =
            self.counter("connections_refused", "New connections for which there was no backend");
        let denied =
            self.counter("connections_denied", "Attempts that the source ranges have stopped");
        let open =
            self.gauge("open_connections", "Established TCP connections, or other tracked flows");
        let to_backend = self.counter("backend_connections", "New connections to one backend");
        let backend_open =
            self.gauge("backend_open_connections", "Open connections to one backend");
        for service in &report.services {
            let of_service = labels(&service.owner(OwnerKind::Service));
            for port in &service.ports {
                let own =
                    [("port", port.port.to_string()), ("protocol", port.protocol.to_string())];
                let of_port = [&of_service[..], &own].concat();
                connections.get_or_create(&of_port).inc_by(port.connections);
                served.get_or_create(&of_port).inc_by(port.served);
                refused.get_or_create(&of_port).inc_by(port.refused);
                denied.get_or_create(&of_port).inc_by(port.denied);
                open.get_or_create(&of_port).set(port.open.cast_signed());
                for backend in &port.per_backend {
                    let own = [
                        ("backend", backend.address.to_string()),
                        label("node", backend.node.as_deref().unwrap_or_default()),
                        label("pod", backend.pod.as_deref().unwrap_or_default()),
                    ];
                    let of_backend = [&of_port[..], &own].concat();
                    to_backend.get_or_create(&of_backend).inc_by(backend.connections);
                    backend_open.get_or_create(&of_backend).inc_by(backend.open.cast_signed());
                }
            }
        }
    }

    fn add_states(&mut self, report: &Report) {
        let states =
            self.gauge("state", "1 for the state that an object is in, and 0 for the others");
        let add = |kind: &str, [cluster, namespace, name]: [&str; 3], actual: State| {
            for state in State::iter() {
                let labels = vec![
                    label("cluster", cluster),
                    label("namespace", namespace),
                    label("kind", kind),
                    label("name", name),
                    ("state", state.to_string()),
                ];
                states.get_or_create(&labels).set((state == actual).into());
            }
        };
        for (owner, own) in report.balancers() {
            add(&owner.kind.to_string(), [&own.cluster, &own.namespace, &own.name], own.state);
        }
        for route in &report.routes {
            add(&route.kind, [&route.cluster, &route.namespace, &route.name], route.state);
        }
        let orphans = report.unserved.iter().filter(|object| object.orphaned);
        for Owner { kind, cluster, object } in orphans.filter_map(UnservedReport::owner) {
            add(&kind.to_string(), [&cluster, &object.namespace, &object.name], State::Pending);
        }
    }

    fn add_health(&mut self, report: &Report) {
        let healthy =
            self.gauge("backend_healthy", "Whether a node takes a Service's new connections");
        let reachable = self.gauge("service_reachable", "The condition kindlb.dev/Reachable");
        let programmed = self.gauge("gateway_programmed", "The condition Programmed");
        let served = self.gauge(
            "ingress_served",
            "Whether an Ingress that is kindlb's or nobody's is ready or degraded",
        );
        for (owner, balancer) in report.balancers() {
            let family = match owner.kind {
                OwnerKind::Service | OwnerKind::System => &reachable,
                OwnerKind::Gateway => continue,
                OwnerKind::Ingress => &served,
            };
            let of_owner = labels(&owner);
            family.get_or_create(&of_owner).set(balancer.reachable.into());
            for node in &balancer.nodes {
                let of_node = [&of_owner[..], &[label("node", &node.name)]].concat();
                healthy.get_or_create(&of_node).set(node.healthy.into());
            }
        }
        for gateway in &report.gateways {
            let of_gateway = labels(&gateway.balancer.owner(OwnerKind::Gateway));
            programmed.get_or_create(&of_gateway).set((gateway.programmed == Some(true)).into());
        }
        let unserved = report.unserved.iter().filter_map(UnservedReport::owner);
        for ingress in unserved.filter(|owner| owner.kind == OwnerKind::Ingress) {
            served.get_or_create(&labels(&ingress)).set(0);
        }

        let connected = self.gauge("cluster_connected", "Whether a cluster's API server answers");
        for cluster in &report.clusters {
            let of_cluster = vec![("cluster", cluster.name.clone())];
            connected.get_or_create(&of_cluster).set(cluster.connected.into());
        }
        let flows = self.gauge("conntrack_entries", "Entries in the forwarder's conntrack table");
        let limit =
            self.gauge("conntrack_entries_limit", "Beyond this, new connections may be dropped");
        for network in &report.networks {
            let Some(table) = network.conntrack else { continue };
            let of_network = vec![label("network", &network.name)];
            flows.get_or_create(&of_network).set(table.entries.into());
            limit.get_or_create(&of_network).set(table.limit.into());
        }
    }
}

/// The encoder escapes nothing, so values are reduced to characters that need no escape.
fn label(key: &'static str, value: &str) -> (&'static str, String) {
    (key, value.replace(|c| c != '/' && !is_name_character(c), "_"))
}

fn labels(Owner { kind, cluster, object }: &Owner) -> Labels {
    let key = match kind {
        OwnerKind::Service | OwnerKind::System => "service",
        OwnerKind::Gateway => "gateway",
        OwnerKind::Ingress => "ingress",
    };
    vec![label("cluster", cluster), label("namespace", &object.namespace), label(key, &object.name)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrape_has_the_metrics_of_the_report_and_of_the_daemon_and_one_end() {
        let measures = Measures::new(proxy::Metrics::default(), Counter::default());
        measures.errors.inc();
        let unserved = ["Ingress", "Service"].map(|kind| UnservedReport {
            cluster: "kind".to_owned(),
            kind: Some(kind.to_owned()),
            namespace: Some("default".to_owned()),
            name: Some(format!("an \"{kind}")),
            ..UnservedReport::default()
        });
        let report = Report { unserved: unserved.into(), ..Report::default() };
        let text = measures.encode_with(&report).unwrap();
        let ingress =
            r#"kindlb_ingress_served{cluster="kind",namespace="default",ingress="an__Ingress"} 0"#;
        for line in [ingress, "kindlb_errors_total 1", "kindlb_reconcile_duration_seconds_count 0"]
        {
            assert!(text.lines().any(|found| found == line), "{line} is not in:\n{text}");
        }
        assert!(!text.contains("an__Service"), "{text}");
        assert_eq!(text.split_once("# EOF").unwrap().1, "\n");
    }
}
