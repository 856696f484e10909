//! How a network is served: by this machine's kernel, or by a container.

use anyhow::Result;

use super::container::ContainerServing;
use super::context::{NetworkContext, bridge_site, local_bridge, unservable};
use super::portmaps::Portmaps;
use crate::access::alias;
use crate::daemon::state::{Applied, NetworkState};
use crate::engine::HelperRole;
use crate::error::to_failure;
use crate::forward::routing::Route;
use crate::forward::{Segment, host};
use crate::model::{
    Access, Failure, ForwarderKind, Front, Frontends, Network, ProxyConnectivity, Vantage,
};
use crate::plan::access::choice::{ForwarderChoice, choose_forwarder};
use crate::plan::access::{AccessFacts, AccessPlan, SlotStatus};
use crate::plan::address::namespace_address;
use crate::plan::{Forwarding, Phase};
use crate::probe::Prober;

pub enum Serving {
    /// No forwarder has been chosen yet.
    Undecided,
    /// The machine task programs the bridge, and the access is always direct.
    Host {
        bridge: String,
        connectivity: ProxyConnectivity,
    },
    Container(Box<ContainerServing>),
}

impl Serving {
    pub fn access(&self) -> Option<Access> {
        match self {
            Self::Undecided => None,
            Self::Host { .. } => Some(Access::Direct),
            Self::Container(container) => container.access,
        }
    }

    pub fn forwarding(&self) -> Forwarding {
        match self {
            Self::Undecided => Forwarding { phase: Phase::Starting, ..Forwarding::default() },
            Self::Host { connectivity, .. } => Forwarding {
                probes_from_machine: Some(Vantage::Machine),
                probes_from_nodes: true,
                proxy: Some(connectivity.clone()),
                ..Forwarding::default()
            },
            Self::Container(container) => container.forwarding(),
        }
    }

    /// Tells whether it has both a forwarder and an access.
    pub fn is_ready(&self) -> bool {
        self.forwarding().phase == Phase::Serving
    }

    pub fn container_mut(&mut self) -> Option<&mut ContainerServing> {
        if let Self::Container(container) = self { Some(container) } else { None }
    }

    pub fn portmaps(&self) -> Option<&Portmaps> {
        let Self::Container(container) = self else { return None };
        container.publishes.then_some(&container.portmaps)
    }

    pub fn uses(&self, role: HelperRole) -> bool {
        match (role, self) {
            (HelperRole::Forwarder, Self::Container(container)) => container.forwarder.is_some(),
            (HelperRole::Portmap, _) => self.portmaps().is_some(),
            (HelperRole::Reservation, _) => true,
            _ => false,
        }
    }

    /// Gets a forwarder ready, and returns what containers of an earlier process serve.
    pub async fn prepare(&mut self, context: &NetworkContext) -> Result<Frontends> {
        if let Self::Undecided = self {
            *self = Self::choose(context).await?;
            if let Self::Host { .. } = self {
                return Ok(served_by_containers(context).await);
            }
        }
        match self.container_mut() {
            Some(container) => container.prepare(context).await,
            None => Ok(Frontends::new()),
        }
    }

    /// Takes over the portmap containers that are running. This waits for those that are starting.
    pub async fn adopt_portmaps(&mut self, context: &NetworkContext) -> Result<()> {
        match self.container_mut().filter(|container| container.publishes) {
            Some(container) => container.portmaps.adopt(context).await,
            None => Ok(()),
        }
    }

    /// Programs the network's containers. The machine task does the rest.
    pub async fn apply(&mut self, context: &NetworkContext) -> Result<()> {
        let Some(container) = self.container_mut() else { return Ok(()) };
        container.apply(context).await
    }

    async fn choose(context: &NetworkContext) -> Result<Self> {
        let network = &context.network;
        let bridge = || usable_bridge(context);
        match choose_forwarder(context.options(), &context.engine().info, bridge)? {
            ForwarderChoice::Host { bridge } => {
                tracing::info!(
                    "network {}: host forwarder ({bridge} is here, and nftables works), direct access",
                    network.name
                );
                let connectivity = ProxyConnectivity::on_link(network.gateways());
                Ok(Self::Host { bridge, connectivity })
            }
            ForwarderChoice::Container { reason } => {
                if context.environment.host_problem.is_some() {
                    check_no_host_leftovers(network).await?;
                }
                Ok(Self::Container(Box::new(ContainerServing::new(reason, context))))
            }
        }
    }

    /// Says how far the pass has been carried out, and what is left for the machine task to do.
    pub fn describe(&self, context: &NetworkContext, last: &NetworkState) -> NetworkState {
        let (access, forwarding) = (self.access(), self.forwarding());
        // Slots come and go by themselves, so with portmaps every balancer is looked at.
        let is_alike =
            self.portmaps().is_none() && last.access == access && last.forwarding == forwarding;
        let earlier = last.applied.as_ref().filter(|_| is_alike);
        let mut plan = earlier.map(|earlier| earlier.access.clone()).unwrap_or_default();
        self.provision(context, &mut plan);

        let applied = Some(Applied { pass: context.pass.clone(), access: plan });
        let dns = forwarding.proxy.as_ref().and_then(|proxy| context.dns_frontends(proxy));
        let dns_fronts = dns.as_ref().map(|dns| dns.keys().map(Front::socket).collect());
        let mut state =
            NetworkState { access, forwarding, applied, dns_fronts, ..NetworkState::default() };
        match self {
            Self::Undecided => {}
            Self::Host { bridge, .. } => {
                state.forwarder = Some(ForwarderKind::Host);
                state.prober = Some(Prober::Local);
                state.host_segment = Some(bridge_segment(context, bridge, dns.unwrap_or_default()));
            }
            Self::Container(container) => {
                state.forwarder = Some(ForwarderKind::Container);
                state.prober = container.prober();
                state.failure = container.lost_route.text().map(str::to_owned);
                if let Some(forwarder) = &container.forwarder {
                    state.shell = Some(forwarder.kernel().shell.clone());
                    state.rejected_addresses = forwarder.rejected_addresses().clone();
                    state.rejected_addresses.extend(container.link.clashes.clone());
                }
            }
        }
        state
    }

    fn provision(&self, context: &NetworkContext, access: &mut AccessPlan) {
        let portmaps = self.portmaps();
        let published = portmaps.map(|portmaps| portmaps.slots.by_front()).unwrap_or_default();
        let broken = portmaps.map(Portmaps::broken_slots).unwrap_or_default();
        let slot_of = |front: &Front| match (portmaps, published.get(front)) {
            (None, _) => SlotStatus::NotNeeded,
            (Some(_), Some(portmap)) => match broken.get(portmap) {
                Some(cause) => SlotStatus::Broken(*portmap, cause.clone()),
                None => SlotStatus::Published(*portmap),
            },
            (Some(portmaps), None) => {
                portmaps.missing(front, &context.engine().info, &context.network.name)
            }
        };
        let is_linked = matches!(self, Self::Container(container) if container.is_linked);
        let facts = AccessFacts {
            path: self.access().map(|access| context.path(access, is_linked)),
            is_ready: self.is_ready(),
            slot_of: &slot_of,
            proxy_uses_slots: self.forwarding().proxy.map(|connectivity| connectivity.uses_slots),
        };
        access.follow(&context.pass.plan, &context.network.name, &facts);
    }
}

/// A container that cannot be read is no reason not to serve: it is about to be removed.
async fn served_by_containers(context: &NetworkContext) -> Frontends {
    let survivors = context.engine().survivors(&context.network.name, HelperRole::Forwarder);
    let mut served = Frontends::new();
    for helper in survivors.await.unwrap_or_default() {
        if let Ok(mut forwarder) = context.attach(helper).await {
            served.extend(forwarder.read_back().await.unwrap_or_default());
        }
    }
    served
}

fn bridge_segment(context: &NetworkContext, bridge: &str, dns: Frontends) -> Segment {
    let network = &context.network;
    let site = bridge_site(&context.pass.inventory, network, bridge);
    let mut segment = Segment { site, frontends: context.pass.plan.frontends(&network.name) };
    segment.frontends.extend(dns);
    segment.site.faults = context.pass.plan.packet_faults(&network.name);
    segment.site.reserved = context.reserved.clone();
    if !segment.proxy_sockets().is_empty() {
        let address_in = |subnet| namespace_address(network, subnet, &segment.frontends);
        segment.site.proxy_namespace = network.subnets.iter().filter_map(address_in).collect();
    }
    segment
}

fn usable_bridge(context: &NetworkContext) -> Result<String, Failure> {
    let network = &context.network;
    let bridge = local_bridge(network, &context.engine().info).ok_or_else(|| {
        Failure::new(
            format!("the bridge of the network {} is not in this network namespace", network.name),
            "use `--forwarder container`",
        )
    })?;
    if !alias::is_permitted() && context.options().forwarder.is_none() {
        // This is the usual way to run without privileges, so it must not read as a failure.
        return Err(Failure::new("kindlb runs without root", ""));
    }
    if let Some(problem) = &context.environment.host_problem {
        return Err(problem.clone());
    }
    crate::daemon::local::check_bridge(&bridge).map_err(|error| to_failure(&error))?;
    Ok(bridge)
}

/// The routes of an earlier host forwarder would keep this machine's traffic from the container.
async fn check_no_host_leftovers(network: &Network) -> Result<()> {
    let is_on_network = |route: &Route| match route {
        Route::Local { source: Some(own), .. } => network.gateways().any(|gateway| gateway == *own),
        _ => false,
    };
    if host::installed_routes().await.unwrap_or_default().iter().any(is_on_network) {
        return Err(unservable(Failure::new(
            format!(
                "an earlier kindlb left routes and rules for the network {} on this machine, and this one may not remove them",
                network.name
            ),
            "run `sudo kindlb cleanup`, or `sudo kindlb`",
        )));
    }
    Ok(())
}
