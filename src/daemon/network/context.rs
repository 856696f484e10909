//! What a network's task needs to know in one pass.

use std::net::IpAddr;
use std::sync::Arc;

use crate::daemon::environment::Environment;
use crate::daemon::state::Pass;
use crate::engine::{Engine, Helper};
use crate::error::to_failure;
use crate::forward::container::{HelperFactory, INTERFACE};
use crate::forward::{Role, Segment, Site};
use crate::model::{Access, EngineInfo, Front, Frontend, Inventory, Network, Owner, Port};
use crate::os;
use crate::plan::access::AccessPath;
use crate::plan::address::probe_address;
use crate::plan::{Options, Plan};
use crate::task::Wake;

pub struct NetworkContext {
    pub environment: Arc<Environment>,
    pub pass: Arc<Pass>,
    pub network: Network,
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

    pub fn factory(&self) -> HelperFactory {
        let images = match &self.options().forwarder_image {
            Some(image) => vec![image.clone()],
            None => self.pass.inventory.node_images(&self.network.name),
        };
        HelperFactory {
            engine: self.engine().clone(),
            network: self.network.clone(),
            inventory: self.pass.inventory.clone(),
            images,
            wake: self.wake.clone(),
        }
    }

    pub fn path(&self, access: Access) -> AccessPath<'_> {
        let own_container = self.engine().info.own_container.as_ref();
        AccessPath {
            access,
            subnets: &self.network.subnets,
            listen_address: self.options().listen_address,
            is_in_container: own_container.is_some_and(|own| !own.shares_host_network()),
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
    machine: Option<IpAddr>,
) -> Segment {
    let site = Site {
        nodes: inventory.node_addresses(&network.name),
        relays,
        machine: Vec::from_iter(machine),
        ..Site::new(
            Role::Container,
            INTERFACE,
            network.subnets.clone(),
            forwarder.addresses.clone(),
        )
    };
    let mut frontends = plan.frontends(&network.name);
    frontends.extend(probe_frontend(network));
    Segment { site, frontends }
}

/// Returns the network's bridge, if it is in our own network namespace.
pub fn local_bridge(network: &Network, engine: &EngineInfo) -> Option<String> {
    // Another engine on this machine may have a bridge with the same address.
    let may_be_bridge =
        |name: &str| name == network.bridge || (engine.is_podman() && name.contains("podman"));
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

pub fn unservable(error: &anyhow::Error) -> anyhow::Error {
    anyhow::Error::new(Unservable).context(to_failure(error))
}
