//! Counts open conntrack entries, and deletes stale ones one tuple at a time.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use netlink_packet_core::{
    NLA_F_NESTED, NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Tuple,
};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner};
use nix::libc;

use super::netfilter::{Netfilter, encode_attribute};
use crate::forward::flows::{Flow, StaleFlows, StaleIndex};
use crate::forward::{Mark, OpenFlows};
use crate::model::{Front, Port, Protocol};

const GET: u16 = (libc::NFNL_SUBSYS_CTNETLINK << 8 | 1) as u16;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_IP: u16 = 1;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V4_DST: u16 = 2;
const CTA_FILTER: u16 = 25;
const CTA_FILTER_ORIG_FLAGS: u16 = 1;
const FILTER_BY_SOURCE: u32 = 1 << 0;
const FILTER_BY_DESTINATION: u32 = 1 << 1;
const TCP_ESTABLISHED: u8 = 3;
/// Each dump scans the kernel's whole table, so beyond this many, one unfiltered dump is cheaper.
const MAX_FILTERED_LISTINGS: usize = 4;

pub fn open_flows(netfilter: &mut Netfilter) -> Result<OpenFlows> {
    let flows = netfilter.dump(GET, libc::AF_UNSPEC as u8, &[], |message| {
        let entry = Entry::parse(message)?;
        let is_open = entry.tcp_state.is_none_or(|state| state == TCP_ESTABLISHED);
        entry.flow().filter(|_| is_open)
    })?;
    let mut open = OpenFlows::default();
    for flow in flows {
        open.add(flow, 1);
    }
    Ok(open)
}

/// Returns the family and the filter of each listing that is needed to find all of `flows`.
///
/// The kernel can filter by one address, which saves reading a full table. Older kernels invert that
/// filter for IPv6.
fn listings(flows: &[StaleFlows]) -> Vec<(i32, Vec<u8>)> {
    let mut ipv4 = BTreeSet::new();
    let mut has_ipv6 = false;
    for stale in flows {
        match stale.front.address {
            IpAddr::V4(address) => {
                ipv4.insert((End::Destination, address));
                ipv4.extend(stale.includes_reversed().then_some((End::Source, address)));
            }
            IpAddr::V6(_) => has_ipv6 = true,
        }
    }
    if ipv4.len() > MAX_FILTERED_LISTINGS {
        return vec![(libc::AF_UNSPEC, Vec::new())];
    }
    let filtered = ipv4.into_iter().map(|(end, address)| (libc::AF_INET, only(end, address)));
    filtered.chain(has_ipv6.then(|| (libc::AF_INET6, Vec::new()))).collect()
}

/// One end of the packet that started an entry.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Source,
    Destination,
}

fn only(end: End, address: Ipv4Addr) -> Vec<u8> {
    let nest = |kind: u16, inner: Vec<u8>| encode_attribute(kind | NLA_F_NESTED, inner);
    let (kind, flag) = match end {
        End::Source => (CTA_IP_V4_SRC, FILTER_BY_SOURCE),
        End::Destination => (CTA_IP_V4_DST, FILTER_BY_DESTINATION),
    };
    let address = encode_attribute(kind, address.octets().to_vec());
    let flags = encode_attribute(CTA_FILTER_ORIG_FLAGS, flag.to_ne_bytes().to_vec());
    [nest(CTA_TUPLE_ORIG, nest(CTA_TUPLE_IP, address)), nest(CTA_FILTER, flags)].concat()
}

pub fn delete(netfilter: &mut Netfilter, flows: &[StaleFlows]) -> Result<()> {
    let stale = StaleIndex::new(flows);
    let stale_sources: HashSet<(SocketAddr, u8)> = (flows.iter())
        .filter(|stale| stale.includes_reversed())
        .map(|stale| (stale.front.socket(), stale.front.port.protocol.number()))
        .collect();
    let deletion_if_stale = |message: &NetlinkBuffer<&[u8]>| {
        let entry = Entry::parse(message)?;
        let original = Ends::of(&entry.original)?;
        let is_reversed = stale_sources.contains(&(original.source, original.protocol));
        (is_reversed || stale.find(&entry.flow()?).is_some()).then(|| entry.deletion())
    };
    let mut deletions = Vec::new();
    for (family, filter) in listings(flows) {
        deletions.extend(netfilter.dump(GET, family as u8, &filter, deletion_if_stale)?);
    }
    for deletion in deletions {
        match netfilter.send(&deletion)? {
            Some(rejected) if rejected.error.kind() != io::ErrorKind::NotFound => {
                return Err(rejected.error.into());
            }
            _ => {}
        }
    }
    Ok(())
}

struct Entry {
    header: NetfilterHeader,
    original: Vec<Tuple>,
    reply: Vec<Tuple>,
    mark: u32,
    tcp_state: Option<u8>,
}

impl Entry {
    fn parse(message: &NetlinkBuffer<&[u8]>) -> Option<Self> {
        let parsed =
            NetlinkMessage::<NetfilterMessage>::deserialize(message.clone().into_inner()).ok()?;
        let NetlinkPayload::InnerMessage(NetfilterMessage { header, inner, .. }) = parsed.payload
        else {
            return None;
        };
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = inner else {
            return None;
        };
        let mut entry =
            Self { header, original: Vec::new(), reply: Vec::new(), mark: 0, tcp_state: None };
        for attribute in attributes {
            match attribute {
                ConntrackAttribute::CtaTupleOrig(tuple) => entry.original = tuple,
                ConntrackAttribute::CtaTupleReply(tuple) => entry.reply = tuple,
                ConntrackAttribute::CtaMark(mark) => entry.mark = mark,
                ConntrackAttribute::CtaProtoInfo(infos) => {
                    entry.tcp_state = infos.iter().find_map(tcp_state)
                }
                _ => {}
            }
        }
        Some(entry)
    }

    fn flow(&self) -> Option<Flow> {
        let (original, reply) = (Ends::of(&self.original)?, Ends::of(&self.reply)?);
        let protocols = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
        let protocol =
            protocols.into_iter().find(|protocol| protocol.number() == original.protocol)?;
        let port = Port { number: original.destination.port(), protocol };
        let front = Front { address: original.destination.ip(), port };
        Some(Flow { front, server: reply.source, mark: Mark::of_bits(self.mark) })
    }

    /// Always names the tuple: a deletion without one empties the whole table.
    fn deletion(self) -> Vec<u8> {
        let request =
            ConntrackMessage::Delete(vec![ConntrackAttribute::CtaTupleOrig(self.original)]);
        let mut message = NetlinkMessage::from(NetfilterMessage::new(self.header, request));
        message.header.flags = NLM_F_REQUEST;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        bytes
    }
}

fn tcp_state(info: &ProtoInfo) -> Option<u8> {
    let ProtoInfo::TCP(fields) = info else { return None };
    fields
        .iter()
        .find_map(|field| if let ProtoInfoTCP::State(state) = field { Some(*state) } else { None })
}

struct Ends {
    source: SocketAddr,
    destination: SocketAddr,
    protocol: u8,
}

impl Ends {
    fn of(tuple: &[Tuple]) -> Option<Self> {
        let (mut from, mut to, mut from_port, mut to_port, mut protocol) =
            (None, None, None, None, None);
        for part in tuple {
            match part {
                Tuple::Ip(fields) => fields.iter().for_each(|field| match field {
                    IPTuple::SourceAddress(address) => from = Some(*address),
                    IPTuple::DestinationAddress(address) => to = Some(*address),
                    _ => {}
                }),
                Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                    ProtoTuple::Protocol(number) => protocol = Some(u8::from(*number)),
                    ProtoTuple::SourcePort(port) => from_port = Some(*port),
                    ProtoTuple::DestinationPort(port) => to_port = Some(*port),
                    _ => {}
                }),
                _ => {}
            }
        }
        Some(Self {
            source: (from?, from_port?).into(),
            destination: (to?, to_port?).into(),
            protocol: protocol?,
        })
    }
}
