//! The link: a veth pair between this machine and a rootless engine's forwarder container.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::Family;

/// The name of the link's end in the forwarder container.
pub const LINK_INTERFACE: &str = "kindlb0";

/// Every link has the same addresses, which never leave it. They are not of the kind subnet, where
/// the engine could give them to a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEnd {
    Machine = 1,
    Forwarder = 2,
}

impl LinkEnd {
    pub fn address(self, family: Family) -> IpAddr {
        // Linux forwards from a link-local source only in IPv4, so IPv6 has a unique local one.
        family.either(
            Ipv4Addr::new(169, 254, 107, self as u8).into(),
            Ipv6Addr::new(0xfd6b, 0x696e, 0x646c, 0, 0, 0, 0, self as u16).into(),
        )
    }
}

/// Returns the range that holds the addresses of both ends.
pub fn link_range(family: Family) -> IpNet {
    IpNet::new_assert(LinkEnd::Machine.address(family), family.either(30, 126)).trunc()
}

pub fn is_on_link(address: IpAddr) -> bool {
    link_range(Family::of(address)).contains(&address)
}
