//! Makes the namespace, and the veth pair that joins it to the bridge.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth};
use netlink_packet_route::route::RouteScope;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, unshare};
use rtnetlink::{LinkMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};

use crate::model::{Family, octets};
use crate::os::{self, rtnl::Rtnl};

const INNER_LINK: &str = "eth0";
/// A new namespace inherits some sysctls from the host. After an ICMP redirect, replies would bypass the
/// gateway, which has to reverse the DNAT.
const DISABLED_SYSCTLS: [&str; 6] = [
    "ipv4/conf/{}/accept_redirects",
    "ipv4/conf/{}/arp_ignore",
    "ipv4/conf/{}/arp_filter",
    "ipv6/conf/{}/accept_redirects",
    "ipv6/conf/{}/accept_ra",
    "ipv6/conf/{}/accept_dad",
];

pub struct Namespace {
    file: File,
    machine: Rtnl,
    bridge: String,
    /// The name of the pair's end on the bridge.
    port: String,
}

impl Namespace {
    pub async fn attach(bridge: &str, addresses: &[(IpAddr, IpAddr)]) -> Result<Self> {
        let has_ipv6 = addresses.iter().any(|(address, _)| address.is_ipv6());
        let (file, inside) = os::on_own_thread(|| create(has_ipv6))??;
        let machine = Rtnl::open()?;
        let master = machine.link(bridge).await?;
        let port = format!("kindlb{}", master.index);
        let namespace = Self { file, machine, bridge: bridge.to_owned(), port };
        // The veth of a process that has just exited may still exist.
        namespace.detach().await;

        // Both MAC addresses are deterministic, so that neighbour caches survive a restart. A bridge
        // without its own MAC takes the lowest among its ports, so the outer MAC is high.
        let suffix = addresses.first().map(|(address, _)| octets(*address)).unwrap_or_default();
        let mac = |first: u8| [&[first, b'k'], &suffix[suffix.len().saturating_sub(4)..]].concat();
        let inner = LinkUnspec::new_with_name(INNER_LINK)
            .address(mac(0x02))
            .mtu(master.mtu)
            .setns_by_fd(namespace.file.as_raw_fd());
        let pair = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth)
            .name(namespace.port.clone())
            .set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())))
            .address(mac(0xfe))
            .mtu(master.mtu)
            .controller(master.index)
            .up();
        let added = namespace.machine.handle().link().add(pair.build()).execute().await;
        added.with_context(|| format!("cannot add the veth {}", namespace.port))?;
        configure(&inside, addresses).await.context("cannot give it its addresses")?;
        Ok(namespace)
    }

    /// Another program may have removed the link, or the engine may have made the bridge anew.
    pub async fn is_attached(&self) -> bool {
        let port = self.machine.link(&self.port).await;
        port.is_ok_and(|port| port.is_up && port.bridge == if_nametoindex(&*self.bridge).ok())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Removes the veth. An open connection would otherwise keep the namespace and its link alive.
    pub async fn detach(&self) {
        if let Ok(index) = if_nametoindex(&*self.port) {
            self.machine.handle().link().del(index).execute().await.ok();
        }
    }
}

/// Moves this thread to a new namespace. Returns the namespace and a netlink socket inside it.
fn create(has_ipv6: bool) -> Result<(File, Rtnl)> {
    unshare(CloneFlags::CLONE_NEWNET).context("that takes CAP_SYS_ADMIN")?;
    for setting in DISABLED_SYSCTLS.iter().filter(|name| has_ipv6 || name.starts_with("ipv4")) {
        for links in ["all", "default"] {
            let path = format!("/proc/sys/net/{}", setting.replace("{}", links));
            fs::write(&path, "0").with_context(|| format!("cannot write {path}"))?;
        }
    }
    Ok((File::open("/proc/thread-self/ns/net")?, Rtnl::open()?))
}

/// Addresses are /32 or /128, so that even a reply to a neighbour goes through the gateway.
async fn configure(inside: &Rtnl, addresses: &[(IpAddr, IpAddr)]) -> Result<()> {
    let (handle, index) = (inside.handle(), inside.link(INNER_LINK).await?.index);
    handle.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
    for &(address, gateway) in addresses {
        let family = Family::of(address);
        let host_prefix = family.either(32, 128);
        handle.address().add(index, address, host_prefix).execute().await?;
        let route = || RouteMessageBuilder::<IpAddr>::new().output_interface(index);
        let to_gateway = route().destination_prefix(gateway, host_prefix)?.scope(RouteScope::Link);
        let default = route().destination_prefix(family.unspecified(), 0)?.gateway(gateway)?;
        for route in [to_gateway, default] {
            handle.route().add(route.build()).execute().await?;
        }
    }
    Ok(())
}
