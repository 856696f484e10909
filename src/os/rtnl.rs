//! A route netlink connection, and the links that it knows.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::link::{
    InfoBridgePort, InfoPortData, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::RouteFlags;
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use netlink_sys::AsyncSocket;
use rtnetlink::RouteMessageBuilder;

use crate::model::Family;
use crate::task::{Task, spawn};

/// A socket for changes. Listings go through [`dump`].
pub struct Rtnl {
    handle: rtnetlink::Handle,
    pub port: u32,
    _connection: Task,
}

#[derive(Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub is_up: bool,
    pub mtu: u32,
    pub mac: Option<[u8; 6]>,
    pub alias: String,
    pub bridge: Option<u32>,
    pub hairpin: bool,
}

pub fn address_family(family: Family) -> AddressFamily {
    family.either(AddressFamily::Inet, AddressFamily::Inet6)
}

impl Rtnl {
    pub fn open() -> Result<Self> {
        let (mut connection, handle, _) =
            rtnetlink::new_connection().context("cannot open a netlink socket")?;
        let port = connection.socket_mut().socket_mut().bind_auto()?.port_number();
        Ok(Self { handle, port, _connection: spawn(connection) })
    }

    pub fn handle(&self) -> &rtnetlink::Handle {
        &self.handle
    }

    pub async fn link(&self, name: &str) -> Result<Link> {
        let found = self.handle.link().get().match_name(name.to_owned()).execute().try_next().await;
        Ok(found?.with_context(|| format!("there is no link {name}"))?.into())
    }

    /// Sends one request. The errors in `harmless` mean that there was nothing to do.
    pub async fn request(
        &self,
        request: RouteNetlinkMessage,
        flags: u16,
        harmless: &[i32],
    ) -> io::Result<()> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        let mut replies = self.handle.clone().request(message).map_err(io::Error::other)?;
        while let Some(reply) = replies.next().await {
            if let NetlinkPayload::Error(error) = reply.payload
                && error.code.is_some_and(|code| !harmless.contains(&-code.get()))
            {
                return Err(error.to_io());
            }
        }
        Ok(())
    }
}

/// Runs one listing on a socket of its own.
///
/// A socket runs one dump at a time, and dropping the future does not end the dump. On a shared
/// socket, a listing that was cancelled would therefore fail the next one with EBUSY.
pub async fn dump<T, S>(start: impl FnOnce(&rtnetlink::Handle) -> S) -> Result<Vec<T>>
where
    S: Stream<Item = Result<T, rtnetlink::Error>>,
{
    let socket = Rtnl::open()?;
    Ok(start(&socket.handle).try_collect().await?)
}

pub async fn links() -> Result<Vec<Link>> {
    let links = dump(|handle| handle.link().get().execute().map_ok(Link::from));
    links.await.context("cannot list the network interfaces")
}

/// Returns the length of the prefix of the route that a packet to `target` would take.
pub async fn route_prefix(target: IpAddr) -> Option<u8> {
    let host_prefix = Family::of(target).either(32, 128);
    let mut query =
        RouteMessageBuilder::<IpAddr>::new().destination_prefix(target, host_prefix).ok()?.build();
    // Asks for the matching route. Otherwise the kernel reports a host route to `target`.
    query.header.flags = RouteFlags::FibMatch;
    let answers = dump(|handle| handle.route().get(query).execute()).await.ok()?;
    Some(answers.first()?.header.destination_prefix_length)
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let is_up = message.header.flags.contains(LinkFlags::Up);
        let mut link = Self { index: message.header.index, is_up, ..Self::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Address(mac) => link.mac = mac.try_into().ok(),
                LinkAttribute::IfAlias(alias) => link.alias = alias,
                LinkAttribute::Controller(bridge) => link.bridge = Some(bridge),
                LinkAttribute::LinkInfo(infos) => {
                    link.hairpin = infos.iter().any(|info| {
                        matches!(info, LinkInfo::PortData(InfoPortData::BridgePort(port))
                            if port.contains(&InfoBridgePort::HairpinMode(true)))
                    });
                }
                _ => {}
            }
        }
        link
    }
}
