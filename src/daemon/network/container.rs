//! Serves a network through a forwarder container, and finds out how this machine reaches it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::context::{Container, NetworkContext, container_segment, unservable};
use super::link::LinkKeeper;
use super::portmaps::Portmaps;
use super::{connectivity, route};
use crate::access::link::link_name;
use crate::access::{ReachabilityWatch, check_tunnel_privilege};
use crate::daemon::state::Pass;
use crate::engine::HelperRole;
use crate::error::{WarnOnce, explain, to_failure};
use crate::forward::container::Shell;
use crate::model::{Access, ContainerState, Frontends, OwnerKind, ProxyConnectivity, Vantage};
use crate::os;
use crate::plan::access::choice::{given_access, unrouted_access};
use crate::plan::address::Reach;
use crate::plan::{Forwarding, Phase};
use crate::probe::Prober;
use crate::task::Job;

/// `docker start` brings nodes up one after another, and a container of ours in between would delay them.
const NODES_SETTLE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ContainerServing {
    /// Why the host forwarder is not used.
    reason: String,
    /// `None` if the container has not been started yet, or has gone.
    pub forwarder: Option<Container>,
    pub link: LinkKeeper,
    /// The access is direct, and by the link, which leads to kindlb's addresses but not to the nodes.
    pub is_linked: bool,
    /// Runs inside the container, and is started only if this machine cannot reach the nodes.
    prober: Option<Prober>,
    pub access: Option<Access>,
    /// `None` if the flags or the runtime decide the access, so that nothing is probed.
    route_watch: Option<ReachabilityWatch>,
    /// Raised while the route has gone and no other access is possible. The route may come back.
    pub lost_route: WarnOnce,
    /// False once the access is known to need no portmaps. Until then the forwarder goes on trusting
    /// the existing ones.
    pub publishes: bool,
    pub portmaps: Portmaps,
    /// The addresses by which the forwarder knows this machine.
    machine_addresses: Vec<IpAddr>,
    connectivity: Option<ProxyConnectivity>,
    /// The search starts when it is first needed. A name can take seconds to fail, so it runs
    /// in the background and holds up no Service. A finished search stays here, so that it is not repeated.
    connectivity_search: Option<Job<ProxyConnectivity>>,
    nodes: BTreeSet<IpAddr>,
    last_node_arrived: Option<Instant>,
}

impl ContainerServing {
    pub fn new(reason: String, context: &NetworkContext) -> Self {
        let machine_addresses =
            route::machine_addresses(&context.network, None, &context.engine().info);
        Self { reason, publishes: true, machine_addresses, ..Self::default() }
    }

    pub fn forwarding(&self) -> Forwarding {
        let Some(forwarder) = &self.forwarder else {
            return Forwarding { phase: Phase::Starting, ..Forwarding::default() };
        };
        let vantage = match self.access {
            Some(Access::Direct) => Some(Vantage::Machine),
            Some(Access::Tunnel) => Some(Vantage::Tunnel),
            Some(Access::Portmap) | None => None,
        };
        Forwarding {
            // Only the network's subnets are routed to the container.
            reach: if self.reaches_nodes() { Reach::SubnetsOnly } else { Reach::Anywhere },
            phase: if self.access.is_some() { Phase::Serving } else { Phase::Starting },
            masquerades_as: forwarder.kernel().helper.addresses.clone(),
            is_local_only: self.access == Some(Access::Portmap),
            // Only Linux can probe without ending the handshake.
            probes_from_machine: vantage.filter(|_| os::CAN_SHARE_KERNEL),
            probes_from_nodes: false,
            proxy: self.connectivity.clone(),
        }
    }

    fn reaches_nodes(&self) -> bool {
        self.access == Some(Access::Direct) && !self.is_linked
    }

    pub fn prober(&self) -> Option<Prober> {
        if self.reaches_nodes() { Some(Prober::Local) } else { self.prober.clone() }
    }

    /// Finds or starts the forwarder, unless it has one, and returns what that serves already.
    pub async fn prepare(&mut self, context: &NetworkContext) -> Result<Frontends> {
        let (name, inventory) = (&context.network.name, &context.pass.inventory);
        let nodes: BTreeSet<IpAddr> = inventory.node_addresses(name).into_keys().collect();
        if !nodes.is_subset(&self.nodes) {
            self.last_node_arrived = Some(Instant::now());
        }
        self.nodes = nodes;
        if self.forwarder.as_ref().is_some_and(|forwarder| forwarder.kernel().is_attached()) {
            return Ok(Frontends::new());
        }
        // Looking for survivors removes the placeholders of any start that is under way.
        self.portmaps.finish_starts().await;
        // While the engine is away this fails, and the container counts as forwarding still.
        let survivors = context.engine().survivors(name, HelperRole::Forwarder).await?;
        (self.forwarder, self.prober, self.link) = (None, None, LinkKeeper::default());
        let more_nodes_may_start =
            inventory.containers_on(name).any(|node| node.state == ContainerState::Stopped)
                && self.last_node_arrived.is_some_and(|arrived| arrived.elapsed() < NODES_SETTLE);
        let mut forwarder = match survivors.into_iter().next() {
            Some(helper) => context.attach(helper).await?,
            None if more_nodes_may_start => return Ok(Frontends::new()),
            None => context.start(HelperRole::Forwarder, &[]).await?,
        };
        let adopted = forwarder.read_back().await?;
        self.forwarder = Some(forwarder);
        Ok(adopted)
    }

    /// Programs the containers, and chooses the access once the forwarder can answer a probe.
    pub async fn apply(&mut self, context: &NetworkContext) -> Result<()> {
        let (network, Pass { inventory, plan, .. }) = (&context.network, &*context.pass);
        let Some(forwarder) = &mut self.forwarder else { return Ok(()) };
        let helper = forwarder.kernel().helper.clone();
        let shell = forwarder.kernel().shell.clone();
        let relays = self.portmaps.addresses();
        let machine = self.machine_addresses.clone();
        let mut segment = container_segment(inventory, network, plan, &helper, relays, machine);
        let dns = self.connectivity.as_ref().and_then(|found| context.dns_frontends(found));
        segment.frontends.extend(dns.unwrap_or_default());
        segment.site.faults = plan.packet_faults(&network.name);
        segment.site.reserved = context.reserved.clone();
        forwarder.apply(vec![segment.clone()]).await?;
        self.link.apply(context, &shell, &segment).await;

        let has_route_changed =
            self.route_watch.as_ref().is_some_and(ReachabilityWatch::has_changed)
                || (self.is_linked && !self.link.is_linked())
                || (self.reaches_nodes() && self.link.is_linked());
        if self.access.is_none() || has_route_changed {
            self.choose_access(context, &shell).await?;
            // The rules and the plan depend on the access.
            context.wake.now();
        }
        let Some(access) = self.access else { return Ok(()) };
        if self.reaches_nodes() {
            self.prober = None;
        } else if self.prober.is_none() {
            self.prober = Some(Prober::in_container(context.engine(), &helper.id).await?);
        }
        // With direct access the probes of pods come from the proxy's addresses too.
        let has_dns = context.environment.dns.is_some();
        if access == Access::Direct || has_dns || plan.uses_process_on(&network.name) {
            let search = self.connectivity_search.get_or_insert_with(|| {
                let (engine, network) = (context.engine().info.clone(), network.clone());
                if self.is_linked {
                    Job::start(&context.wake, connectivity::over_link(shell, network))
                } else {
                    Job::start(&context.wake, connectivity::find(shell, network, access, engine))
                }
            });
            if let Some(found) = search.take() {
                self.connectivity = Some(found);
                context.wake.now();
            }
        }
        if self.publishes {
            let path = context.path(access, self.is_linked);
            let proxy_uses_slots = self.connectivity.as_ref().is_some_and(|found| found.uses_slots);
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
            self.portmaps.apply(&slots, backends.collect(), context).await?;
        }
        Ok(())
    }

    async fn choose_access(&mut self, context: &NetworkContext, shell: &Shell) -> Result<()> {
        if let Some((access, reason)) = given_access(context.options(), &context.engine().info) {
            self.set_access(access, &reason, context).await;
            return Ok(());
        }
        let route::Probed { finding, answers, watch } = route::probe(shell, context).await?;
        let chosen = if answers { Ok(Access::Direct) } else { fall_back(context) };
        match chosen {
            Ok(access) => self.set_access(access, &finding, context).await,
            Err(error) if self.access.is_none() => return Err(unservable(to_failure(&error))),
            Err(error) => self.lost_route.raise(explain(&error)),
        }
        self.route_watch = Some(watch);
        Ok(())
    }

    async fn set_access(&mut self, access: Access, reason: &str, context: &NetworkContext) {
        let is_linked = access == Access::Direct && self.link.is_linked();
        if (self.access, self.is_linked) != (Some(access), is_linked) {
            let (network, options) = (&context.network, context.options());
            let by_link = is_linked.then(|| format!(" by the link {}", link_name(&network.id)));
            tracing::info!(
                "network {}: container forwarder ({}), {access} access{} ({reason})",
                network.name,
                self.reason,
                by_link.unwrap_or_default()
            );
            self.connectivity = None;
            self.connectivity_search = None;
            // A host port takes a portmap for LAN clients whom the source ranges admit, and not this machine.
            let serves_lan = is_linked && !options.listen_address.is_loopback();
            self.publishes = access != Access::Direct || options.port_mapping || serves_lan;
            if !self.publishes {
                std::mem::take(&mut self.portmaps).finish_starts().await;
            }
        }
        (self.access, self.is_linked) = (Some(access), is_linked);
        self.lost_route.clear();
        self.machine_addresses =
            route::machine_addresses(&context.network, self.access, &context.engine().info);
    }

    pub async fn audit(&mut self) -> Result<()> {
        // A name that did not resolve may do so by now.
        if self.connectivity.as_ref().is_some_and(|found| found.listen_addresses.is_empty()) {
            self.connectivity_search = None;
        }
        for container in self.forwarder.iter_mut().chain(self.portmaps.pools.values_mut()) {
            container.audit().await?;
        }
        self.link.audit().await
    }
}

/// Returns the access for a network that this machine has no route to, if this process may use it.
fn fall_back(context: &NetworkContext) -> Result<Access> {
    let access = unrouted_access(context.options(), &context.engine().info, &context.network)?;
    if access == Access::Tunnel {
        let name = &context.network.name;
        check_tunnel_privilege(&format!("this machine has no route to the network {name}"))?;
    }
    Ok(access)
}
