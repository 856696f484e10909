//! What a network's task needs to know in one pass, and how it gets a container from that.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;

use crate::daemon::environment::Environment;
use crate::daemon::state::Pass;
use crate::engine::{Engine, Helper, HelperRole, HelperSpec, is_not_found};
use crate::error::describe;
use crate::forward::container::{ContainerKernel, UnsuitableImage, unsuitable_image};
use crate::forward::{CONTAINER_INTERFACE, Forwarder, Role, Segment, Site};
use crate::model::{
    Access, DNS_PURPOSE, EngineInfo, Failure, Family, Front, Frontend, Frontends, Inventory,
    ListenAddress, Network, Owner, Placement, Port, PortmapRequest, ProxyConnectivity, is_on_link,
};
use crate::os;
use crate::plan::access::AccessPath;
use crate::plan::address::{AddressSpace, Reach, private_addresses, probe_address};
use crate::plan::{Options, Plan};
use crate::task::Wake;

/// A new container tries so many addresses before it leaves the choice to the engine.
const SPARE_ADDRESSES: usize = 16;

pub type Container = Forwarder<ContainerKernel>;

#[derive(Clone)]
pub struct NetworkContext {
    pub environment: Arc<Environment>,
    pub pass: Arc<Pass>,
    pub network: Network,
    /// The balancers' addresses that have a [reservation](super::reservations).
    pub reserved: BTreeMap<IpAddr, String>,
    /// Wakes the network's task.
    pub wake: Wake,
}

impl NetworkContext {
    pub fn options(&self) -> &Options {
        &self.environment.options
    }

    pub fn engine(&self) -> &Engine {
        &self.environment.engine
    }

    /// Returns the images that our containers may run, with the best first.
    pub fn images(&self) -> Vec<String> {
        match &self.options().forwarder_image {
            Some(image) => vec![image.clone()],
            None => self.pass.inventory.node_images(&self.network.name),
        }
    }

    /// Starts a container from the first image that has the tools.
    pub async fn start(&self, role: HelperRole, portmaps: &[PortmapRequest]) -> Result<Container> {
        let mut outcome = Err(unsuitable_image("no node has an image"));
        for image in self.images() {
            let (network, inventory) = (self.network.clone(), self.pass.inventory.clone());
            let (portmaps, spare_addresses) = (portmaps.to_vec(), self.spare_addresses());
            let spec = HelperSpec { role, network, inventory, image, portmaps, spare_addresses };
            outcome = self.start_from(spec).await;
            if !outcome.as_ref().is_err_and(|error| error.is::<UnsuitableImage>()) {
                break;
            }
        }
        outcome
    }

    /// Returns the lowest free addresses that are in no pool, and that no balancer has asked for.
    fn spare_addresses(&self) -> Vec<IpAddr> {
        let (network, all) = (&self.network, &self.pass.inventory.networks);
        let space =
            AddressSpace::new(network, all, &self.options().settings.pools, Reach::SubnetsOnly);
        let balancers = self.pass.plan.balancers_on(&network.name);
        let in_use: HashSet<_> = balancers.flat_map(|balancer| &balancer.addresses).collect();
        let is_spare = |address: &IpAddr| {
            space.why_unusable(*address).is_none()
                && !space.in_pool(*address)
                && !in_use.contains(address)
        };
        let hosts = network.dynamic_range.iter().flat_map(IpNet::hosts);
        hosts.filter(is_spare).take(SPARE_ADDRESSES).collect()
    }

    async fn start_from(&self, spec: HelperSpec) -> Result<Container> {
        let helper = self.engine().start_helper(spec).await.map_err(|error| {
            let cause = describe(&error);
            let lacks_bash = cause.contains("executable file") || cause.contains("\"bash\"");
            if is_not_found(&error) || lacks_bash {
                unsuitable_image(&cause)
            } else {
                error.context("cannot start a container")
            }
        })?;
        self.engine().set_up(&helper.id, self.attach(helper.clone())).await
    }

    pub async fn attach(&self, helper: Helper) -> Result<Container> {
        ContainerKernel::attach(self.engine(), helper, self.wake.clone()).await.map(Forwarder::new)
    }

    /// Returns the frontends that lead pods to the DNS server, or `None` without `--dns`.
    pub fn dns_frontends(&self, connectivity: &ProxyConnectivity) -> Option<Frontends> {
        let server = &self.environment.dns.as_ref()?.server;
        let taken = self.pass.plan.frontends(&self.network.name);
        let frontend = |&ListenAddress { target, listen }: &ListenAddress| {
            let mut fronts = private_addresses(&self.network, Family::of(target))
                .map(|address| Front { address, port: Port::tcp(53) });
            let front = fronts.find(|front| !taken.contains_key(front))?;
            let socket = (target, server.port_for_clusters(listen).ok()?).into();
            Some((front, Frontend::plain(&Owner::system(DNS_PURPOSE), [socket])))
        };
        let reachable = connectivity.listen_addresses.iter().filter(|_| !connectivity.is_rootless);
        Some(reachable.filter_map(frontend).collect())
    }

    pub fn path(&self, access: Access, is_linked: bool) -> AccessPath<'_> {
        let own_container = self.engine().info.own_container.as_ref();
        AccessPath {
            access,
            is_linked,
            subnets: &self.network.subnets,
            listen_address: self.options().listen_address,
            is_in_container: own_container.is_some_and(|own| !own.shares_host_network),
        }
    }
}

pub fn bridge_site(inventory: &Inventory, network: &Network, bridge: &str) -> Site {
    Site {
        nodes: inventory.node_addresses(&network.name),
        ..Site::new(Role::Bridge, bridge, network.subnets.clone(), network.gateways().collect())
    }
}

/// Returns the site and the frontends that the network's forwarder container must serve. It does
/// not judge the `relays` and this `machine` by their own addresses.
pub fn container_segment(
    inventory: &Inventory,
    network: &Network,
    plan: &Plan,
    forwarder: &Helper,
    relays: Vec<IpAddr>,
    machine: Vec<IpAddr>,
) -> Segment {
    let own = forwarder.addresses.clone();
    let site = Site {
        nodes: inventory.node_addresses(&network.name),
        relays,
        takes_link: machine.iter().copied().any(is_on_link),
        machine,
        ..Site::new(Role::Container, CONTAINER_INTERFACE, network.subnets.clone(), own)
    };
    let mut frontends = plan.frontends(&network.name);
    frontends.extend(probe_frontend(network));
    Segment { site, frontends }
}

/// On other systems a rootless engine is in a VM.
pub fn takes_link(engine: &EngineInfo) -> bool {
    os::CAN_SHARE_KERNEL
        && engine.placement == Placement::ROOTLESS
        && engine.own_container.is_none()
}

/// Returns the network's bridge, if it is in our own network namespace.
pub fn local_bridge(network: &Network, engine: &EngineInfo) -> Option<String> {
    // Another engine on this machine may have a bridge with the same address. Podman does not say
    // what its own is called, and a rootless and a rootful one choose the same names and subnets.
    let is_local_podman = engine.is_podman() && engine.placement == Placement::Unknown;
    let may_be_bridge =
        |name: &str| name == network.bridge || (is_local_podman && name.contains("podman"));
    let is_bridge = |entry: &os::LocalAddress| {
        network.gateways().any(|gateway| gateway == entry.address)
            && may_be_bridge(&entry.interface)
    };
    crate::daemon::local::addresses().ok()?.into_iter().find(is_bridge).map(|entry| entry.interface)
}

/// Returns a port that the forwarder counts and refuses.
pub fn probe_frontend(network: &Network) -> Option<(Front, Frontend)> {
    let front = Front { address: probe_address(network)?, port: Port::tcp(9) };
    Some((front, Frontend::plain(&Owner::system("probe"), [])))
}

/// Marks an error that retrying cannot fix: it takes other flags or privileges.
#[derive(Debug, thiserror::Error)]
#[error("")]
pub struct Unservable;

pub fn unservable(cause: Failure) -> anyhow::Error {
    anyhow::Error::new(Unservable).context(cause)
}
