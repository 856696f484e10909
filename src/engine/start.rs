//! Starts one of our containers on a network, without taking an address that a node will need.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bollard::models::{
    ContainerCreateBody, EndpointIpamConfig, EndpointSettings, NetworkDisconnectRequest,
    NetworkingConfig, PortBinding,
};
use bollard::query_parameters::CreateContainerOptions;
use futures::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::helpers::body;
use super::{Engine, Helper, HelperRole, QUICK, SLOW, is_name_taken};
use crate::model::text::mac_address;
use crate::model::{
    Container, ContainerState, Family, Inventory, Network, PROBE_PORTS, PortmapRequest, octets,
};
use crate::task::within;

/// Docker Desktop lists a started container's ports late, and now and then never lists one.
const WHOLE_LISTING_WAIT: Duration = Duration::from_secs(3);
const LISTING_WAIT: Duration = Duration::from_secs(10);

pub struct HelperSpec {
    pub role: HelperRole,
    pub network: Network,
    /// The inventory knows which addresses the stopped nodes had.
    pub inventory: Arc<Inventory>,
    pub image: String,
    pub portmaps: Vec<PortmapRequest>,
    /// IPv4 addresses that no balancer has or will be given, for an engine that lets us choose.
    pub spare_addresses: Vec<IpAddr>,
}

impl Engine {
    /// The start runs to its end even if the caller gives up. Otherwise the engine could finish it
    /// just after a stop has listed the containers to remove.
    pub async fn start_helper(&self, spec: HelperSpec) -> Result<Helper> {
        let (engine, ports) = (self.clone(), spec.portmaps.len());
        let start = async move {
            match engine.info.is_podman() {
                true => engine.start_at_spare_address(&spec).await,
                false => engine.start_beside_nodes(&spec).await,
            }
        };
        let id = self.starts.spawn(start).await??;
        self.set_up(&id, self.wait_for_listing(&id, ports)).await
    }

    /// Waits until no container of ours is being started.
    pub async fn finish_starts(&self) {
        self.starts.close();
        self.starts.wait().await;
    }

    /// Podman gives out a subnet's addresses in turn, and so comes to those of the balancers. A
    /// chosen address takes no turn. Stopped nodes are owed nothing, because they get new ones.
    async fn start_at_spare_address(&self, spec: &HelperSpec) -> Result<String> {
        let helpers = self.helpers().await?;
        let is_free =
            |address: &&IpAddr| !helpers.iter().any(|own| own.addresses.contains(address));
        for address in spec.spare_addresses.iter().filter(is_free) {
            match self.start_under_free_name(spec, Some(*address)).await {
                // Another container has just taken it, or Podman 4 has not listed that one.
                Err(error) if error.to_string().contains(&format!("address {address} ")) => {}
                outcome => return outcome,
            }
        }
        self.start_under_free_name(spec, None).await
    }

    /// Docker gives out the lowest free address, and refuses a chosen one on kind's network. So
    /// placeholders take the stopped nodes' addresses until our container has its own.
    async fn start_beside_nodes(&self, spec: &HelperSpec) -> Result<String> {
        let name = &spec.network.name;
        let mut inventory = self.present_inventory(spec).await?;
        // A node that started now would find a placeholder on its address.
        let mut holds = Vec::new();
        for node in stopped_nodes(&inventory, name) {
            holds.push(self.hold(&node.id).await);
        }
        if !holds.is_empty() {
            // A node may have started while its hold was awaited.
            inventory = self.present_inventory(spec).await?;
        }
        let network = inventory.networks.get(name).context("the network has gone")?;
        let owed = network.addresses_owed(&stopped_nodes(&inventory, name));

        let placeholder =
            || self.create_and_start(None, body(HelperRole::Placeholder, name, &spec.image));
        let (placeholders, failures): (Vec<_>, Vec<_>) =
            join_all((0..owed).map(|_| placeholder())).await.into_iter().partition_result();
        let started = match failures.into_iter().next() {
            Some(failure) => Err(failure),
            None => self.start_under_free_name(spec, None).await,
        };
        join_all(placeholders.iter().map(|id| self.remove_container(id))).await;
        started
    }

    /// Includes the clusters that are not served, whose nodes need their addresses too.
    async fn present_inventory(&self, spec: &HelperSpec) -> Result<Inventory> {
        let mut inventory = self.inventory_of(|_| true).await?;
        inventory.keep_identities(&spec.inventory);
        Ok(inventory)
    }

    async fn start_under_free_name(
        &self,
        spec: &HelperSpec,
        address: Option<IpAddr>,
    ) -> Result<String> {
        let stem = spec.role.name_on(&spec.network.name);
        let taken = self.helpers().await?;
        let names =
            std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
        // A pool of each protocol and family may be starting at this moment.
        for name in names.filter(|name| taken.iter().all(|helper| helper.name != *name)).take(5) {
            match self.create_and_start(Some(name), forwarding_body(spec, address)).await {
                Err(error) if is_name_taken(&error) => {}
                outcome => return outcome,
            }
        }
        anyhow::bail!("other containers have the name {stem}, and the ones after it")
    }

    pub(super) async fn create_and_start(
        &self,
        name: Option<String>,
        body: ContainerCreateBody,
    ) -> Result<String> {
        let network = body.host_config.as_ref().and_then(|host| host.network_mode.clone());
        let options = CreateContainerOptions { name: name.clone(), ..Default::default() };
        let id = within(SLOW, self.docker.create_container(Some(options), body)).await?.id;
        let start = within(SLOW, self.docker.start_container(&id, None));
        if let Err(error) = self.set_up(&id, start).await {
            // Docker leaks the endpoint of a container that ends while the engine starts.
            if error.to_string().contains("already exists in network")
                && let Some((network, container)) = network.zip(name)
            {
                let leaked = NetworkDisconnectRequest { container, force: Some(true) };
                within(QUICK, self.docker.disconnect_network(&network, leaked)).await.ok();
            }
            return Err(error);
        }
        Ok(id)
    }

    /// Returns the container with as many of its `ports` as the engine comes to list.
    async fn wait_for_listing(&self, id: &str, ports: usize) -> Result<Helper> {
        let started = Instant::now();
        loop {
            let mut helpers = self.helpers().await?.into_iter();
            let helper = helpers
                .find(|helper| helper.id == id && helper.running)
                .context("it ended at once")?;
            let listed = helper.portmaps.len();
            if listed >= ports || (listed > 0 && started.elapsed() > WHOLE_LISTING_WAIT) {
                return Ok(helper);
            }
            ensure!(started.elapsed() < LISTING_WAIT, "the engine published 0 of {ports} ports");
            sleep(Duration::from_millis(100)).await;
        }
    }
}

fn stopped_nodes<'a>(inventory: &'a Inventory, network: &'a str) -> Vec<&'a Container> {
    inventory.containers_on(network).filter(|node| node.state == ContainerState::Stopped).collect()
}

fn forwarding_body(spec: &HelperSpec, address: Option<IpAddr>) -> ContainerCreateBody {
    let mut body = body(spec.role, &spec.network.name, &spec.image);
    let binding = |request: &PortmapRequest| {
        let binding = PortBinding {
            host_ip: Some(request.family.loopback().to_string()),
            host_port: Some(request.outside.map(|port| port.to_string()).unwrap_or_default()),
        };
        (request.inside.to_string(), Some(vec![binding]))
    };
    let host = body.host_config.get_or_insert_default();
    host.cap_add = Some(vec!["NET_ADMIN".to_owned()]);
    host.sysctls = Some(sysctls(spec.role, &spec.network));
    host.port_bindings = Some(spec.portmaps.iter().map(binding).collect());
    body.exposed_ports =
        Some(spec.portmaps.iter().map(|request| request.inside.to_string()).collect());
    body.networking_config = address.map(|address| at_address(&spec.network.name, address));
    body
}

pub(super) fn at_address(network: &str, address: IpAddr) -> NetworkingConfig {
    let ipam = EndpointIpamConfig { ipv4_address: Some(address.to_string()), ..Default::default() };
    // With a new MAC address, a stale neighbour entry would hide the container for 8 s.
    let mac_address = Some(mac_address([0x02, 0x6b].into_iter().chain(octets(address))));
    let endpoint = EndpointSettings { ipam_config: Some(ipam), mac_address, ..Default::default() };
    NetworkingConfig { endpoints_config: Some([(network.to_owned(), endpoint)].into()) }
}

/// `/proc/sys` is read-only inside a container that is not privileged, so all of it is set here.
fn sysctls(role: HelperRole, network: &Network) -> HashMap<String, String> {
    let probe_ports = format!("{} {}", PROBE_PORTS.start(), PROBE_PORTS.end());
    let own_connections: &[_] = if role == HelperRole::Forwarder {
        // All are probes. One retry ends that of a dead node after 3 s, and with it the shell that runs it.
        &[("ipv4.ip_local_port_range", probe_ports.as_str()), ("ipv4.tcp_syn_retries", "1")]
    } else {
        // Rootless Podman dials each client's connection from inside the container. Without this,
        // each would keep its source port for a minute after its end.
        &[("ipv4.tcp_tw_reuse", "1")]
    };
    let settings = [
        ("ipv4.ip_forward", "1"),
        ("ipv4.conf.all.accept_local", "1"),
        ("ipv4.conf.all.src_valid_mark", "1"),
        ("ipv4.conf.all.arp_notify", "1"),
        ("ipv6.conf.all.forwarding", "1"),
        ("ipv6.conf.all.proxy_ndp", "1"),
        ("ipv6.conf.all.ndisc_notify", "1"),
        // A packet that conntrack takes to be out of its window is not translated, so the container
        // itself would answer it with a reset. That judgement is better left to the two ends.
        ("netfilter.nf_conntrack_tcp_be_liberal", "1"),
        // A UDP refusal is an ICMP message, of which each client would get one a second.
        ("ipv4.icmp_ratelimit", "0"),
        ("ipv6.icmp.ratelimit", "0"),
        // Every packet leaves by the link that it came on, and no sender may take the short cut.
        ("ipv4.conf.all.send_redirects", "0"),
        ("ipv4.conf.default.send_redirects", "0"),
        // Until duplicate address detection ends, the container cannot forward IPv6.
        ("ipv6.conf.default.accept_dad", "0"),
        // A container inherits these from the machine, and would then not answer ARP for its routes.
        ("ipv4.conf.all.arp_ignore", "0"),
        ("ipv4.conf.default.arp_ignore", "0"),
        ("ipv4.conf.all.arp_filter", "0"),
        ("ipv4.conf.default.arp_filter", "0"),
    ];
    let has_ipv6 = network.subnets.iter().any(|subnet| subnet.family() == Family::V6);
    let all = settings.iter().chain(own_connections).copied();
    let wanted = all.filter(|(name, _)| has_ipv6 || !name.starts_with("ipv6"));
    wanted.map(|(name, value)| (format!("net.{name}"), value.to_owned())).collect()
}
