//! Answers ARP for the addresses that are held.
//!
//! The kernel also answers, by default. But with `arp_ignore`, which VPNs and hardening guides set, it
//! ignores an address that is only a route, and with `arp_filter` a passthrough address. Those sysctls
//! belong to the user, and the value for `all` overrides a link's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::libc::ETH_P_ARP;
use nix::sys::socket::{LinkAddr, bind};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::UdpSocket;

use crate::forward::routing::Route;
use crate::task::{Shared, Task, spawn};

/// The EtherType, and then the kinds and the lengths of the addresses: IPv4 over Ethernet.
const HEADER: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4];
const REQUEST: [u8; 2] = [0, 1];
const REPLY: [u8; 2] = [0, 2];
const FRAME_LENGTH: usize = 42;

type Mac = [u8; 6];

#[derive(Default)]
pub struct Responders {
    /// The routes that the kernel has.
    pub routes: Shared<BTreeSet<Route>>,
    by_bridge: BTreeMap<String, (LinkAddr, Task)>,
}

impl Responders {
    /// Listens on these bridges, and on no others.
    pub fn listen_on<'a>(&mut self, bridges: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut before = std::mem::take(&mut self.by_bridge);
        for bridge in bridges {
            let link = link_address(bridge)?;
            let responder = match before.remove(bridge) {
                Some(same) if same.0 == link => same,
                _ => (link, self.start(bridge, link)?),
            };
            self.by_bridge.insert(bridge.to_owned(), responder);
        }
        Ok(())
    }

    fn start(&self, bridge: &str, link: LinkAddr) -> Result<Task> {
        let mac = link.addr().context("the bridge has no MAC address")?;
        let protocol = Protocol::from(i32::from((ETH_P_ARP as u16).to_be()));
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol))?;
        bind(socket.as_raw_fd(), &link)?;
        // Tokio has no packet socket type, and `UdpSocket` makes the same system calls.
        let socket = UdpSocket::from_std(socket.into())?;
        let (routes, bridge) = (self.routes.clone(), bridge.to_owned());
        Ok(spawn(async move {
            let mut frame = [0; FRAME_LENGTH];
            loop {
                // A link that goes down fails one call.
                let Ok(FRAME_LENGTH) = socket.recv(&mut frame).await else { continue };
                let is_held = |address: Ipv4Addr| holds(&routes.lock(), &bridge, address.into());
                if let Some(reply) = reply_to(&frame, mac, is_held) {
                    // A neighbour that gets no answer asks again.
                    socket.send(&reply).await.ok();
                }
            }
        }))
    }
}

/// Tells whether the bridge has a local route for the address, which has two while it moves.
fn holds(routes: &BTreeSet<Route>, bridge: &str, address: IpAddr) -> bool {
    // Local routes sort by their address, because that is their first field.
    let first = Route::Local { address, table: 0, interface: String::new(), source: None };
    let holdings = routes.range(first..).map_while(Route::holding);
    holdings.take_while(|(_, held)| *held == address).any(|(link, _)| link == bridge)
}

pub fn link_address(interface: &str) -> Result<LinkAddr> {
    let mut entries = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == interface);
    entries
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .context("the interface is gone")
}

fn frame(operation: [u8; 2], to: Mac, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    let (from, about) = (sender.1.octets(), target.1.octets());
    [&to[..], &sender.0, &HEADER, &operation, &sender.0, &from, &target.0, &about].concat()
}

/// Builds the announcement of RFC 5227: a broadcast request whose sender and target are both the address.
pub fn announcement(mac: Mac, address: Ipv4Addr) -> Vec<u8> {
    frame(REQUEST, [0xff; 6], (mac, address), ([0; 6], address))
}

fn reply_to(request: &[u8], mac: Mac, is_held: impl Fn(Ipv4Addr) -> bool) -> Option<Vec<u8>> {
    let rest = request.get(12..)?.strip_prefix(&HEADER)?.strip_prefix(&REQUEST)?;
    let (sender_mac, rest) = rest.split_first_chunk::<6>()?;
    let sender = Ipv4Addr::from(*rest.first_chunk::<4>()?);
    let wanted = Ipv4Addr::from(*rest.last_chunk::<4>()?);
    // A request for the sender's own address is an announcement.
    (sender != wanted && is_held(wanted))
        .then(|| frame(REPLY, *sender_mac, (mac, wanted), (*sender_mac, sender)))
}
