//! Where a name leads that an ExternalName or a URL has: to a Service, to this machine, or elsewhere.
//!
//! A manifest must reach no more of this machine through the proxy than its pod could by itself.

use std::net::{IpAddr, SocketAddr};

use super::planner::ProxyPlanner;
use crate::model::{Cadence, Family, Health, ObjectName, Probe, ProbeResult, Reason, normal_host};
use crate::plan::inputs::Phase;
use crate::plan::limits;
use crate::plan::memo::UpstreamHost;
use crate::plan::pod_health::Pod;

const THIS_MACHINE: [&str; 2] = ["host.docker.internal", "host.containers.internal"];

fn refused(message: String) -> Health {
    Health::failing(Reason::EndpointRefused.because(message))
}

impl ProxyPlanner<'_> {
    /// Returns the addresses from which this machine, and whatever relays for it, reach the proxy.
    pub fn own_addresses(&mut self) -> Vec<IpAddr> {
        let forwarding = self.context.forwarding;
        let mut own = Vec::from_iter(self.context.network.gateways());
        own.extend(forwarding.masquerades_as.iter().chain(self.reads.machine_addresses()));
        if let Some(connectivity) = &forwarding.proxy {
            let addresses = connectivity.listen_addresses.iter();
            own.extend(addresses.flat_map(|address| [address.target, address.listen]));
        }
        own
    }

    /// Reads a name as a pod of this namespace would have it resolved.
    pub fn target_of(&mut self, name: &str, namespace: &str) -> UpstreamHost {
        let name = normal_host(name.trim());
        let (service, is_certain) = match Vec::from_iter(name.splitn(4, '.'))[..] {
            [service, namespace, "svc"] | [service, namespace, "svc", "cluster.local"] => {
                (Some(ObjectName::new(namespace, service)), true)
            }
            // The cluster may have another domain.
            [service, namespace] | [service, namespace, "svc", _] => {
                (Some(ObjectName::new(namespace, service)), false)
            }
            [service] => (Some(ObjectName::new(namespace, service)), false),
            _ => (None, false),
        };
        let service = service.filter(|service| is_certain || self.reads.service(service).is_some());
        service.map_or_else(|| UpstreamHost::External(name.into()), UpstreamHost::Service)
    }

    /// Returns the servers that a name stands for, in one list for each family.
    pub(super) fn external_servers(
        &mut self,
        name: &str,
        port: u16,
    ) -> Result<[Vec<Pod>; 2], Health> {
        let gateways = Vec::from_iter(self.context.network.gateways());
        let addresses = match name.parse() {
            Ok(address) => vec![address],
            Err(_) if THIS_MACHINE.contains(&name) => gateways.clone(),
            Err(_) => match self.reads.resolve(name).ok_or(Health::UNOBSERVED)? {
                Ok(addresses) => addresses.clone(),
                Err(cause) => {
                    let message = format!("cannot resolve {name}: {cause}");
                    return Err(Health::failing(Reason::EndpointNotResolved.because(message)));
                }
            },
        };
        let addresses = if addresses.iter().any(|address| gateways.contains(address)) {
            vec![self.this_machine(port)?]
        } else {
            addresses.iter().try_for_each(|address| self.check_external(name, *address))?;
            addresses
        };
        Ok(Family::BOTH.map(|family| {
            let own = addresses
                .iter()
                .filter(|address| family.holds(**address))
                .take(limits::ADDRESSES_PER_NAME);
            own.map(|address| Pod::external(name, SocketAddr::new(*address, port))).collect()
        }))
    }

    fn check_external(&mut self, name: &str, address: IpAddr) -> Result<(), Health> {
        let address = address.to_canonical();
        let is_own = self.own_addresses().contains(&address);
        let is_foreign = self.context.nodes.is_of_another_cluster(address);
        let kind = (self.context.ours.why_no_backend(address, &mut self.reads))
            .or(is_own.then_some("one of this machine's addresses"))
            .or(is_foreign.then_some("another cluster's node"));
        kind.map_or(Ok(()), |kind| {
            Err(refused(format!(
                "{name} leads to {address}, {kind}, so nothing is sent there; for a server on this machine, use {}",
                THIS_MACHINE[0]
            )))
        })
    }

    /// Returns the address at which containers reach this machine, once it is known that they may reach the port.
    fn this_machine(&mut self, port: u16) -> Result<IpAddr, Health> {
        let forwarding = self.context.forwarding;
        let connectivity = forwarding.proxy.as_ref().filter(|_| forwarding.phase == Phase::Serving);
        let addresses = &connectivity.ok_or(Health::UNOBSERVED)?.machine;
        let address = (addresses.iter().min().copied()).ok_or_else(|| {
            refused("the engine gives its containers no address for this machine".to_owned())
        })?;
        // There a request would count as this machine's own, and pass the source ranges.
        if self.reads.is_proxy_port(port) {
            return Err(refused(format!("port {port} of this machine is the proxy's own")));
        }
        // A forwarder container dials as any container does. The host forwarder's connection would
        // come over loopback, past the firewall, so a node must get through first.
        if !forwarding.probes_from_nodes {
            return Ok(address);
        }
        let node =
            self.context.nodes.one_that_answers(Family::of(address)).ok_or(Health::UNOBSERVED)?;
        let server = SocketAddr::new(address, port);
        match self.reads.probe(Probe::FromNode(node, server), Cadence::EverySecond) {
            None => Err(Health::UNOBSERVED),
            Some(ProbeResult::Up) => Ok(address),
            Some(failure) => Err(Health::failing(Reason::NoAnswer.because(format!(
                "from the kind network, this machine's {server} {}; have the server listen on that address or on \
                 0.0.0.0, and let the firewall admit {} there",
                failure.words(),
                self.context.network.bridge
            )))),
        }
    }
}
