//! The names for a daemon's plan.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::{Lookup, NameSettings, claims_of};
use crate::model::gateway::{GatewaySpec, ListenerSetSpec, Object, RouteSpec};
use crate::model::{Hosts, Owner, OwnerKind};
use crate::plan::{ClusterPlan, Inputs, Plan};

struct InPlan<'a> {
    plan: &'a ClusterPlan,
    /// Only host ports and portmaps answer on this machine.
    is_local_only: bool,
}

impl Lookup for InPlan<'_> {
    fn addresses(&self, owner: &Owner) -> Vec<IpAddr> {
        let is_served = owner.kind != OwnerKind::Ingress
            || self
                .plan
                .ingress
                .as_ref()
                .is_some_and(|it| it.ingresses.contains_key(&owner.object));
        let balancer = self.plan.balancers.get(&owner.of_balancer().as_stored());
        match balancer.filter(|it| is_served && !it.addresses.is_empty()) {
            Some(_) if self.is_local_only => vec![Ipv4Addr::LOCALHOST.into()],
            Some(balancer) => balancer.addresses.clone(),
            None => Vec::new(),
        }
    }

    fn is_attached(&self, route: &Object<RouteSpec>, gateway: &Object<GatewaySpec>) -> bool {
        let planned = self.plan.gateway.gateways.get(&gateway.meta.name);
        planned.is_some_and(|it| it.routes.serves(route))
    }

    fn has_set(&self, set: &Object<ListenerSetSpec>, gateway: &Object<GatewaySpec>) -> bool {
        let planned = self.plan.gateway.gateways.get(&gateway.meta.name);
        planned.is_some_and(|it| it.has_listener_set(&set.meta.name))
    }
}

impl Plan {
    pub(in crate::plan) fn give_names(
        &mut self,
        settings: &NameSettings,
        inputs: &Inputs<'_>,
        before: &Hosts,
    ) {
        let mut claims = Vec::new();
        for (name, plan) in &self.clusters {
            let is_local_only = inputs.forwarding_of(&plan.network).is_local_only;
            let objects = inputs.objects.get(name.as_str());
            claims.extend(
                objects
                    .into_iter()
                    .flat_map(|it| claims_of(name, it, &InPlan { plan, is_local_only })),
            );
        }
        let claimed: HashSet<IpAddr> = claims.iter().flat_map(|it| it.addresses.clone()).collect();
        let (mut hosts, namings) = settings.resolve(claims, before);

        // A balancer that was adopted from a kernel keeps its names until its object has been read.
        let unread = self.clusters.values().flat_map(|cluster| {
            let is_unread = |owner: &Owner| match owner.kind {
                OwnerKind::Service | OwnerKind::System => !cluster.current,
                OwnerKind::Gateway => !cluster.gateway.is_current,
                OwnerKind::Ingress => !cluster.are_ingresses_read,
            };
            cluster.balancers.values().filter(move |it| is_unread(&it.owner))
        });
        let unread: HashSet<&IpAddr> =
            unread.flat_map(|it| &it.addresses).filter(|it| !claimed.contains(it)).collect();
        for (name, addresses) in
            before.iter().filter(|(_, it)| it.iter().all(|it| unread.contains(it)))
        {
            hosts.entry(name.clone()).or_insert_with(|| addresses.clone());
        }
        self.hosts = Arc::new(hosts);
        for (owner, naming) in namings {
            if let Some(cluster) = self.clusters.get_mut(&*owner.cluster) {
                cluster.namings.insert(owner, naming);
            }
        }
    }
}
