//! Aliases on Linux.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressMessage, AddressScope};
use nix::libc::EADDRNOTAVAIL;

use crate::model::Family;
use crate::os::rtnl::{self, Rtnl, address_family};

pub const INTERFACE: &str = "lo";
const LOOPBACK_INDEX: u32 = 1;
/// Marks an alias as ours. A label would work only for IPv4. This is a stored format.
const METRIC: u32 = 107_107;
/// On the loopback, an address is tentative only until a kernel worker has run.
const UNTIL_USABLE: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(1)).with_max_times(1000);

pub fn is_permitted() -> bool {
    const CAP_NET_ADMIN: u64 = 1 << 12;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    effective.is_some_and(|capabilities| capabilities & CAP_NET_ADMIN != 0)
}

pub struct Loopback(Rtnl);

impl Loopback {
    pub fn open() -> Result<Self> {
        Rtnl::open().map(Self)
    }

    pub async fn ours(&self) -> Result<BTreeSet<IpAddr>> {
        let all = rtnl::dump(|handle| {
            handle.address().get().set_link_index_filter(LOOPBACK_INDEX).execute()
        })
        .await?;
        let marked = all.into_iter().filter(|message| {
            message.attributes.contains(&AddressAttribute::RoutePriority(METRIC))
        });
        let address = |attribute| {
            if let AddressAttribute::Address(address) = attribute { Some(address) } else { None }
        };
        Ok(marked.flat_map(|message| message.attributes).filter_map(address).collect())
    }

    /// Returns once a socket can be bound to the alias.
    ///
    /// `nodad` would avoid the wait for IPv6. But the kernel then adds the local route without
    /// invalidating the cached routes of connected sockets, so a socket that sent just before never
    /// reaches the alias.
    pub async fn add(&self, address: IpAddr) -> Result<()> {
        let request = RouteNetlinkMessage::NewAddress(message(address));
        self.0.request(request, NLM_F_CREATE | NLM_F_REPLACE, &[]).await?;
        let bind = || async { UdpSocket::bind((address, 0)) };
        let is_tentative = |error: &io::Error| error.kind() == io::ErrorKind::AddrNotAvailable;
        // The relay reports any other error when it binds its own socket.
        bind.retry(UNTIL_USABLE).when(is_tentative).await.ok();
        Ok(())
    }

    pub async fn remove(&self, address: IpAddr) -> Result<()> {
        let request = RouteNetlinkMessage::DelAddress(message(address));
        Ok(self.0.request(request, 0, &[EADDRNOTAVAIL]).await?)
    }
}

fn message(address: IpAddr) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = address_family(Family::of(address));
    message.header.index = LOOPBACK_INDEX;
    message.header.prefix_len = IpNet::from(address).prefix_len();
    // An alias must never be the source of a connection to elsewhere.
    message.header.scope = AddressScope::Host;
    message.attributes = vec![
        AddressAttribute::Local(address),
        AddressAttribute::Address(address),
        AddressAttribute::RoutePriority(METRIC),
        // Without this, IPv6 gets an unusable prefix route just before the local route. A connected socket
        // that looks up its route in between may cache the unusable one forever.
        AddressAttribute::Flags(AddressFlags::Noprefixroute),
    ];
    message
}
