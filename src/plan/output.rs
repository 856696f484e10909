//! The plan as its consumers see it. Its maps are persistent, so each consumer keeps the copy that it
//! has carried out, and finds its work by comparing that with the latest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::gateway::RoutePlan;
use super::inputs::Inputs;
use super::memo::{RouteKey, Subscriptions, UpstreamKey};
use super::names::Naming;
use super::overlaid::Overlay;
use super::proxied::Proxied;
use super::served::{Served, Source};
use crate::http::Upstream;
use crate::model::gateway::Channel;
use crate::model::{
    Balancer, Cluster, Frontends, OrdMap, OrdSet, Owner, OwnerKind, PacketFault, Problem,
    ProxySocket, StatusUpdate, Updates, Zone, assign,
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// It has taken in balancers of an earlier process.
    pub has_adopted: bool,
    pub clusters: BTreeMap<String, ClusterPlan>,
    /// The frontends of all balancers, by their network.
    pub(super) frontends: BTreeMap<String, Frontends>,
    /// The names for the hosts file and the DNS server.
    pub zone: Arc<Zone>,
    /// When the plan must be updated even if nothing happens.
    pub expires: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterPlan {
    /// This is `None` for what was read back from a kernel.
    pub id: Option<String>,
    pub network: String,
    /// The names of its containers.
    pub nodes: Vec<String>,
    pub listed: Listed,
    /// Each Secret and ConfigMap that a Gateway needs has been fetched.
    pub has_gateway_secrets: bool,
    /// All that has an address, by its owner [as it is stored](Owner::as_stored).
    pub balancers: OrdMap<Owner, Arc<Balancer>>,
    /// Each Service, Gateway and Ingress that is kindlb's.
    pub served: OrdMap<Owner, Arc<Served>>,
    /// The Services, Gateways and Ingresses that are not kindlb's, and need a write or a line in the log all the same.
    pub unserved: OrdMap<Owner, Arc<Unserved>>,
    /// The writes for Gateway API that do not depend on how carrying out the plan goes, by their subject.
    pub gateway_updates: Updates,
    /// The routes that name one of kindlb's Gateways, or a parent that nobody serves.
    pub routes: OrdMap<RouteKey, Arc<RoutePlan>>,
    /// The sockets and route tables of each balancer that uses the proxy.
    pub proxied: OrdMap<Owner, Arc<Proxied>>,
    pub upstreams: OrdMap<Arc<UpstreamKey>, Arc<Upstream>>,
    /// What `--names` gives each object.
    pub namings: OrdMap<Owner, Naming>,
    /// The nodes that take no traffic at all, each with the reason as the end of a sentence about it.
    pub absent_nodes: BTreeMap<String, String>,
    pub subscriptions: Subscriptions,
    /// The keys of the balancers that ask for the PROXY protocol.
    pub(super) relayed: OrdSet<Owner>,
    /// The balancers have this worked into them already. It is empty in the plan that jobs see.
    pub overlay: Arc<Overlay>,
}

/// Which kinds of a cluster are known. The owners of any other kind stay as they were planned last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    pub services: bool,
    pub gateways: bool,
    pub ingresses: bool,
}

#[derive(Debug, PartialEq)]
pub struct Unserved {
    /// This takes kindlb's fields off the object.
    pub withdrawal: StatusUpdate,
    /// Why no controller at all serves it, if that is so.
    pub orphaned: Option<String>,
}

impl Listed {
    pub(super) fn of(inputs: &Inputs<'_>, cluster: &Cluster) -> Self {
        let Some(objects) = inputs.objects_of(cluster) else { return Self::default() };
        let is_disabled = inputs.settings.gateway.channel == Channel::Disabled;
        Self {
            services: true,
            gateways: is_disabled || objects.gateway.is_complete(),
            ingresses: objects.ingress.classes.is_some() && objects.ingress.ingresses.is_some(),
        }
    }

    pub fn includes(self, kind: OwnerKind) -> bool {
        match kind {
            OwnerKind::Service | OwnerKind::System => self.services,
            OwnerKind::Gateway => self.gateways,
            OwnerKind::Ingress => self.ingresses,
        }
    }
}

impl ClusterPlan {
    pub(super) fn balancer(&self, owner: &Owner) -> Option<&Arc<Balancer>> {
        self.balancers.get(&owner.as_stored())
    }

    pub fn served_of(&self, kind: OwnerKind) -> impl Iterator<Item = &Arc<Served>> {
        let from_first = self.served.range(Owner::first_of(kind)..).map(|(_, served)| served);
        from_first.take_while(move |served| served.owner.kind == kind)
    }

    /// Tells whether the statuses of Gateway API may be written. While a certificate is being
    /// fetched, they would report it as missing.
    pub fn is_gateway_api_complete(&self) -> bool {
        self.listed.gateways && self.has_gateway_secrets
    }

    /// Tells whether all inputs of the object are known. Until then nothing is published for it.
    pub fn is_complete(&self, served: &Served) -> bool {
        match &served.source {
            Source::Service(_) => true,
            Source::Gateway(_) => self.is_gateway_api_complete(),
            Source::Ingress(ingress) => self.listed.ingresses && !ingress.awaits_secrets,
        }
    }

    /// Returns whether the balancer differs from the owner's last one.
    pub(super) fn set_balancer(&mut self, balancer: Arc<Balancer>) -> bool {
        let key = balancer.owner.as_stored();
        match balancer.proxy_protocol {
            Some(_) => self.relayed.insert(key.clone()),
            None => self.relayed.remove(&key),
        };
        assign(&mut self.balancers, &key, Some(balancer))
    }

    pub(super) fn serve(&mut self, served: Served) {
        self.served.insert(served.owner.clone(), Arc::new(served));
    }

    /// Removes all that is planned under the owner's name.
    pub(super) fn remove(&mut self, owner: &Owner) {
        // An adopted balancer has a long name in its stored form, and must not take its successor along.
        let key = owner.as_stored();
        if self.balancers.get(&key).is_some_and(|balancer| balancer.owner == *owner) {
            self.balancers.remove(&key);
            self.relayed.remove(&key);
        }
        assign(&mut self.served, owner, None);
        self.proxied.remove(owner);
    }

    pub(super) fn naming_problems(&self, owner: &Owner) -> &[Problem] {
        self.namings.get(owner).map_or(&[], |naming| &naming.problems)
    }
}

impl Plan {
    pub fn clusters_on<'a>(&'a self, network: &'a str) -> impl Iterator<Item = &'a ClusterPlan> {
        self.clusters.values().filter(move |cluster| cluster.network == network)
    }

    pub fn balancers_on<'a>(&'a self, network: &'a str) -> impl Iterator<Item = &'a Balancer> {
        self.clusters_on(network).flat_map(|cluster| cluster.balancers.values()).map(Arc::as_ref)
    }

    /// Tells whether the network has a Gateway, an Ingress or a relay.
    pub fn uses_process_on(&self, network: &str) -> bool {
        self.clusters_on(network).any(|cluster| {
            let mut balancers = cluster.balancers.range(Owner::first_of(OwnerKind::Gateway)..);
            cluster.overlay.needs_connectivity || balancers.any(|(own, _)| own.kind.uses_proxy())
        })
    }

    pub fn packet_faults(&self, network: &str) -> Vec<PacketFault> {
        self.clusters_on(network)
            .flat_map(|cluster| cluster.overlay.packet_faults.clone())
            .collect()
    }

    pub fn frontends(&self, network: &str) -> Frontends {
        self.frontends.get(network).cloned().unwrap_or_default()
    }

    pub fn proxy_sockets(&self) -> BTreeSet<&ProxySocket> {
        let proxied = self.clusters.values().flat_map(|cluster| cluster.proxied.values());
        proxied.flat_map(|proxied| &proxied.sockets).collect()
    }
}
