//! Counts open conntrack entries, and deletes stale ones one tuple at a time.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use netlink_packet_core::{NLA_F_NESTED, NLM_F_DUMP};
use nix::libc;

use super::netfilter::{Message, Netfilter, attribute, encode_attribute, nested, request};
use crate::forward::flows::{Flow, StaleFlows, StaleIndex};
use crate::forward::{Mark, OpenFlows};
use crate::model::{Front, Port, Protocol};

const GET: i32 = libc::NFNL_SUBSYS_CTNETLINK << 8 | 1;
const DELETE: i32 = libc::NFNL_SUBSYS_CTNETLINK << 8 | 2;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_PROTOINFO: u16 = 4;
const CTA_MARK: u16 = 8;
const CTA_FILTER: u16 = 25;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTOINFO_TCP: u16 = 1;
const CTA_PROTOINFO_TCP_STATE: u16 = 1;
const CTA_FILTER_ORIG_FLAGS: u16 = 1;
const TCP_ESTABLISHED: u8 = 3;
/// Each dump scans the kernel's whole table, so beyond this many, one unfiltered dump is cheaper.
const MAX_FILTERED_LISTINGS: usize = 4;

/// One end of a tuple: its `CTA_IP_*` and `CTA_PROTO_*` attributes, and its flag in a filter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct End {
    ipv4: u16,
    ipv6: u16,
    port: u16,
    filter_flag: u32,
}

const SOURCE: End = End { ipv4: 1, ipv6: 3, port: 2, filter_flag: 1 << 0 };
const DESTINATION: End = End { ipv4: 2, ipv6: 4, port: 3, filter_flag: 1 << 1 };

pub fn open_flows(netfilter: &mut Netfilter) -> Result<OpenFlows> {
    let flows = netfilter.query(&listing(libc::AF_UNSPEC, &[]), |entry| {
        flow(entry).filter(|_| tcp_state(entry).is_none_or(|state| state == TCP_ESTABLISHED))
    })?;
    Ok(flows.into_iter().map(|flow| (flow, 1)).collect())
}

pub fn delete(netfilter: &mut Netfilter, flows: &[StaleFlows]) -> Result<()> {
    let stale = StaleIndex::new(flows);
    let stale_sources: HashSet<Front> =
        flows.iter().filter(|stale| stale.includes_reversed()).map(|stale| stale.front).collect();
    let deletion_if_stale = |entry: &Message| {
        let (family, original) = (*entry.payload().first()?, attribute(entry, CTA_TUPLE_ORIG)?);
        let is_reversed = stale_sources.contains(&end_of(original, SOURCE)?);
        // Always name the tuple: a deletion without one empties the whole table.
        (is_reversed || stale.find(&flow(entry)?).is_some())
            .then(|| request(DELETE, 0, family, &nest(CTA_TUPLE_ORIG, original.to_vec())))
    };
    let mut deletions = Vec::new();
    for listing in listings(flows) {
        deletions.extend(netfilter.query(&listing, deletion_if_stale)?);
    }
    for deletion in deletions {
        if let Some(rejected) = netfilter.send(&deletion)?
            && rejected.error.kind() != io::ErrorKind::NotFound
        {
            return Err(rejected.error.into());
        }
    }
    Ok(())
}

/// Returns the request for each listing that is needed to find all of `flows`.
///
/// The kernel can filter by one address, which saves reading a full table. Older kernels invert that
/// filter for IPv6.
fn listings(flows: &[StaleFlows]) -> Vec<Vec<u8>> {
    let mut ipv4 = BTreeSet::new();
    let mut has_ipv6 = false;
    for stale in flows {
        match stale.front.address {
            IpAddr::V4(address) => {
                ipv4.insert((DESTINATION, address));
                ipv4.extend(stale.includes_reversed().then_some((SOURCE, address)));
            }
            IpAddr::V6(_) => has_ipv6 = true,
        }
    }
    if ipv4.len() > MAX_FILTERED_LISTINGS {
        return vec![listing(libc::AF_UNSPEC, &[])];
    }
    let filtered =
        ipv4.into_iter().map(|(end, address)| listing(libc::AF_INET, &only(end, address)));
    filtered.chain(has_ipv6.then(|| listing(libc::AF_INET6, &[]))).collect()
}

fn listing(family: i32, filter: &[u8]) -> Vec<u8> {
    request(GET, NLM_F_DUMP, family as u8, filter)
}

fn only(end: End, address: Ipv4Addr) -> Vec<u8> {
    let address = encode_attribute(end.ipv4, address.octets().to_vec());
    let flags = encode_attribute(CTA_FILTER_ORIG_FLAGS, end.filter_flag.to_ne_bytes().to_vec());
    [nest(CTA_TUPLE_ORIG, nest(CTA_TUPLE_IP, address)), nest(CTA_FILTER, flags)].concat()
}

fn nest(kind: u16, attributes: Vec<u8>) -> Vec<u8> {
    encode_attribute(kind | NLA_F_NESTED, attributes)
}

fn flow(entry: &Message) -> Option<Flow> {
    // Some kernels leave out a mark of 0.
    let mark = attribute(entry, CTA_MARK).and_then(<[u8]>::first_chunk);
    Some(Flow {
        front: end_of(attribute(entry, CTA_TUPLE_ORIG)?, DESTINATION)?,
        server: end_of(attribute(entry, CTA_TUPLE_REPLY)?, SOURCE)?.socket(),
        mark: Mark::of_bits(mark.map_or(0, |bytes| u32::from_be_bytes(*bytes))),
    })
}

/// Returns `None` for a protocol that no Service can have.
fn end_of(tuple: &[u8], end: End) -> Option<Front> {
    let (addresses, ports) = (nested(tuple, CTA_TUPLE_IP)?, nested(tuple, CTA_TUPLE_PROTO)?);
    let address = match nested(addresses, end.ipv4) {
        Some(octets) => IpAddr::from(*octets.first_chunk::<4>()?),
        None => IpAddr::from(*nested(addresses, end.ipv6)?.first_chunk::<16>()?),
    };
    let protocol = Protocol::from_repr(*nested(ports, CTA_PROTO_NUM)?.first()?)?;
    let number = u16::from_be_bytes(*nested(ports, end.port)?.first_chunk()?);
    Some(Front { address, port: Port { number, protocol } })
}

fn tcp_state(entry: &Message) -> Option<u8> {
    let tcp = nested(attribute(entry, CTA_PROTOINFO)?, CTA_PROTOINFO_TCP)?;
    nested(tcp, CTA_PROTOINFO_TCP_STATE)?.first().copied()
}
