//! What the plan keeps without reading a cluster: the balancers that it finds in a kernel, and
//! those that it had before the cluster fell silent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::ClusterPlanner;
use crate::model::{
    Backend, Balancer, Cluster, Front, Frontend, Frontends, Inventory, Network, Owner, OwnerKind,
    Sources, assign,
};
use crate::plan::address::{AddressSpace, Spaces};
use crate::plan::inputs::Inputs;
use crate::plan::output::Listed;
use crate::plan::served::{Served, Source};
use crate::plan::service::ServicePlan;

/// Groups a kernel's frontends by their owner, and leaves out kindlb's own.
pub fn balancers_in(frontends: Frontends) -> impl Iterator<Item = Balancer> {
    let mut found: BTreeMap<Owner, Balancer> = BTreeMap::new();
    for (front, mut frontend) in frontends {
        if frontend.owner.kind.uses_proxy() {
            // The proxy's ports died with its process, and another program may have them now.
            frontend.target.retain(|backend| !matches!(backend, Backend::Dnat(_)));
        }
        let owner = frontend.owner.clone();
        let balancer = found.entry(owner.clone()).or_insert_with(|| Balancer::new(owner));
        add_frontend(balancer, front, frontend);
    }
    found.into_values().filter(|balancer| balancer.owner.kind != OwnerKind::System)
}

fn add_frontend(balancer: &mut Balancer, front: Front, frontend: Frontend) {
    if !balancer.addresses.contains(&front.address) {
        balancer.addresses.push(front.address);
        // Each frontend has only the source ranges of its own family.
        balancer.sources = match (&balancer.sources, &frontend.sources) {
            (Sources::Only(known), Sources::Only(more)) => {
                Sources::only(known.list().iter().chain(more.list()).copied())
            }
            (_, sources) => sources.clone(),
        };
    }
    balancer.frontends.push((front, frontend));
}

impl ClusterPlanner {
    pub fn adopt(&mut self, balancer: Balancer) {
        let (owner, balancer) = (balancer.owner.clone(), Arc::new(balancer));
        if self.plan.balancers.contains_key(&owner) {
            return;
        }
        self.plan.balancers.insert(owner.clone(), balancer.clone());
        if owner.kind == OwnerKind::Service {
            let source = Source::Service(ServicePlan::adopted(&balancer).into());
            self.plan.serve(Served { owner, balancer, names: Vec::new(), source });
        }
    }

    /// Takes in what the engine says of the cluster, and which of its kinds are known.
    pub fn follow(&mut self, cluster: &Cluster, inputs: &Inputs<'_>, spaces: &Spaces<'_>) {
        // Clusters' names are reused, and a new cluster inherits nothing.
        if self.plan.id.as_ref().is_some_and(|id| *id != cluster.id) {
            *self = Self::default();
        }
        self.plan.id = Some(cluster.id.clone());
        self.plan.network.clone_from(&cluster.network);
        self.plan.nodes = cluster.nodes.iter().map(|node| node.name.clone()).collect();
        self.plan.listed = Listed::of(inputs, cluster);
        if let Some(space) = spaces.get(&*cluster.network).filter(|_| !self.plan.listed.services) {
            self.carry_over(cluster, inputs.inventory, space);
        }
    }

    /// A failed look-up is never an empty list: a cluster that cannot be read keeps its balancers,
    /// less the addresses and backends that the engine shows to be wrong by now.
    fn carry_over(&mut self, cluster: &Cluster, inventory: &Inventory, space: &AddressSpace<'_>) {
        for (key, balancer) in &self.plan.balancers.clone() {
            let mut kept = Balancer::clone(balancer);
            let Balancer { owner, addresses, frontends, .. } = &mut kept;
            // kindlb's own address is one that no other owner may have.
            addresses.retain(|held| {
                owner.kind == OwnerKind::System || space.why_unusable(*held).is_none()
            });
            frontends.retain(|(front, _)| addresses.contains(&front.address));
            for (_, frontend) in frontends {
                frontend.target.retain(|backend| {
                    may_serve(backend.next_hop(), cluster, inventory, space.network)
                });
            }
            assign(&mut self.plan.balancers, key, Some(Arc::new(kept)));
        }

        for (_, served) in self.plan.served.clone() {
            let balancer = self.plan.balancer(&served.balancer.owner);
            let Some(balancer) = balancer.filter(|kept| **kept != served.balancer) else {
                continue;
            };
            let mut kept = Served { balancer: balancer.clone(), ..Served::clone(&served) };
            if let Source::Service(plan) = &mut kept.source {
                plan.carry_over(balancer);
            }
            self.plan.serve(kept);
        }
    }
}

/// Tells whether a backend's address still belongs to something that may take the cluster's traffic.
fn may_serve(address: IpAddr, cluster: &Cluster, inventory: &Inventory, network: &Network) -> bool {
    let mut nodes = inventory.clusters.values().flat_map(|cluster| &cluster.nodes);
    if let Some(node) = nodes.find(|node| node.addresses.contains(&address)) {
        return node.is_running() && cluster.nodes.contains(node);
    }
    let is_for_containers =
        network.subnets.iter().any(|subnet| subnet.contains(address) && subnet.gateway != address);
    !is_for_containers || network.occupants.contains_key(&address)
}
