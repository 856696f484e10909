//! A kind cluster: its containers, its API server, and what its nodes answer to probes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::{Value, json};

use super::{Object, column, items, manifests};
use crate::cluster::fake::{FakeServer, merge};
use crate::engine::fake::FakeEngine;
use crate::model::ProbeResult;
use crate::probe::Check;
use crate::task::Shared;

const KUBE_PROXY_HEALTH_PORT: u16 = 10256;

#[derive(Clone)]
pub struct Cluster {
    pub api: FakeServer,
    pub control_plane: Node,
    pub workers: [Node; 2],
    engine: FakeEngine,
    silent: Shared<BTreeSet<String>>,
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub address: IpAddr,
    ipv6: IpAddr,
    /// Its pods are in 10.244.N.0/24.
    number: u8,
}

impl Node {
    /// Returns the IPv4 address of its one pod.
    pub fn pod(&self) -> IpAddr {
        [10, 244, self.number, 5].into()
    }
}

impl Cluster {
    pub(super) fn create(engine: &FakeEngine, cluster: &str, earlier_clusters: u8) -> Self {
        let api = FakeServer::new();
        let node = |number: u8, suffix: &str, role: &str| {
            let (name, host) = (format!("{cluster}-{suffix}"), 2 + 3 * earlier_clusters + number);
            let address = Ipv4Addr::new(172, 18, 0, host);
            let ipv6 = format!("fc00:f853:ccd:e793::{host}").parse().unwrap();
            engine.add_node(cluster, &name, role, address);
            let addresses = [address.into(), ipv6]
                .map(|address: IpAddr| json!({"type": "InternalIP", "address": address}));
            let spec = json!({"podCIDRs": [format!("10.244.{number}.0/24")]});
            api.put("nodes", &name, json!({"spec": spec, "status": {"addresses": addresses}}));
            Node { name, address: address.into(), ipv6, number }
        };
        let control_plane = node(0, "control-plane", "control-plane");
        let workers = [node(1, "worker", "worker"), node(2, "worker2", "worker")];
        api.listen_on(control_plane.address);
        // kubeadm does this in a cluster that has workers.
        api.patch("nodes", &control_plane.name, manifests::exclusion(true));
        Self { api, control_plane, workers, engine: engine.clone(), silent: Shared::default() }
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.workers.iter().chain([&self.control_plane])
    }

    pub fn delete(&self) {
        self.api.go_down();
        self.nodes().for_each(|node| self.engine.remove(&node.name));
    }

    pub fn move_to(&self, network: &'static str) {
        self.nodes().for_each(|node| self.engine.move_to(&node.name, network));
    }

    /// A silent node answers no probe, though its container runs.
    pub fn set_silent(&self, node: &Node, is_silent: bool) {
        match is_silent {
            true => self.silent.lock().insert(node.name.clone()),
            false => self.silent.lock().remove(&node.name),
        };
    }

    pub fn object(&self, plural: &'static str, name: &str) -> Object {
        Object::new(&self.api, plural, name)
    }

    pub fn create_object(&self, plural: &'static str, name: &str, manifest: Value) -> Object {
        self.api.put(plural, name, manifest);
        self.object(plural, name)
    }

    /// Creates a LoadBalancer Service for port 80, with a ready pod on the first worker.
    pub fn service(&self, name: &str) -> Object {
        self.service_with(name, json!({}))
    }

    /// `changes` are merged into the usual manifest.
    pub fn service_with(&self, name: &str, changes: Value) -> Object {
        let mut manifest = manifests::service();
        merge(&mut manifest, &changes);
        let service = self.create_object("services", name, manifest);
        self.set_pods(&service, &[&self.workers[0]]);
        service
    }

    /// Creates a ClusterIP Service without pods, for which the proxy answers 503 by itself.
    pub fn backend(&self, name: &str) -> Object {
        let service = self.service_with(name, json!({"spec": {"type": "ClusterIP"}}));
        self.set_pods(&service, &[]);
        service
    }

    /// Writes the Service's EndpointSlices, with a ready pod on each of the nodes.
    pub fn set_pods(&self, service: &Object, nodes: &[&Node]) {
        let spec = &service.get()["spec"];
        let port =
            |port: Value| json!({"name": port["name"], "protocol": port["protocol"], "port": 8080});
        for family in items(&spec["ipFamilies"]) {
            let endpoint = |node: &&Node| {
                let address = match family.as_str() {
                    Some("IPv4") => format!("10.244.{}.5", node.number),
                    _ => format!("fd00:10:244:{}::5", node.number),
                };
                let pod = format!("pod-{}", node.number);
                json!({
                    "addresses": [address],
                    "nodeName": node.name,
                    "conditions": {"ready": true},
                    "targetRef": {"kind": "Pod", "name": pod, "uid": pod},
                })
            };
            let slice = json!({
                "metadata": {"labels": {"kubernetes.io/service-name": service.get()["metadata"]["name"]}},
                "addressType": family,
                "ports": Vec::from_iter(items(&spec["ports"]).into_iter().map(port)),
                "endpoints": Vec::from_iter(nodes.iter().map(endpoint)),
            });
            let name = format!("{}-{}", service.name, family.as_str().unwrap().to_lowercase());
            self.api.put("endpointslices", &name, slice);
        }
    }

    /// Creates an Ingress that sends the host `NAME.test` to the Service `shop`.
    pub fn ingress(&self, name: &str, changes: Value) -> Object {
        let mut manifest = manifests::ingress(&format!("{name}.test"), "shop");
        merge(&mut manifest, &changes);
        self.create_object("ingresses", name, manifest)
    }

    pub fn ingress_class(&self, name: &str, controller: &str) -> Object {
        self.create_object("ingressclasses", name, json!({"spec": {"controller": controller}}))
    }

    /// Creates the CustomResourceDefinitions, and returns them.
    pub fn install_gateway_api(&self) -> Vec<Object> {
        let define = |plural| {
            let definition = manifests::definition(plural);
            let name = definition["metadata"]["name"].as_str().unwrap().to_owned();
            self.create_object("customresourcedefinitions", &name, definition)
        };
        ["gatewayclasses", "gateways", "httproutes", "tcproutes", "referencegrants"]
            .map(define)
            .into()
    }

    /// Creates a Gateway of kindlb's class, with a listener for HTTP on port 80.
    pub fn gateway(&self, name: &str, changes: Value) -> Object {
        let mut manifest = manifests::gateway();
        merge(&mut manifest, &changes);
        self.create_object("gateways", name, manifest)
    }

    /// Creates an HTTPRoute that sends the host `NAME.test` to a Service.
    pub fn route(&self, name: &str, gateway: &Object, service: &str) -> Object {
        let mut manifest = manifests::route(&gateway.name, service);
        manifest["spec"]["hostnames"] = json!([format!("{name}.test")]);
        self.create_object("httproutes", name, manifest)
    }

    pub(super) fn has_node_at(&self, address: IpAddr) -> bool {
        self.node_at(address).is_some()
    }

    fn node_at(&self, address: IpAddr) -> Option<&Node> {
        self.nodes().find(|node| [node.address, node.ipv6].contains(&address))
    }

    /// Answers as a kube-proxy that is never behind.
    pub(super) fn answer(&self, check: Check, target: SocketAddr) -> Option<ProbeResult> {
        let node = self.node_at(target.ip()).filter(|it| !self.silent.lock().contains(&it.name))?;
        let port = json!(target.port());
        if target.port() == KUBE_PROXY_HEALTH_PORT {
            return Some(ProbeResult::Up);
        }
        let has_port = |service: &Value| {
            service["spec"]["healthCheckNodePort"] == port
                || items(&column(&service["spec"]["ports"], "nodePort")).contains(&port)
        };
        let Some(service) = self.api.list("services").into_iter().find(has_port) else {
            return Some(ProbeResult::Refused);
        };
        let [namespace, name] =
            ["namespace", "name"].map(|field| service["metadata"][field].as_str().unwrap());
        let slice = self.api.get("endpointslices", &format!("{namespace}/{name}-ipv4"));
        let is_local = service["spec"]["externalTrafficPolicy"] == "Local";
        let has_pod = items(&slice["endpoints"]).iter().any(|endpoint| {
            endpoint["conditions"]["ready"] == true
                && (!is_local || endpoint["nodeName"] == node.name)
        });
        Some(match (has_pod, check) {
            (true, _) => ProbeResult::Up,
            (false, Check::Healthz) => ProbeResult::Down,
            (false, Check::Connect) => ProbeResult::Refused,
        })
    }
}
