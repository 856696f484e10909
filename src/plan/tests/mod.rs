//! The pure tier: each test tells a story to the planner, pass by pass.

mod access;
mod addresses;
mod annotations;
mod backends;
mod gateways;
mod hosts;
mod incremental;
mod ingresses;
mod inventory;
mod names;
mod oracle;
mod pods;
mod properties;
mod proxied;
mod publishing;
mod reachability;
mod readiness;
mod warmup;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::access::{AccessPath, NetworkOutcome, Provisioning};
use super::service::{Mode, ServicePlan, status};
use super::*;
use crate::model::*;

const NODES: [&str; 2] = ["172.18.0.2", "172.18.0.3"];

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn access_path<'a>(access: Access, subnets: &'a [Subnet], listen: &str) -> AccessPath<'a> {
    AccessPath {
        access,
        is_linked: false,
        subnets,
        listen_address: ip(listen),
        is_in_container: false,
    }
}

fn subnet(prefix: &str) -> Subnet {
    let prefix: ipnet::IpNet = prefix.parse().unwrap();
    Subnet { prefix, gateway: prefix.hosts().find(|host| *host != prefix.network()).unwrap() }
}

fn name(name: &str) -> ObjectName {
    ObjectName::new("default", name)
}

fn tcp(number: u16) -> ServicePort {
    ServicePort {
        name: String::new(),
        port: Port::tcp(number),
        node_port: Some(30_000 + number),
        app_protocol: None,
    }
}

/// The clusters `a`, with the nodes `n0` and `n1`, and `b`, on one dual-stack network.
struct World {
    settings: Settings,
    inventory: Inventory,
    forwarding: BTreeMap<String, Forwarding>,
    objects: BTreeMap<String, Objects>,
    observations: Observations,
    now: Instant,
    planner: Planner,
    /// The settings of the last update, as text.
    last_settings: String,
    plan: Plan,
    created: i64,
}

impl World {
    fn new() -> Self {
        Self::on(&["fc00:f853:ccd:e793::/64", "172.18.0.0/16"])
    }

    fn on(subnets: &[&str]) -> Self {
        let subnets = subnets.iter().map(|prefix| subnet(prefix)).collect();
        let network = Network { name: "kind".into(), subnets, ..Default::default() };
        let mut inventory =
            Inventory { networks: [("kind".into(), network)].into(), ..Default::default() };
        let mut objects = BTreeMap::new();
        for name in ["a", "b"] {
            let cluster = Cluster {
                name: name.into(),
                id: name.into(),
                network: "kind".into(),
                nodes: Vec::new(),
            };
            inventory.clusters.insert(name.into(), cluster);
            objects.insert(name.to_owned(), Objects::default());
        }
        let (settings, forwarding, observations, plan) = Default::default();
        let mut world = Self {
            settings,
            inventory,
            forwarding,
            objects,
            observations,
            now: Instant::now(),
            planner: Planner::default(),
            last_settings: String::new(),
            plan,
            created: 0,
        };
        for (index, address) in NODES.into_iter().enumerate() {
            let (name, addresses) = (format!("n{index}"), vec![ip(address)]);
            world
                .cluster()
                .nodes
                .insert(name.clone(), Node { addresses: addresses.clone(), ..Default::default() });
            world.containers().push(Container { name, addresses, ..Default::default() });
            world.health(address, 10256, ProbeResult::Up);
        }
        world
    }

    fn cluster(&mut self) -> &mut Objects {
        self.objects.get_mut("a").unwrap()
    }

    fn containers(&mut self) -> &mut Vec<Container> {
        &mut self.inventory.clusters.get_mut("a").unwrap().nodes
    }

    fn occupy(&mut self, address: IpAddr, container: &str) {
        self.inventory
            .networks
            .get_mut("kind")
            .unwrap()
            .occupants
            .insert(address, container.into());
    }

    fn pool(&mut self, range: &str) {
        self.settings.pools.push(range.parse().unwrap());
    }

    fn add_to(&mut self, cluster: &str, service: &str) -> &mut Service {
        self.created += 1;
        let new = Service {
            uid: self.created.to_string(),
            created: self.created,
            is_load_balancer: true,
            families: vec![Family::V4],
            ports: vec![tcp(80)],
            ..Default::default()
        };
        let services = &mut self.objects.get_mut(cluster).unwrap().services;
        services.insert(name(service), new.into());
        Arc::make_mut(services.get_mut(&name(service)).unwrap())
    }

    /// Adds a Service that selects no pod.
    fn add(&mut self, service: &str) -> &mut Service {
        self.slice(service, Some(Family::V4), Vec::new());
        let added = self.add_to("a", service);
        added.selector.insert("app".into(), "none".into());
        added
    }

    fn edit(&mut self, service: &str) -> &mut Service {
        Arc::make_mut(self.cluster().services.get_mut(&name(service)).unwrap())
    }

    fn slice(&mut self, service: &str, family: Option<Family>, endpoints: Vec<Endpoint>) {
        let ports = vec![(String::new(), Port::tcp(8080)), (String::new(), Port::udp(8080))];
        self.cluster().slices.insert(
            (name(service), "slice".into()),
            Slice { family, ports, endpoints, unready: Vec::new() }.into(),
        );
    }

    fn endpoints(&mut self, service: &str, on: &[(&str, EndpointState)]) {
        let endpoint = |(node, state): &(&str, _)| Endpoint {
            address: "10.244.0.9".into(),
            node: Some((*node).into()),
            state: *state,
            pod: None,
        };
        self.slice(service, Some(Family::V4), on.iter().map(endpoint).collect());
    }

    fn health(&mut self, node: &str, port: u16, outcome: ProbeResult) {
        self.observations.probes.insert(Probe::Health(SocketAddr::new(ip(node), port)), outcome);
    }

    fn accept(&mut self, node: &str) {
        self.node_port(node, 30_080, ProbeResult::Up);
    }

    fn node_port(&mut self, node: &str, port: u16, outcome: ProbeResult) {
        self.observations.probes.insert(Probe::Accepts(SocketAddr::new(ip(node), port)), outcome);
    }

    fn after(&mut self, milliseconds: u64) -> &mut Self {
        self.now += Duration::from_millis(milliseconds);
        self
    }

    /// Updates the plan, has the oracle check it, and returns how many objects were planned anew.
    fn replan(&mut self) -> usize {
        // A test that changes the settings stands for a restart with other flags.
        let settings = format!("{:?}", self.settings);
        if std::mem::replace(&mut self.last_settings, settings) != self.last_settings {
            self.planner.environment = None;
        }
        let inputs = Inputs {
            settings: &self.settings,
            inventory: &self.inventory,
            forwarding: &self.forwarding,
            objects: self.objects.iter().map(|(name, objects)| (name.as_str(), objects)).collect(),
            observations: &self.observations,
            now: self.now,
        };
        let before = oracle::with_history_only(&self.planner);
        let work = self.planner.update(&inputs);
        oracle::check(before, &self.planner, &inputs);
        self.plan = self.planner.plan().clone();
        work.objects
    }

    fn planned_in(&mut self, cluster: &str, service: &str) -> Planned {
        self.replan();
        let served = &self.plan.clusters[cluster].served[&Owner::service(cluster, &name(service))];
        let plan = served.as_service().unwrap().clone();
        Planned { balancer: Balancer::clone(&served.balancer), plan }
    }

    /// Publishes the last plan of the cluster `a`. It returns the writes that are due, as if all were accepted.
    fn announce(&mut self, publisher: &mut Publisher) -> (Vec<Update>, Publication) {
        let mut out = Publication::default();
        publisher.publish(
            "a",
            &self.plan.clusters["a"],
            &NetworkOutcome::default(),
            self.now,
            &mut out,
        );
        let is_stale = |update: &&Update| match &*update.action {
            Action::Publish(update) if update.owner.kind == OwnerKind::Service => {
                update.version.as_ref()
                    != Some(&self.objects["a"].services[&update.owner.object].version)
            }
            _ => false,
        };
        let accepted =
            Vec::from_iter(publisher.updates().values().filter(|it| !is_stale(it)).cloned());
        accepted.iter().for_each(|update| publisher.wrote("a", update, self.now, &mut out));
        (accepted, out)
    }

    fn planned(&mut self, service: &str) -> Planned {
        self.planned_in("a", service)
    }

    /// Writes the status as the daemon would.
    fn publish(&mut self, service: &str) -> Published {
        let planned = self.planned(service);
        let service = self.edit(service);
        service.published =
            status::serving(service, &planned.balancer, &planned.plan, &Provisioning::default());
        service.published.clone()
    }

    fn frontends(&mut self, service: &str) -> Vec<(Front, Frontend)> {
        self.planned(service).balancer.frontends
    }

    fn backends(&mut self, service: &str) -> Vec<String> {
        let (front, frontend) = &self.frontends(service)[0];
        frontend.backends().iter().map(|backend| backend.shown_as(front).to_string()).collect()
    }

    fn is_held(&mut self, service: &str) -> bool {
        matches!(self.frontends(service)[0].1.target, Target::Held(_))
    }

    /// As a new process would find things: only what the kernel holds is left of the plan.
    fn restart(&mut self) {
        let frontends = self.plan.frontends("kind");
        (self.planner, self.observations) = Default::default();
        self.planner.adopt(frontends);
    }
}

impl Service {
    fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.annotations.insert(key.to_ascii_lowercase(), value.into());
        self
    }

    fn ask(&mut self, addresses: &str) -> &mut Self {
        self.annotate("kindlb.dev/ips", addresses)
    }
}

/// A copy of what is planned for one Service, which reads as its balancer.
struct Planned {
    balancer: Balancer,
    plan: ServicePlan,
}

impl std::ops::Deref for Planned {
    type Target = Balancer;

    fn deref(&self) -> &Balancer {
        &self.balancer
    }
}

impl Planned {
    #[track_caller]
    fn assert_problem(&self, reason: Reason, words: &str) {
        let found = self
            .problems
            .iter()
            .any(|problem| problem.reason == reason && problem.message.contains(words));
        assert!(found, "no {reason} with {words:?} in {:?}", self.problems);
    }
}
