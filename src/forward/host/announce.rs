//! Gratuitous ARP and unsolicited neighbour advertisements.
//!
//! Without them a neighbour keeps sending to an address's old holder for more than 30 s.

use std::net::{IpAddr, Ipv6Addr, SocketAddrV6};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::sys::socket::{MsgFlags, sendto};
use socket2::{Domain, Protocol, Socket, Type};

use super::arp;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub fn send(interface: &str, addresses: &[IpAddr]) -> Result<()> {
    let link = arp::link_address(interface)?;
    let mac = link.addr().context("the interface has no MAC address")?;
    let frames = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
    let icmp = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(Protocol::ICMPV6));
    let all_nodes = SocketAddrV6::new(ALL_NODES, 0, 0, u32::try_from(link.ifindex())?).into();
    for address in addresses {
        match (address, &icmp) {
            (IpAddr::V4(address), _) => {
                let frame = arp::announcement(mac, *address);
                sendto(frames.as_raw_fd(), &frame, &link, MsgFlags::empty())?;
            }
            (IpAddr::V6(address), Ok(icmp)) => {
                // Receivers ignore neighbour discovery with any other hop limit.
                icmp.set_multicast_hops_v6(255)?;
                icmp.send_to(&advertisement(mac, *address), &all_nodes)?;
            }
            (IpAddr::V6(_), Err(error)) => anyhow::bail!("cannot open an ICMPv6 socket: {error}"),
        }
    }
    // Closing a packet socket waits for an RCU grace period, which takes tens of milliseconds.
    tokio::task::spawn_blocking(move || drop(frames));
    Ok(())
}

/// Builds the advertisement of RFC 4861, section 4.4, with the override flag.
/// The kernel fills in the checksum.
fn advertisement(mac: [u8; 6], address: Ipv6Addr) -> Vec<u8> {
    let (header, link_address_option) = ([136, 0, 0, 0, 0x20, 0, 0, 0], [2, 1]);
    [&header[..], &address.octets(), &link_address_option, &mac].concat()
}
