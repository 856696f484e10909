//! Plans Ingresses as the daemon does, and has the proxy serve them.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use kindlb::model::*;
use kindlb::plan::{Forwarding, Inputs, Plan, Planner, Settings};
use kindlb::proxy::{Metrics, Proxy, Tables};

use crate::wire::{Received, start_pod};

/// The Services are named by their numbers, and have a pod each.
pub const SERVICES: usize = 12;
/// This further Service has five pods, from this number on.
pub const REPLICATED: usize = SERVICES;
const NODE: &str = "172.18.0.2";

pub struct TestCluster {
    pub pods: Vec<SocketAddr>,
    pub received: Received,
    /// The proxy's socket for HTTPS, once it serves.
    pub https: Option<SocketAddr>,
    inventory: Inventory,
    objects: Objects,
    pub proxy: Proxy,
}

pub fn backend(service: usize) -> IngressBackend {
    IngressBackend::Service { name: service.to_string(), port: PortReference::Number(80) }
}

pub fn rule(host: &str, path: &str, kind: PathType, service: usize) -> IngressRule {
    let path = IngressPath { path: path.into(), kind, backend: backend(service) };
    IngressRule { host: host.into(), paths: vec![path] }
}

pub fn annotations(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    let by_key: BTreeMap<_, _> = pairs
        .iter()
        .map(|(key, value)| (format!("{NGINX_PREFIX}{key}"), (*value).into()))
        .collect();
    by_key.into_iter().collect()
}

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn add_service(objects: &mut Objects, number: usize) {
    let name = ObjectName::new("default", &number.to_string());
    let port = ServicePort {
        name: String::new(),
        port: Port::tcp(80),
        node_port: None,
        app_protocol: None,
    };
    objects
        .services
        .insert(name.clone(), Service { ports: vec![port], ..Service::default() }.into());
    let endpoint = |replica| Endpoint {
        address: format!("10.244.{replica}.{}", 10 + number),
        node: Some("node".into()),
        ..Endpoint::default()
    };
    let slice = Slice {
        family: Some(Family::V4),
        ports: vec![(String::new(), Port::tcp(8080))],
        endpoints: (0..if number == REPLICATED { 5 } else { 1 }).map(endpoint).collect(),
        unready: Vec::new(),
    };
    objects.slices.insert((name, "slice".into()), slice.into());
}

impl TestCluster {
    pub fn new() -> Self {
        let subnet =
            Subnet { prefix: "172.18.0.0/16".parse().unwrap(), gateway: address("172.18.0.1") };
        let network = Network { name: "kind".into(), subnets: vec![subnet], ..Network::default() };
        let addresses = vec![address(NODE)];
        let container =
            Container { name: "node".into(), addresses: addresses.clone(), ..Container::default() };
        let cluster = Cluster {
            name: "kind".into(),
            id: "kind".into(),
            network: "kind".into(),
            nodes: vec![container],
        };
        let inventory = Inventory {
            networks: [("kind".into(), network)].into(),
            clusters: [("kind".into(), cluster)].into(),
            ..Inventory::default()
        };
        let mut objects = Objects::default();
        objects.nodes.insert("node".into(), Node { addresses, ..Node::default() });
        objects.ingress.classes = Some(OrdMap::new());
        (0..=REPLICATED).for_each(|number| add_service(&mut objects, number));
        let proxy = Proxy::new(Metrics::default(), Default::default());
        let received = Received::default();
        let pods = (0..REPLICATED + 5).map(|number| start_pod(number, &received)).collect();
        Self { pods, received, https: None, inventory, objects, proxy }
    }

    /// Adds a Secret and a ConfigMap of this name.
    pub fn add_data(&mut self, name: &str, entries: &[(&str, &str)]) {
        let data =
            SourceData::read(entries.iter().map(|(key, value)| ((*key).into(), (*value).into())));
        for kind in [DataSourceKind::Secret, DataSourceKind::ConfigMap] {
            self.objects.data_sources.insert(
                DataSource { kind, object: ObjectName::new("default", name) },
                data.clone(),
            );
        }
    }

    /// Serves these Ingresses, of which the first is the oldest. Returns the proxy's socket for HTTP.
    pub fn serve(&mut self, ingresses: Vec<Ingress>) -> SocketAddr {
        let named = ingresses.into_iter().zip(0..).map(|(ingress, created)| {
            let name = ObjectName::new("default", &format!("ingress-{created}"));
            (name, std::sync::Arc::new(Ingress { created, ..ingress }))
        });
        self.objects.ingress.ingresses = Some(named.collect());
        let plan = self.plan();
        let proxied = plan.clusters["kind"].proxied.values().next().unwrap();
        let on_loopback = |number| {
            proxied
                .sockets
                .iter()
                .find(|socket| socket.address.is_loopback() && socket.port.number == number)
                .unwrap()
        };
        let sockets = [80, 443].map(on_loopback);
        self.proxy.listen(&sockets.into());

        let mut tables = Tables::default();
        tables.ports.extend(proxied.tables.iter().map(|table| (table.port.clone(), table.clone())));
        for upstream in plan.clusters["kind"].upstreams.values() {
            // A name outside the cluster is not resolved here.
            let Ok(service) = upstream.service_and_port().0.parse::<usize>() else { continue };
            for (replica, endpoint) in upstream.endpoints.iter().flatten().enumerate() {
                tables.dial_addresses.insert(endpoint.front, self.pods[service + replica]);
            }
        }
        self.proxy.serve(tables);
        let [http, https] = sockets.map(|socket| {
            (socket.address, self.proxy.state().sockets[socket].clone().unwrap()).into()
        });
        self.https = Some(https);
        http
    }

    fn plan(&self) -> Plan {
        let settings = Settings::default();
        let connectivity = ProxyConnectivity::on_link([address("172.18.0.1")]);
        let forwarding = Forwarding { proxy: Some(connectivity), ..Forwarding::default() };
        let mut observations = Observations::default();
        let health = Probe::Health((address(NODE), 10256).into());
        observations.probes.insert(health, ProbeResult::Up);
        let inputs = Inputs {
            settings: &settings,
            inventory: &self.inventory,
            forwarding: &[("kind".into(), forwarding)].into(),
            objects: [("kind", &self.objects)].into(),
            observations: &observations,
            now: Instant::now(),
        };
        let mut planner = Planner::default();
        planner.update(&inputs);
        planner.plan().clone()
    }
}
