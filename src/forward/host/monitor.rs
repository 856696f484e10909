//! Notices when other programs change our rules, routes or links.

use std::io;

use futures::StreamExt;
use netlink_packet_core::NetlinkPayload;
use netlink_packet_route::RouteNetlinkMessage as Event;
use netlink_sys::protocols::NETLINK_NETFILTER;
use netlink_sys::{AsyncSocket, AsyncSocketExt, TokioSocket};
use nix::libc;
use rtnetlink::MulticastGroup as Group;
use socket2::{SockFilter, SockRef};

use super::netfilter::{DATAGRAM, split};
use super::nftables::concerns;
use super::policy::is_ours;
use crate::forward::Drift;
use crate::forward::rules::Table;
use crate::task::{Task, spawn};

pub fn rules(own_port: u32, drift: Drift) -> io::Result<Task> {
    let mut socket = TokioSocket::new(NETLINK_NETFILTER)?;
    socket.socket_mut().bind_auto()?;
    ignore_sender(socket.socket_ref(), own_port)?;
    socket.socket_ref().add_membership(libc::NFNLGRP_NFTABLES as u32)?;
    Ok(spawn(async move {
        let mut datagram = Vec::with_capacity(DATAGRAM);
        loop {
            datagram.clear();
            match socket.recv(&mut datagram).await {
                Ok(()) => {
                    let touches = |table| split(&datagram).any(|message| concerns(table, &message));
                    if touches(Table::Inet) {
                        drift.in_rules();
                    }
                    // The bridge table is checked along with the links' settings.
                    if touches(Table::Bridge) {
                        drift.in_routes();
                    }
                }
                // Events were lost, and any of them may have been about our table.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    drift.in_rules();
                    drift.in_routes();
                }
                Err(error) => return tracing::warn!("no longer watching nftables: {error}"),
            }
        }
    }))
}

pub fn routes(own_port: u32, drift: Drift) -> io::Result<Task> {
    let groups = [
        Group::Link,
        Group::Ipv4Ifaddr,
        Group::Ipv6Ifaddr,
        Group::Ipv4Route,
        Group::Ipv6Route,
        Group::Ipv4Rule,
        Group::Ipv6Rule,
    ];
    let (mut connection, _handle, mut events) = rtnetlink::new_multicast_connection(&groups)?;
    ignore_sender(connection.socket_mut().socket_ref(), own_port)?;
    Ok(spawn(async move {
        let (_connection, _handle) = (spawn(connection), _handle);
        while let Some((event, _)) = events.next().await {
            let matters = match event.payload {
                NetlinkPayload::InnerMessage(Event::DelRoute(route)) => {
                    is_ours(route.header.protocol)
                }
                NetlinkPayload::InnerMessage(Event::NewRoute(_)) => false,
                // A new policy rule may stand ahead of ours, a new bridge port needs its settings,
                // and IPv4 routes vanish silently with their link or source address.
                _ => true,
            };
            if matters {
                drift.in_routes();
            }
        }
    }))
}

/// Filters out the events for our own changes inside the kernel, so they cannot overflow the socket.
fn ignore_sender(socket: &netlink_sys::Socket, port: u32) -> io::Result<()> {
    const SENDER_OFFSET: u32 = 12;
    let instruction =
        |code: u32, if_false: u8, value: u32| SockFilter::new(code as u16, 0, if_false, value);
    SockRef::from(socket).attach_filter(&[
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, SENDER_OFFSET),
        // The load above reads in network byte order.
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, port.to_be()),
        instruction(libc::BPF_RET | libc::BPF_K, 0, 0),
        instruction(libc::BPF_RET | libc::BPF_K, 0, u32::MAX),
    ])
}
