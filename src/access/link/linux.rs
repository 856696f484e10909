//! Makes the link, and keeps its routes and the proxy's listeners at its far end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressScope, CacheInfo};
use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage};
use nix::libc::{ENODEV, ESRCH};
use rtnetlink::{LinkMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};

use crate::access::{alias, inner_listener};
use crate::handover::Handover;
use crate::model::{Family, LINK_INTERFACE, LinkEnd};
use crate::os;
use crate::os::rtnl::{self, Rtnl};
use crate::task::Task;

/// Both ends have this address and no ARP, so each sends to the other with no neighbour discovery.
/// This is a stored format.
const MAC: [u8; 6] = *b"\x02kindl";
/// This machine takes nothing from the link but replies from the addresses that it routes there.
const MACHINE_SYSCTLS: [(&str, &str); 6] = [
    ("ipv4/conf/{}/forwarding", "0"),
    ("ipv4/conf/{}/rp_filter", "1"),
    ("ipv4/conf/{}/accept_redirects", "0"),
    ("ipv6/conf/{}/accept_ra", "0"),
    ("ipv6/conf/{}/accept_redirects", "0"),
    ("ipv6/conf/{}/disable_ipv6", "0"),
];

pub struct Link {
    name: String,
    index: u32,
    machine: Rtnl,
    /// The forwarder container's network namespace.
    namespace: File,
    routes: BTreeSet<IpAddr>,
    listeners: BTreeMap<SocketAddr, Task>,
}

impl Link {
    /// Adopts or makes the link to the namespace that has this boot ID and inode.
    pub async fn open(name: &str, target: (String, u64), families: &[Family]) -> Result<Self> {
        let namespace = find_namespace(target)?;
        let inside = os::in_network_namespace(&namespace, || Ok(Rtnl::open()));
        let inside = inside.context("entering its namespace takes CAP_SYS_ADMIN")??;
        let machine = Rtnl::open()?;
        if inside.link(LINK_INTERFACE).await.is_err() {
            // A connection may keep the namespace of an earlier container alive, and so its link.
            remove_links(name).await?;
            let mtu = inside.link("eth0").await?.mtu;
            let added = add_pair(&machine, name, &namespace, mtu).await;
            added.with_context(|| format!("cannot add the veth {name}"))?;
        }

        let has_ipv6 = families.contains(&Family::V6);
        for (setting, value) in MACHINE_SYSCTLS {
            let path = format!("/proc/sys/net/{}", setting.replace("{}", name));
            let written = fs::write(&path, value).with_context(|| format!("cannot write {path}"));
            // A kernel without IPv6 has no such files.
            if has_ipv6 || setting.starts_with("ipv4") {
                written?;
            }
        }
        let inner = bring_up(&inside, LINK_INTERFACE, LinkEnd::Forwarder, families).await?;
        let index = bring_up(&machine, name, LinkEnd::Machine, families).await?;
        for &family in families {
            let back = host_route(inner, LinkEnd::Machine.address(family))?.build();
            inside.handle().route().add(back).replace().execute().await?;
        }
        let (routes, listeners) = Default::default();
        let mut link = Self { name: name.to_owned(), index, machine, namespace, routes, listeners };
        link.read_routes().await?;
        Ok(link)
    }

    /// Another program may have removed it, or set it down.
    pub async fn is_up(&self) -> bool {
        let found = self.machine.link(&self.name).await;
        found.is_ok_and(|link| link.is_up && link.index == self.index)
    }

    pub async fn read_routes(&mut self) -> Result<()> {
        let all = RouteMessageBuilder::<IpAddr>::new().build();
        let listed = rtnl::dump(|handle| handle.route().get(all).execute()).await?;
        let is_ours = |route: &RouteMessage| {
            route.attributes.contains(&RouteAttribute::Oif(self.index))
                && route.attributes.iter().any(|one| matches!(one, RouteAttribute::Gateway(_)))
        };
        let destination = |attribute| match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(address.into()),
            RouteAttribute::Destination(RouteAddress::Inet6(address)) => Some(address.into()),
            _ => None,
        };
        let attributes = listed.into_iter().filter(is_ours).flat_map(|route| route.attributes);
        self.routes = attributes.filter_map(destination).collect();
        Ok(())
    }

    pub fn routes(&self) -> &BTreeSet<IpAddr> {
        &self.routes
    }

    /// Routes each address by itself. A route to the subnet would hide a VPN's hosts in that range.
    pub async fn route(&mut self, wanted: &BTreeSet<IpAddr>) -> Result<()> {
        for address in Vec::from_iter(self.routes.symmetric_difference(wanted).copied()) {
            let family = Family::of(address);
            // With a gateway, all routes share one entry of the kernel's small neighbour table.
            let route = host_route(self.index, address)?
                .gateway(LinkEnd::Forwarder.address(family))?
                .onlink()
                .pref_source(LinkEnd::Machine.address(family))?
                .build();
            if wanted.contains(&address) {
                let (request, flags) = (RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE);
                let added = self.machine.request(request, flags | NLM_F_REPLACE, &[]).await;
                added.with_context(|| format!("cannot route {address} to {}", self.name))?;
                self.routes.insert(address);
            } else {
                self.machine.request(RouteNetlinkMessage::DelRoute(route), 0, &[ESRCH]).await?;
                self.routes.remove(&address);
            }
        }
        Ok(())
    }

    /// Listens on these sockets in the container, for the proxy's sockets of the same ports on this
    /// machine's loopback. So no connection is ever made to this machine, or meets its firewall.
    pub fn listen(&mut self, sockets: &BTreeSet<SocketAddr>, handover: &Handover) -> Result<()> {
        self.listeners.retain(|socket, _| sockets.contains(socket));
        for &socket in sockets {
            if !self.listeners.contains_key(&socket) {
                let proxy = SocketAddr::new(Family::of(socket.ip()).loopback(), socket.port());
                let task = inner_listener::start(&self.namespace, socket, proxy, handover)
                    .with_context(|| format!("cannot listen on {socket} in the container"))?;
                self.listeners.insert(socket, task);
            }
        }
        Ok(())
    }
}

/// Removes the links whose names begin with `prefix`. Without the privilege, each goes with its container.
pub async fn remove_links(prefix: &str) -> Result<()> {
    if !alias::is_permitted() {
        return Ok(());
    }
    let is_ours = |link: &rtnl::Link| link.name.starts_with(prefix) && link.mac == Some(MAC);
    for link in rtnl::links().await?.into_iter().filter(is_ours) {
        let request = RouteNetlinkMessage::DelLink(LinkUnspec::new_with_index(link.index).build());
        let removed = Rtnl::open()?.request(request, 0, &[ENODEV]).await;
        removed.with_context(|| format!("cannot remove the link {}", link.name))?;
    }
    Ok(())
}

/// The engine's process IDs may be those of another PID namespace, or of another machine.
fn find_namespace((boot, inode): (String, u64)) -> Result<File> {
    let own_boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    ensure!(own_boot.trim() == boot, "the engine runs on another kernel");
    ensure!(inode != os::network_identity(), "the container is on this machine's own network");
    let processes = fs::read_dir("/proc")?.flatten();
    let mut namespaces = processes.flat_map(|entry| File::open(entry.path().join("ns/net")));
    namespaces.find(|file| file.metadata().is_ok_and(|found| found.ino() == inode)).context(
        "no process of the container is visible, which takes its PID namespace and CAP_SYS_PTRACE",
    )
}

async fn add_pair(machine: &Rtnl, name: &str, namespace: &File, mtu: u32) -> Result<()> {
    let inner = LinkUnspec::new_with_name(LINK_INTERFACE)
        .address(MAC.to_vec())
        .mtu(mtu)
        .setns_by_fd(namespace.as_raw_fd());
    let pair = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth)
        .name(name.to_owned())
        .set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())))
        .address(MAC.to_vec())
        .mtu(mtu);
    Ok(machine.handle().link().add(pair.build()).execute().await?)
}

/// Returns the interface's index.
async fn bring_up(rtnl: &Rtnl, name: &str, end: LinkEnd, families: &[Family]) -> Result<u32> {
    let (handle, index) = (rtnl.handle(), rtnl.link(name).await?.index);
    handle.link().set(LinkUnspec::new_with_index(index).arp(false).up().build()).execute().await?;
    for &family in families {
        let address = end.address(family);
        let mut request = handle.address().add(index, address, family.either(32, 128)).replace();
        let message = request.message_mut();
        message.attributes.push(AddressAttribute::Flags(AddressFlags::Nodad));
        // Only the link's routes may choose it as a source. A masquerading rule that did so would pass
        // another network's clients off as this machine. IPv6 ignores the scope, and avoids a deprecated one.
        message.header.scope = AddressScope::Link;
        let mut lifetimes = CacheInfo::default();
        (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (family.either(u32::MAX, 0), u32::MAX);
        message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
        request.execute().await.with_context(|| format!("cannot add {address} to {name}"))?;
    }
    Ok(index)
}

fn host_route(interface: u32, to: IpAddr) -> io::Result<RouteMessageBuilder<IpAddr>> {
    let route = RouteMessageBuilder::<IpAddr>::new().output_interface(interface);
    route.destination_prefix(to, IpNet::from(to).prefix_len()).map_err(io::Error::other)
}
