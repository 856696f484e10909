//! Decides everything and does nothing: every rule of the Service contract, with no I/O.

pub mod access;
pub mod address;
pub mod gateway;
pub mod ingress;
mod inherit;
mod limits;
pub mod names;
mod options;
mod pods;
pub mod proxied;
mod publish;
mod queries;
pub mod report;
pub mod service;
#[cfg(test)]
mod tests;
mod url;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use self::address::{AddressRequest, AddressSpace, Assignment, OwnAddresses, Reach};
use self::gateway::{GatewayInput, GatewayPlan, GatewaysPlan};
use self::ingress::{IngressInput, IngressesPlan};
use self::names::Naming;
pub use self::options::{CLASS, Classes, Options, Settings};
use self::proxied::{PrivatePorts, Proxied, ProxyPlanner, SharedPlan};
pub use self::publish::{Notice, Publication, Publisher, Warnings};
use self::queries::Queries;
use self::service::{
    ClusterContext, ClusterPlanner, Nodes, PlannedService, ServiceInput, ServicePlan,
};
pub use self::url::{url, web_url};
use crate::model::{
    Balancer, Cadence, Cluster, Frontends, Hosts, Inventory, ObjectName, Objects, Observations,
    Owner, OwnerKind, Probe, Problem, ProxyLegs, ProxySocket,
};

/// How a network is being served.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Forwarding {
    pub reach: Reach,
    /// The container forwarder's addresses, which nodes see as every client's.
    pub masquerades_as: Vec<IpAddr>,
    pub phase: Phase,
    /// Only portmaps and host ports answer on this machine.
    pub is_local_only: bool,
    /// This is `None` until it is known.
    pub proxy: Option<ProxyLegs>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    /// What its forwarder serves already has not been read back, so no address can be given out.
    Opening,
    /// There is no forwarder or no access yet.
    Starting,
    #[default]
    Serving,
    /// The plan is only looked at, so it shows where things settle and waits for nothing.
    Observed,
}

pub struct Inputs<'a> {
    pub settings: &'a Settings,
    pub inventory: &'a Inventory,
    /// The key is the network.
    pub forwarding: &'a BTreeMap<String, Forwarding>,
    /// The key is the cluster. One that is missing has not been read yet.
    pub objects: BTreeMap<&'a str, &'a Objects>,
    pub observations: &'a Observations,
    pub now: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// It has taken in balancers of an earlier process.
    pub has_adopted: bool,
    pub clusters: BTreeMap<String, ClusterPlan>,
    /// What the hosts file is to hold.
    pub hosts: Arc<Hosts>,
    /// The port that a private frontend was given last.
    last_private_port: u16,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterPlan {
    /// This is `None` for what was read back from a kernel.
    pub id: Option<String>,
    pub network: String,
    /// Its objects were read. Otherwise the plan is only what it had before.
    pub current: bool,
    /// The key is the balancer's owner [as it is stored](Owner::as_stored).
    pub balancers: BTreeMap<Owner, Arc<Balancer>>,
    /// What is particular to each balancer that a Service owns.
    pub services: BTreeMap<ObjectName, Arc<ServicePlan>>,
    pub gateway: GatewaysPlan,
    pub are_ingresses_read: bool,
    /// This is `None` while no Ingress is served.
    pub ingress: Option<Arc<IngressesPlan>>,
    pub proxy: SharedPlan,
    /// What `--names` gives each object.
    pub namings: HashMap<Owner, Naming>,
    /// The names of its containers.
    pub nodes: Vec<String>,
    /// The nodes that take no traffic at all, each with the reason as the end of a sentence about it.
    pub absent_nodes: BTreeMap<String, String>,
    pub probes: HashMap<Probe, Cadence>,
    /// The DNS names that must be resolved.
    pub names: BTreeSet<String>,
}

impl ClusterPlan {
    pub fn service(&self, name: &ObjectName) -> Option<PlannedService<'_>> {
        let plan = self.services.get(name)?;
        Some(PlannedService { balancer: self.balancers.get(&plan.owner)?, plan })
    }

    pub fn planned_services(&self) -> impl Iterator<Item = PlannedService<'_>> {
        self.services.keys().filter_map(|name| self.service(name))
    }

    pub fn gateway(&self, name: &ObjectName) -> Option<(&Arc<Balancer>, &Arc<GatewayPlan>)> {
        let plan = self.gateway.gateways.get(name)?;
        Some((self.balancers.get(&plan.owner.as_stored())?, plan))
    }

    pub fn planned_gateways(&self) -> impl Iterator<Item = (&Arc<Balancer>, &Arc<GatewayPlan>)> {
        self.gateway.gateways.keys().filter_map(|name| self.gateway(name))
    }

    pub fn ingresses(&self) -> Option<(&Arc<Balancer>, &Arc<IngressesPlan>)> {
        let plan = self.ingress.as_ref()?;
        Some((self.balancers.get(&plan.owner.as_stored())?, plan))
    }

    /// Yields what the proxy does for each Gateway, and for the Ingresses.
    pub fn proxied(&self) -> impl Iterator<Item = &Proxied> {
        let gateways = self.gateway.gateways.values().map(|gateway| &gateway.proxied);
        gateways.chain(self.ingress.iter().map(|ingresses| &ingresses.proxied))
    }

    fn naming_problems(&self, owner: &Owner) -> &[Problem] {
        self.namings.get(owner).map_or(&[], |naming| &naming.problems)
    }

    /// A map is built much faster all at once than entry by entry.
    fn add_services(&mut self, services: Vec<(Arc<Balancer>, Arc<ServicePlan>)>) {
        let entries = |(balancer, plan): (Arc<Balancer>, Arc<ServicePlan>)| {
            let name = balancer.owner.object.clone();
            ((plan.owner.clone(), balancer), (name, plan))
        };
        let (balancers, plans): (Vec<_>, Vec<_>) = services.into_iter().map(entries).unzip();
        self.balancers.append(&mut balancers.into_iter().collect());
        self.services.append(&mut plans.into_iter().collect());
    }
}

impl Plan {
    pub fn balancers_on<'a>(&'a self, network: &'a str) -> impl Iterator<Item = &'a Balancer> {
        let clusters = self.clusters.values().filter(move |cluster| cluster.network == network);
        clusters.flat_map(|cluster| cluster.balancers.values()).map(Arc::as_ref)
    }

    pub fn frontends(&self, network: &str) -> Frontends {
        self.balancers_on(network).flat_map(|balancer| balancer.frontends.iter().cloned()).collect()
    }

    /// Returns when the plan must be made again even if nothing happens.
    pub fn expires(&self) -> Option<Instant> {
        let services = self.clusters.values().flat_map(|cluster| cluster.services.values());
        let proxied = self.clusters.values().filter_map(|cluster| cluster.proxy.expires);
        services.filter_map(|service| service.readiness.expires).chain(proxied).min()
    }

    pub fn proxy_sockets(&self) -> BTreeSet<&ProxySocket> {
        self.clusters.values().flat_map(ClusterPlan::proxied).flat_map(|it| &it.sockets).collect()
    }
}

/// A cluster whose objects are known, and what to serve in it.
struct ReadCluster<'a> {
    cluster: &'a Cluster,
    objects: &'a Objects,
    space: &'a AddressSpace<'a>,
    before: Option<&'a ClusterPlan>,
    services: Vec<ServiceInput<'a>>,
    /// This is `None` while it is not known which there are.
    gateways: Option<Vec<GatewayInput<'a>>>,
    /// This is `None` unless some are known to be kindlb's.
    ingresses: Option<IngressInput<'a>>,
}

/// Plans all clusters together, because they share networks and pools.
pub fn plan(inputs: &Inputs<'_>, previous: &Plan) -> Plan {
    let spaces = address_spaces(inputs);
    let mut plan = Plan { has_adopted: previous.has_adopted, ..Plan::default() };
    let mut read = Vec::new();
    // These are the addresses of owners that cannot be read, which nobody else may be given.
    let mut frozen: HashMap<IpAddr, Owner> = HashMap::new();

    for cluster in inputs.inventory.clusters.values() {
        let is_same = |plan: &&ClusterPlan| plan.id.as_ref().is_none_or(|id| *id == cluster.id);
        let before = previous.clusters.get(&cluster.name).filter(is_same);
        let space = spaces.get(cluster.network.as_str());
        let mut planned = ClusterPlan {
            id: Some(cluster.id.clone()),
            network: cluster.network.clone(),
            nodes: cluster.nodes.iter().map(|node| node.name.clone()).collect(),
            ..Default::default()
        };
        if let (Some(objects), Some(space)) = (inputs.objects_of(cluster), space) {
            planned.current = true;
            let services = service::admit(cluster, objects, inputs.settings, before, &mut planned);
            let legs = inputs.forwarding.get(&cluster.network).and_then(|it| it.proxy.as_ref());
            let gateways = gateway::admit(&cluster.name, objects, legs, inputs.settings, before);
            if let (None, Some(before)) = (&gateways, before) {
                planned.keep_gateways(before);
            }
            let ingresses = ingress::admit(&cluster.name, objects, legs, inputs.settings, before);
            if let (None, Some(before)) = (&ingresses, before) {
                planned.keep_ingresses(before);
            }
            planned.are_ingresses_read = ingresses.is_some();
            let ingresses = ingresses.filter(|it| !it.is_empty());
            read.push(ReadCluster {
                cluster,
                objects,
                space,
                before,
                services,
                gateways,
                ingresses,
            });
        } else if let Some(before) = before {
            planned.carry_over(before, cluster, inputs.inventory, space);
        }
        for balancer in planned.balancers.values().filter(|it| it.owner.kind != OwnerKind::System) {
            frozen.extend(balancer.addresses.iter().map(|held| (*held, balancer.owner.clone())));
        }
        plan.clusters.insert(cluster.name.clone(), planned);
    }

    let requests: Vec<_> = read.iter().flat_map(ReadCluster::address_requests).collect();
    let assignments = address::assign(&requests, &frozen);
    let assigned = assignments.iter().flat_map(|assignment| &assignment.addresses);
    let ours = OwnAddresses::new(spaces.values(), assigned.chain(frozen.keys()).copied());

    let mut assignments = assignments.into_iter();
    let mut private = PrivatePorts::after(previous);
    for read in &read {
        let planned = plan.clusters.entry(read.cluster.name.clone()).or_default();
        read.plan(inputs, &mut assignments, &ours, &mut private, planned);
    }
    plan.last_private_port = private.last;
    if let Some(settings) = &inputs.settings.names {
        plan.give_names(settings, inputs, &previous.hosts);
    }
    plan
}

fn address_spaces<'a>(inputs: &Inputs<'a>) -> BTreeMap<&'a str, AddressSpace<'a>> {
    let networks = &inputs.inventory.networks;
    let mut spaces = BTreeMap::new();
    for (name, network) in networks {
        let reach = inputs.forwarding_of(name).reach;
        spaces.insert(
            name.as_str(),
            AddressSpace::new(network, networks, &inputs.settings.pools, reach),
        );
    }
    spaces
}

impl<'a> Inputs<'a> {
    fn forwarding_of(&self, network: &str) -> Forwarding {
        self.forwarding.get(network).cloned().unwrap_or_default()
    }

    fn objects_of(&self, cluster: &Cluster) -> Option<&'a Objects> {
        let is_open = self.forwarding_of(&cluster.network).phase != Phase::Opening;
        self.objects.get(cluster.name.as_str()).copied().filter(|_| is_open)
    }
}

impl<'a> ReadCluster<'a> {
    fn address_requests(&'a self) -> impl Iterator<Item = AddressRequest<'a>> {
        let services = self.services.iter().map(|input| input.address_request(self.space));
        services
            .chain(self.gateways.iter().flatten().map(|input| input.address_request(self.space)))
            .chain(self.ingresses.iter().map(|input| input.address_request(self.space)))
    }

    /// Takes one of `assignments` for each of its requests.
    fn plan(
        &'a self,
        inputs: &Inputs<'a>,
        assignments: &mut impl Iterator<Item = Assignment>,
        ours: &OwnAddresses,
        private: &mut PrivatePorts,
        planned: &mut ClusterPlan,
    ) {
        let mut queries = Queries::new(inputs.observations);
        let nodes = Nodes::new(self.cluster, inputs.inventory, self.objects, &mut queries);
        let context = ClusterContext {
            nodes: &nodes,
            subnets: &self.space.network.subnets,
            forwarding: &inputs.forwarding_of(&self.cluster.network),
            default_mode: inputs.settings.mode,
            ours,
            now: inputs.now,
        };
        let planner = ClusterPlanner::new(&context);
        let services = self.services.iter().zip(&mut *assignments);
        planned.add_services(
            services
                .map(|(input, assignment)| planner.plan(input, assignment, &mut queries))
                .collect(),
        );
        let mut proxy = ProxyPlanner::new(self, &context, &mut queries, private);
        if let Some(gateways) = &self.gateways {
            gateway::Planner::new(&mut proxy).plan(gateways, assignments, inputs.settings, planned);
        }
        for (ingresses, assignment) in self.ingresses.iter().zip(assignments) {
            ingresses.plan(assignment, &mut proxy, planned);
        }
        proxy.finish(planned);
        // Nodes are probed only while something depends on them.
        if planned.balancers.is_empty() {
            return;
        }
        planned.absent_nodes = nodes.absent(&planned.balancers);
        planned.probes = queries.answers.iter().map(|it| (it.probe, it.cadence)).collect();
        planned.names = queries.names;
    }
}
