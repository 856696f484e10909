//! Finds out whether this machine has a route to the forwarder container.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::context::{NetworkContext, probe_frontend, takes_link};
use crate::access::ReachabilityWatch;
use crate::forward::Name;
use crate::forward::container::Shell;
use crate::model::{Access, EngineInfo, Family, Front, LinkEnd, Network, Placement};
use crate::os;
use crate::plan::address::probe_address;
use crate::task::Backoff;

/// The probe is repeated, because routes come and go with VPNs and with the runtime's settings.
const INTERVAL: Duration = Duration::from_secs(5);

pub struct Probed {
    /// The probe's result, for the log.
    pub finding: String,
    pub answers: bool,
    pub watch: ReachabilityWatch,
}

/// The forwarder's counter confirms that the reset came from it, and not from a VPN or a firewall.
pub async fn probe(shell: &Shell, context: &NetworkContext) -> Result<Probed> {
    let (front, frontend) =
        probe_frontend(&context.network).context("the network has no free address to probe")?;
    let name = Name::of_frontend(&frontend.owner, &front);
    let before = shell.counters().await?.remove(&name);
    let target = Target::new(front, &context.network, &context.engine().info);
    let refused = target.is_refused().await;
    let counted = shell.counters().await?.remove(&name) > before;
    let answers = refused && counted;
    let outcome = match answers {
        true => "answers",
        false if target.has_route().await => "does not answer",
        false => "has no route of its own",
    };
    let (retries, check) = (Backoff::new(INTERVAL, INTERVAL), move || target.is_refused());
    let watch = ReachabilityWatch::start(refused, INTERVAL, retries, context.wake.clone(), check);
    Ok(Probed { finding: format!("{} {outcome}", front.address), answers, watch })
}

/// Returns the addresses by which the forwarder knows this machine, apart from the network's gateway.
pub fn machine_addresses(
    network: &Network,
    access: Option<Access>,
    engine: &EngineInfo,
) -> Vec<IpAddr> {
    let linked = Family::BOTH.map(|family| LinkEnd::Machine.address(family));
    let mut addresses = Vec::from_iter(linked.into_iter().filter(|_| takes_link(engine)));
    if access == Some(Access::Direct) && engine.own_container.is_none() {
        let source = probe_address(network).and_then(os::source_towards);
        let is_gateway = |own: &IpAddr| network.gateways().any(|gateway| gateway == *own);
        addresses.extend(source.filter(|own| !is_gateway(own) && !linked.contains(own)));
    }
    addresses
}

/// The port that is probed.
#[derive(Clone, Copy)]
struct Target {
    socket: SocketAddr,
    /// The minimum prefix length of a route that the probe may take.
    prefix: u8,
}

impl Target {
    fn new(front: Front, network: &Network, engine: &EngineInfo) -> Self {
        let subnet = network.subnets.iter().find(|subnet| subnet.contains(front.address));
        let prefix = match subnet {
            // Any route may lead to a remote engine, and a tunnel is not an option there.
            _ if engine.remote_host().is_some() => 0,
            // OrbStack adds its own routes, so only the default route can be ruled out.
            _ if engine.placement == Placement::RoutedVm => 1,
            subnet => subnet.map_or(0, |subnet| subnet.prefix.prefix_len()),
        };
        Self { socket: front.socket(), prefix }
    }

    async fn has_route(self) -> bool {
        os::has_route_within(self.socket.ip(), self.prefix).await
    }

    /// The forwarder answers with a reset.
    async fn is_refused(self) -> bool {
        if !self.has_route().await {
            return false;
        }
        // Long enough for one lost SYN, and for Windows, which sends three before it reports a refusal.
        let outcome = timeout(Duration::from_millis(2500), TcpStream::connect(self.socket)).await;
        matches!(outcome, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

pub async fn is_routed(network: &Network, engine: &EngineInfo) -> bool {
    let Some((front, _)) = probe_frontend(network) else { return false };
    Target::new(front, network, engine).is_refused().await
}
