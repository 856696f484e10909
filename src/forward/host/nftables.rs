//! Transactions on our table, and reading it back.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use nix::libc;

use super::encode;
use super::netfilter::{Message, Netfilter, attribute, encode_attribute, nested, request};
use crate::error::failure;
use crate::forward::rules::text::Command;
use crate::forward::rules::{Change, Listing, TABLE, Table};
use crate::forward::{Mode, Name, TooLarge};
use crate::model::text::shorten;
use crate::task::Shared;

const NFTABLES: i32 = libc::NFNL_SUBSYS_NFTABLES << 8;
const NFT_MSG_GETOBJ: i32 = 19;
/// In a message about a table or anything in one, attribute 1 is the table's name.
const TABLE_NAME: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_SET_NAME: u16 = 2;
const NFTA_OBJ_NAME: u16 = 2;
const NFTA_OBJ_DATA: u16 = 4;
const NFTA_COUNTER_PACKETS: u16 = 2;
const NFTA_GEN_ID: u16 = 1;

pub fn send(netfilter: &mut Netfilter, table: Table, changes: &[Change], mode: Mode) -> Result<()> {
    let sent = match netfilter.send(&encode::transaction(table, changes, mode)) {
        Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => return Err(TooLarge.into()),
        sent => sent.context("cannot send an nftables transaction")?,
    };
    let Some(rejected) = sent else { return Ok(()) };
    if rejected.error.kind() == io::ErrorKind::PermissionDenied {
        return Err(failure(
            "cannot program nftables: permission denied, it needs CAP_NET_ADMIN",
            "run `sudo kindlb`, or `kindlb --forwarder container`, which needs no privilege",
        ));
    }
    let culprit = match changes.get(rejected.sequence as usize) {
        Some(change) => format!("`{}`", shorten(&Command(table, change).to_string(), 300)),
        None => "the transaction".to_owned(),
    };
    Err(failure(
        format!("the kernel refused {culprit}: {}", rejected.error),
        "kindlb needs Linux 5.11 or later",
    ))
}

pub fn list(netfilter: &Shared<Netfilter>, table: Table) -> Result<Listing> {
    let chains = in_one_generation(netfilter, |netfilter| chains(netfilter, table))?;
    // Anonymous sets, whose names start with two underscores, go with their rules.
    let named =
        |set: &Message| name(set, NFTA_SET_NAME).filter(|name| !name.as_str().starts_with("__"));
    let sets = in_one_generation(netfilter, |netfilter| {
        dump(netfilter, table, libc::NFT_MSG_GETSET, &[], named)
    })?;
    Ok(Listing { chains, sets: sets.into_iter().collect(), counters: counters(netfilter, table)? })
}

/// Each chain has a dump of its own, which the kernel finds by a hash. A dump of the whole table is
/// quadratic, because for each 32 KiB the kernel skips over all the rules that it has sent.
fn chains(netfilter: &mut Netfilter, table: Table) -> Result<BTreeMap<Name, Vec<Option<String>>>> {
    let names =
        dump(netfilter, table, libc::NFT_MSG_GETCHAIN, &[], |chain| name(chain, NFTA_CHAIN_NAME))?;
    let mut chains = BTreeMap::new();
    for name in names {
        let filter = text_attribute(NFTA_RULE_CHAIN, name.as_str());
        let comments = dump(netfilter, table, libc::NFT_MSG_GETRULE, &filter, |rule| {
            Some(attribute(rule, NFTA_RULE_USERDATA).and_then(comment))
        })?;
        chains.insert(name, comments);
    }
    Ok(chains)
}

pub fn counters(netfilter: &Shared<Netfilter>, table: Table) -> Result<BTreeMap<Name, u64>> {
    let read = |counter: &Message| {
        let packets = nested(attribute(counter, NFTA_OBJ_DATA)?, NFTA_COUNTER_PACKETS)?;
        Some((name(counter, NFTA_OBJ_NAME)?, u64::from_be_bytes(packets.try_into().ok()?)))
    };
    let counters = in_one_generation(netfilter, |netfilter| {
        dump(netfilter, table, NFT_MSG_GETOBJ, &[], read)
    })?;
    Ok(counters.into_iter().collect())
}

/// Repeats `read` until no transaction was committed while it ran, to any program's table.
fn in_one_generation<T>(
    shared: &Shared<Netfilter>,
    read: impl Fn(&mut Netfilter) -> Result<T>,
) -> Result<T> {
    let ask = request(NFTABLES | libc::NFT_MSG_GETGEN, NLM_F_ACK, libc::AF_UNSPEC as u8, &[]);
    let id = |generation: &Message| attribute(generation, NFTA_GEN_ID).map(<[u8]>::to_vec);
    for attempt in 1..=20 {
        let mut netfilter = shared.lock();
        let before = netfilter.query(&ask, id)?;
        let found = read(&mut netfilter)?;
        if netfilter.query(&ask, id)? == before {
            return Ok(found);
        }
        // Docker and firewalld commit in bursts. These pauses add up to two seconds, and hold up no change.
        drop(netfilter);
        thread::sleep(Duration::from_millis(10) * attempt);
    }
    bail!("other programs keep changing the ruleset")
}

pub fn concerns(table: Table, message: &Message) -> bool {
    message.payload().first() == Some(&(encode::family_of(table) as u8))
        && attribute(message, TABLE_NAME).and_then(string) == Some(TABLE)
}

fn dump<T>(
    netfilter: &mut Netfilter,
    table: Table,
    kind: i32,
    filter: &[u8],
    read: impl Fn(&Message) -> Option<T>,
) -> Result<Vec<T>> {
    let filter = [&text_attribute(TABLE_NAME, TABLE), filter].concat();
    let request = request(NFTABLES | kind, NLM_F_DUMP, encode::family_of(table) as u8, &filter);
    // A dump of chains ignores the filter.
    netfilter.query(&request, |message| concerns(table, message).then(|| read(message))?)
}

fn text_attribute(kind: u16, text: &str) -> Vec<u8> {
    encode_attribute(kind, format!("{text}\0").into_bytes())
}

fn name(message: &Message, kind: u16) -> Option<Name> {
    attribute(message, kind).and_then(string).map(Name::new)
}

/// A rule's user data is type, length and value, where type 0 is the comment.
fn comment(user_data: &[u8]) -> Option<String> {
    let [0, _length, text @ ..] = user_data else { return None };
    string(text).map(str::to_owned)
}

fn string(bytes: &[u8]) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()
}
