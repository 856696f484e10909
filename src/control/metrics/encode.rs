//! The metrics themselves. Their names and labels may be added to and never changed.

use std::sync::Arc;

use anyhow::Result;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry, Unit};

use crate::model::{BalancerReport, ProxiedReport, Report, UnservedReport, is_name_character};

/// The daemon's own metrics.
#[derive(Clone)]
pub struct Measures {
    pub passes: Histogram,
    pub errors: Counter,
    planned_owners: Counter,
    /// The proxy counts its requests and their times itself.
    proxy: SharedCollector,
}

#[derive(Clone, Debug)]
struct SharedCollector(Arc<dyn Collector>);

impl Collector for SharedCollector {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        self.0.encode(encoder)
    }
}

impl Measures {
    pub fn new(proxy: impl Collector, planned_owners: Counter) -> Self {
        let passes = Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        Self {
            passes,
            errors: Counter::default(),
            planned_owners,
            proxy: SharedCollector(Arc::new(proxy)),
        }
    }
}

type Labels = Vec<(&'static str, String)>;

pub fn encode(report: &Report, measures: Measures) -> Result<String> {
    fn family<M: Default>(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, M>
    where
        Family<Labels, M>: Metric,
    {
        let family = Family::default();
        registry.register(name, help, family.clone());
        family
    }
    let registry = &mut Registry::with_prefix("kindlb");
    let connections: Family<_, Counter> =
        family(registry, "connections", "New connections to a Service port");
    let served: Family<_, Counter> =
        family(registry, "connections_served", "New connections that were sent to a backend");
    let refused: Family<_, Counter> =
        family(registry, "connections_refused", "New connections for which there was no backend");
    let denied: Family<_, Counter> =
        family(registry, "connections_denied", "Attempts that the source ranges have stopped");
    let open: Family<_, Gauge> =
        family(registry, "open_connections", "Established TCP connections, or other tracked flows");
    let backend_connections: Family<_, Counter> =
        family(registry, "backend_connections", "New connections to one backend");
    let backend_open: Family<_, Gauge> =
        family(registry, "backend_open_connections", "Open connections to one backend");
    let healthy: Family<_, Gauge> =
        family(registry, "backend_healthy", "Whether a node takes a Service's new connections");
    let reachable: Family<_, Gauge> =
        family(registry, "service_reachable", "The condition kindlb.dev/Reachable");
    let connected: Family<_, Gauge> =
        family(registry, "cluster_connected", "Whether a cluster's API server answers");
    let flows: Family<_, Gauge> =
        family(registry, "conntrack_entries", "Entries in the forwarder's conntrack table");
    let flow_limit: Family<_, Gauge> =
        family(registry, "conntrack_entries_limit", "Beyond this, new connections may be dropped");
    registry.register_with_unit(
        "reconcile_duration",
        "The time that one pass takes",
        Unit::Seconds,
        measures.passes,
    );
    registry.register(
        "errors",
        "Passes in which a forwarder or a listener failed",
        measures.errors,
    );
    registry.register(
        "planned_owners",
        "Services, Ingresses, Gateways and routes that were planned anew",
        measures.planned_owners,
    );

    registry.register_collector(Box::new(measures.proxy));
    let programmed: Family<_, Gauge> =
        family(registry, "gateway_programmed", "The condition Programmed");
    for ProxiedReport { balancer, .. } in &report.gateways {
        programmed.get_or_create(&labels("gateway", balancer)).set(balancer.reachable.into());
    }

    let ingress_served: Family<_, Gauge> = family(
        registry,
        "ingress_served",
        "Whether kindlb serves an Ingress that is its own or nobody's",
    );
    for ProxiedReport { balancer, .. } in &report.ingresses {
        ingress_served.get_or_create(&labels("ingress", balancer)).set(balancer.reachable.into());
    }
    for UnservedReport { cluster, kind, namespace, name, .. } in &report.unserved {
        if let (Some("Ingress"), Some(namespace), Some(name)) = (kind.as_deref(), namespace, name) {
            ingress_served
                .get_or_create(&object_labels("ingress", cluster, namespace, name))
                .set(0);
        }
    }

    for service in &report.services {
        let of_service = labels("service", service);
        reachable.get_or_create(&of_service).set(service.reachable.into());
        for port in &service.ports {
            let own = [("port", port.port.to_string()), ("protocol", port.protocol.to_string())];
            let of_port = [&of_service[..], &own].concat();
            connections.get_or_create(&of_port).inc_by(port.connections);
            served.get_or_create(&of_port).inc_by(port.served);
            refused.get_or_create(&of_port).inc_by(port.refused);
            denied.get_or_create(&of_port).inc_by(port.denied);
            open.get_or_create(&of_port).set(port.open.cast_signed());
            for backend in &port.per_backend {
                let name = |name: &Option<String>| label_value(name.as_deref().unwrap_or_default());
                let own = [
                    ("backend", backend.address.to_string()),
                    ("node", name(&backend.node)),
                    ("pod", name(&backend.pod)),
                ];
                let of_backend = [&of_port[..], &own].concat();
                backend_connections.get_or_create(&of_backend).inc_by(backend.connections);
                backend_open.get_or_create(&of_backend).inc_by(backend.open.cast_signed());
            }
        }
        for node in &service.nodes {
            let of_node = [&of_service[..], &[("node", label_value(&node.name))]].concat();
            healthy.get_or_create(&of_node).set(node.healthy.into());
        }
    }
    for cluster in &report.clusters {
        connected
            .get_or_create(&vec![("cluster", cluster.name.clone())])
            .set(cluster.connected.into());
    }
    for network in &report.networks {
        let Some(table) = network.conntrack else { continue };
        let labels = vec![("network", label_value(&network.name))];
        flows.get_or_create(&labels).set(table.entries.into());
        flow_limit.get_or_create(&labels).set(table.limit.into());
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry)?;
    Ok(text)
}

/// The encoder escapes nothing, so values are reduced to characters that need no escape.
fn label_value(text: &str) -> String {
    text.replace(|c| c != '/' && !is_name_character(c), "_")
}

fn labels(kind: &'static str, balancer: &BalancerReport) -> Labels {
    object_labels(kind, &balancer.cluster, &balancer.namespace, &balancer.name)
}

fn object_labels(kind: &'static str, cluster: &str, namespace: &str, name: &str) -> Labels {
    let labels = [("cluster", cluster), ("namespace", namespace), (kind, name)];
    labels.map(|(key, value)| (key, label_value(value))).into()
}
