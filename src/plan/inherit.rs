//! What the plan keeps without reading a cluster: the balancers that it finds in a kernel, and
//! those that it had before the cluster fell silent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::address::AddressSpace;
use super::service::ServicePlan;
use super::{ClusterPlan, Plan};
use crate::model::{
    Backend, Balancer, Cluster, Front, Frontend, Frontends, Hosts, Inventory, Network, Owner,
    OwnerKind, Sources,
};

impl Plan {
    /// Makes the plan before the first, with the names that an earlier process has left.
    pub fn with_hosts(hosts: Arc<Hosts>) -> Self {
        Self { hosts, ..Self::default() }
    }

    /// Takes in what a kernel serves, for owners that the plan does not know yet.
    pub fn adopt(&mut self, frontends: Frontends) {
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
        found.retain(|owner, _| owner.kind != OwnerKind::System);
        self.has_adopted |= !found.is_empty();
        for (owner, balancer) in found {
            let cluster = self.clusters.entry(owner.cluster.to_string()).or_default();
            if cluster.balancers.contains_key(&owner) {
                continue;
            }
            if owner.kind == OwnerKind::Service {
                cluster
                    .services
                    .insert(owner.object.clone(), ServicePlan::adopted(&balancer).into());
            }
            cluster.balancers.insert(owner, balancer.into());
        }
    }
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

impl ClusterPlan {
    /// Keeps the Gateways as they were, in a cluster where they cannot be read.
    pub(super) fn keep_gateways(&mut self, before: &Self) {
        self.keep_balancers(before, OwnerKind::Gateway);
        self.gateway = before.gateway.carried_over();
    }

    pub(super) fn keep_ingresses(&mut self, before: &Self) {
        self.keep_balancers(before, OwnerKind::Ingress);
        self.ingress = before.ingress.clone();
    }

    fn keep_balancers(&mut self, before: &Self, kind: OwnerKind) {
        let kept = before.balancers.iter().filter(|(owner, _)| owner.kind == kind);
        self.balancers.extend(kept.map(|(owner, balancer)| (owner.clone(), balancer.clone())));
    }

    /// A failed look-up is never an empty list: a cluster that cannot be read keeps what it had,
    /// less what the engine shows to be wrong by now.
    pub(super) fn carry_over(
        &mut self,
        before: &Self,
        cluster: &Cluster,
        inventory: &Inventory,
        space: Option<&AddressSpace<'_>>,
    ) {
        self.balancers = before.balancers.clone();
        self.services = before.services.clone();
        self.gateway = before.gateway.carried_over();
        self.ingress = before.ingress.clone();
        self.proxy = before.proxy.carried_over();
        self.absent_nodes = before.absent_nodes.clone();
        if let Some(space) = space {
            for Balancer { owner, addresses, frontends, .. } in
                self.balancers.values_mut().map(Arc::make_mut)
            {
                // kindlb's own address is one that no other owner may have.
                addresses
                    .retain(|it| owner.kind == OwnerKind::System || space.objection(*it).is_none());
                frontends.retain(|(front, _)| addresses.contains(&front.address));
                for (_, frontend) in frontends {
                    frontend.target.retain(|backend| {
                        may_serve(backend.next_hop(), cluster, inventory, space.network)
                    });
                }
            }
        }
        for service in self.services.values_mut() {
            if let Some(balancer) = self.balancers.get(&service.owner) {
                Arc::make_mut(service).carry_over(balancer);
            }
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
