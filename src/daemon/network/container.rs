//! Serves a network through a forwarder container, and finds out how this machine reaches it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::connectivity::ConnectivitySearch;
use super::context::{NetworkContext, Trusted, container_segment, unservable};
use super::portmaps::Portmaps;
use super::route;
use crate::access::{ReachabilityWatch, check_tunnel_privilege};
use crate::engine::HelperRole;
use crate::error::explain;
use crate::forward::Forwarder;
use crate::forward::container::{ContainerKernel, Shell};
use crate::model::{Access, ContainerState, Frontends, OwnerKind};
use crate::plan::access::choice::{given_access, unrouted_access};
use crate::plan::address::Reach;
use crate::plan::{Forwarding, Phase};
use crate::probe::Prober;

/// `docker start` brings nodes up one after another, and a container of ours in between would delay them.
const NODES_SETTLE: Duration = Duration::from_secs(3);

pub struct ContainerServing {
    /// Why the host forwarder is not used.
    reason: String,
    container: Container,
    access: AccessState,
    /// `None` once the access mode is known to need no portmaps. Until then the forwarder
    /// goes on trusting the existing portmaps.
    portmaps: Option<Portmaps>,
    /// The address that this machine has towards the network, if that is not on it.
    machine_address: Option<IpAddr>,
    /// The search starts when a Gateway first needs it.
    connectivity: ConnectivitySearch,
    nodes: BTreeSet<IpAddr>,
    last_node_arrived: Instant,
}

enum Container {
    /// The container has not been started yet, or has gone.
    Absent,
    /// `prober` runs inside it, and is started only if the access is not direct.
    Attached { forwarder: Box<Forwarder<ContainerKernel>>, prober: Option<Prober> },
}

enum AccessState {
    Unknown,
    /// The flags or the runtime decide, so nothing is probed.
    Given(Access),
    Probed {
        access: Access,
        watch: ReachabilityWatch,
    },
    /// The route has gone, and no other access is possible. It was there once, and may come back.
    Lost {
        access: Access,
        watch: ReachabilityWatch,
        why: String,
    },
}

impl ContainerServing {
    pub fn new(reason: String) -> Self {
        Self {
            reason,
            container: Container::Absent,
            access: AccessState::Unknown,
            portmaps: Some(Portmaps::default()),
            machine_address: None,
            connectivity: ConnectivitySearch::default(),
            nodes: BTreeSet::new(),
            last_node_arrived: Instant::now(),
        }
    }

    pub fn access(&self) -> Option<Access> {
        match self.access {
            AccessState::Unknown => None,
            AccessState::Given(access)
            | AccessState::Probed { access, .. }
            | AccessState::Lost { access, .. } => Some(access),
        }
    }

    pub fn lost_route(&self) -> Option<&str> {
        if let AccessState::Lost { why, .. } = &self.access { Some(why) } else { None }
    }

    fn forwarder(&self) -> Option<&Forwarder<ContainerKernel>> {
        match &self.container {
            Container::Absent => None,
            Container::Attached { forwarder, .. } => Some(forwarder),
        }
    }

    pub fn forwarding(&self) -> Forwarding {
        let Some(forwarder) = self.forwarder() else {
            return Forwarding { phase: Phase::Starting, ..Forwarding::default() };
        };
        let (reach, phase) = match self.access() {
            None => (Reach::Anywhere, Phase::Starting),
            // Only what is on the network's link is routed to the container.
            Some(Access::Direct) => (Reach::SubnetsOnly, Phase::Serving),
            Some(Access::Tunnel | Access::Portmap) => (Reach::Anywhere, Phase::Serving),
        };
        Forwarding {
            reach,
            phase,
            masquerades_as: forwarder.kernel().helper.addresses.clone(),
            is_local_only: self.access() == Some(Access::Portmap),
            proxy: self.connectivity.found().cloned(),
        }
    }

    pub fn prober(&self) -> Option<Prober> {
        match (self.access(), &self.container) {
            (Some(Access::Direct), _) => Some(Prober::Local),
            (_, Container::Attached { prober, .. }) => prober.clone(),
            (_, Container::Absent) => None,
        }
    }

    pub fn shell(&self) -> Option<Shell> {
        Some(self.forwarder()?.kernel().shell().clone())
    }

    pub fn portmaps(&self) -> Option<&Portmaps> {
        self.portmaps.as_ref()
    }

    pub fn rejected_addresses(&self) -> BTreeMap<IpAddr, String> {
        self.forwarder().map(|forwarder| forwarder.rejected_addresses().clone()).unwrap_or_default()
    }

    pub fn uses(&self, role: HelperRole) -> bool {
        match role {
            HelperRole::Forwarder => self.forwarder().is_some(),
            HelperRole::Portmap => self.portmaps.is_some(),
            HelperRole::Placeholder | HelperRole::Lock => false,
        }
    }

    pub fn next_wakeup(&self) -> Option<Duration> {
        self.portmaps.as_ref()?.next_wakeup()
    }

    /// Finds or starts the containers. What the forwarder serves already is added to `adopted`.
    pub async fn prepare(
        &mut self,
        context: NetworkContext<'_>,
        adopted: &mut Frontends,
    ) -> Result<()> {
        let nodes = context.nodes();
        if !nodes.is_subset(&self.nodes) {
            self.last_node_arrived = Instant::now();
        }
        self.nodes = nodes;
        if !self.forwarder().is_some_and(|forwarder| forwarder.kernel().is_attached()) {
            self.attach(context, adopted).await?;
        }
        match &mut self.portmaps {
            Some(portmaps) => portmaps.adopt(context).await,
            None => Ok(()),
        }
    }

    async fn attach(&mut self, context: NetworkContext<'_>, adopted: &mut Frontends) -> Result<()> {
        // Looking for survivors removes the placeholders of any start that is under way.
        self.finish_starts().await;
        let factory = context.factory();
        // While the engine is away this fails, and the container counts as forwarding still.
        let survivor = factory.survivors(HelperRole::Forwarder).await?.into_iter().next();
        self.container = Container::Absent;
        let mut nodes = context.inventory.containers_on(&context.network.name);
        let more_nodes_may_start = nodes.any(|node| node.state == ContainerState::Stopped)
            && self.last_node_arrived.elapsed() < NODES_SETTLE;
        let mut forwarder = match survivor {
            Some(helper) => factory.attach(helper).await?,
            None if more_nodes_may_start => return Ok(()),
            None => factory.start(HelperRole::Forwarder, &[]).await?,
        };
        adopted.extend(forwarder.read_back().await?);
        self.container = Container::Attached { forwarder: Box::new(forwarder), prober: None };
        Ok(())
    }

    /// Programs the containers, and chooses the access once the forwarder can answer a probe.
    pub async fn apply(&mut self, context: NetworkContext<'_>) -> Result<()> {
        let NetworkContext { inventory, network, plan, .. } = context;
        let Container::Attached { forwarder, .. } = &mut self.container else { return Ok(()) };
        let relays = self.portmaps.as_ref().map(Portmaps::addresses).unwrap_or_default();
        let trusted = Trusted { relays, machine: self.machine_address };
        let segment =
            container_segment(inventory, network, plan, &forwarder.kernel().helper, trusted);
        forwarder.apply(vec![segment]).await?;

        let shell = forwarder.kernel().shell().clone();
        let must_choose = match &self.access {
            AccessState::Unknown => true,
            AccessState::Given(_) => false,
            AccessState::Probed { watch, .. } | AccessState::Lost { watch, .. } => {
                watch.has_changed()
            }
        };
        if must_choose {
            self.choose_access(context, &shell).await?;
            // The rules and the plan depend on the access.
            context.wake.now();
        }
        let Some(access) = self.access() else { return Ok(()) };
        if let Container::Attached { forwarder, prober } = &mut self.container {
            if access == Access::Direct {
                *prober = None;
            } else if prober.is_none() {
                *prober = Some(
                    Prober::in_container(context.engine(), &forwarder.kernel().helper.id).await?,
                );
            }
        }
        if plan.uses_proxy_on(&network.name) {
            self.connectivity.advance(&shell, network, access, context.wake);
        }
        if let Some(portmaps) = &mut self.portmaps {
            let path = context.path(access);
            let proxy_uses_slots =
                self.connectivity.found().is_some_and(|connectivity| connectivity.uses_slots);
            let slots = plan
                .balancers_on(&network.name)
                .filter(|balancer| balancer.owner.kind != OwnerKind::System || proxy_uses_slots)
                .flat_map(|balancer| path.slots(balancer))
                .collect();
            let upstreams =
                plan.clusters_on(&network.name).flat_map(|cluster| cluster.upstreams.values());
            let backends = upstreams.filter(|_| proxy_uses_slots).map(|upstream| {
                upstream.endpoints.iter().flatten().map(|endpoint| endpoint.front).collect()
            });
            portmaps.apply(&slots, backends.collect(), context).await?;
        }
        Ok(())
    }

    async fn choose_access(&mut self, context: NetworkContext<'_>, shell: &Shell) -> Result<()> {
        if let Some((access, reason)) = given_access(context.options(), &context.engine().info) {
            self.prepare_for(access, &reason, context).await;
            self.access = AccessState::Given(access);
            return Ok(());
        }
        let route::Probed { finding: reason, answers, watch } =
            route::probe(shell, context).await?;
        let chosen = if answers { Ok(Access::Direct) } else { fall_back(context) };
        match (chosen, self.access()) {
            (Ok(access), _) => {
                self.prepare_for(access, &reason, context).await;
                self.access = AccessState::Probed { access, watch };
            }
            (Err(error), None) => return Err(unservable(&error)),
            (Err(error), Some(access)) => {
                let why = explain(&error);
                if self.lost_route() != Some(&why) {
                    tracing::warn!("{why}");
                }
                self.access = AccessState::Lost { access, watch, why };
            }
        }
        Ok(())
    }

    async fn prepare_for(&mut self, access: Access, reason: &str, context: NetworkContext<'_>) {
        if self.access() != Some(access) {
            tracing::info!(
                "network {}: container forwarder ({}), {access} access ({reason})",
                context.network.name,
                self.reason
            );
            self.connectivity = ConnectivitySearch::default();
            let publishes = access != Access::Direct || context.options().port_mapping;
            if !publishes {
                self.finish_starts().await;
            }
            self.portmaps = publishes.then(|| self.portmaps.take().unwrap_or_default());
        }
        self.machine_address =
            route::machine_address(context.network, access, &context.engine().info);
    }

    pub async fn audit(&mut self) -> Result<()> {
        self.connectivity.retry();
        if let Container::Attached { forwarder, .. } = &mut self.container {
            forwarder.audit().await?;
        }
        match &mut self.portmaps {
            Some(portmaps) => portmaps.audit().await,
            None => Ok(()),
        }
    }

    /// Lets a container that is just starting appear, so that it can be removed with the rest.
    pub async fn finish_starts(&mut self) {
        if let Some(portmaps) = &mut self.portmaps {
            portmaps.finish_start().await;
        }
    }
}

/// Returns the access for a network that this machine has no route to, if this process may use it.
fn fall_back(context: NetworkContext<'_>) -> Result<Access> {
    let access = unrouted_access(context.options(), &context.engine().info, context.network)?;
    if access == Access::Tunnel {
        let name = &context.network.name;
        check_tunnel_privilege(&format!("this machine has no route to the network {name}"))?;
    }
    Ok(access)
}
