//! Address families, protocols, ports and subnets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, FromRepr};

/// Source ports that Linux gives to no client. A probe that reaches a node before kube-proxy knows
/// its passthrough address leaves a conntrack entry there, which breaks that port for two minutes.
pub const PROBE_PORTS: std::ops::RangeInclusive<u16> = 61_000..=65_535;
/// kindlb's probes have this TTL, which no system gives its own packets. The rules do not count them.
pub const PROBE_TTL: u8 = 107;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[strum(prefix = "IP", serialize_all = "lowercase")]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn holds(self, address: IpAddr) -> bool {
        self == Self::of(address)
    }

    /// Returns the first of `addresses` that is of this family.
    pub fn pick(self, addresses: &[IpAddr]) -> Option<IpAddr> {
        addresses.iter().copied().find(|address| self.holds(*address))
    }

    pub fn either<T>(self, v4: T, v6: T) -> T {
        if self == Self::V4 { v4 } else { v6 }
    }

    pub fn loopback(self) -> IpAddr {
        self.either(Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
    }

    pub fn unspecified(self) -> IpAddr {
        self.either(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into())
    }
}

/// Returns the address in network byte order.
pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    FromRepr,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[repr(u8)]
pub enum Protocol {
    #[default]
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl Protocol {
    /// Returns the IANA protocol number.
    pub fn number(self) -> u8 {
        self as u8
    }
}

/// A port with its protocol, written `80/tcp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{number}/{protocol}")]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

impl Port {
    pub const fn tcp(number: u16) -> Self {
        Self { number, protocol: Protocol::Tcp }
    }

    pub const fn udp(number: u16) -> Self {
        Self { number, protocol: Protocol::Udp }
    }
}

impl FromStr for Port {
    type Err = String;

    /// A port without a protocol is TCP.
    fn from_str(text: &str) -> Result<Self, String> {
        let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let unknown = |_| format!("{protocol:?} is not tcp, udp or sctp");
        Ok(Self {
            number: parse_port_number(number)?,
            protocol: protocol.trim().parse().map_err(unknown)?,
        })
    }
}

pub fn parse_port_number(text: &str) -> Result<u16, String> {
    let number = text.trim().parse().ok().filter(|number| *number != 0);
    number.ok_or_else(|| format!("{:?} is not a port from 1 to 65535", text.trim()))
}

/// One subnet of a container network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subnet {
    pub prefix: IpNet,
    pub gateway: IpAddr,
}

impl Subnet {
    pub fn family(&self) -> Family {
        Family::of(self.gateway)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.prefix.contains(&address)
    }
}
