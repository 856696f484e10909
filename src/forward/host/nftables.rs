//! Transactions on our table, and reading it back.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result};
use nix::libc;

use super::encode;
use super::netfilter::{Message, Netfilter, attribute, encode_attribute, nested};
use crate::error::failure;
use crate::forward::rules::text::Command;
use crate::forward::rules::{Change, Listing, TABLE, Table};
use crate::forward::{Mode, Name, TooLarge};
use crate::model::text::shorten;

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

pub fn list(netfilter: &mut Netfilter, table: Table) -> Result<Listing> {
    let chains = dump(netfilter, table, libc::NFT_MSG_GETCHAIN, |message| {
        Some((name(message, NFTA_CHAIN_NAME)?, Vec::new()))
    })?;
    let mut chains = BTreeMap::from_iter(chains);
    let rules = dump(netfilter, table, libc::NFT_MSG_GETRULE, |message| {
        let comment = attribute(message, NFTA_RULE_USERDATA).and_then(comment);
        Some((name(message, NFTA_RULE_CHAIN)?, comment))
    })?;
    for (chain, comment) in rules {
        chains.entry(chain).or_default().push(comment);
    }
    // Anonymous sets, whose names start with two underscores, go with their rules.
    let named = |name: &Name| !name.as_str().starts_with("__");
    let sets = dump(netfilter, table, libc::NFT_MSG_GETSET, |message| {
        name(message, NFTA_SET_NAME).filter(named)
    })?;
    Ok(Listing { chains, sets: sets.into_iter().collect(), counters: counters(netfilter, table)? })
}

pub fn counters(netfilter: &mut Netfilter, table: Table) -> Result<BTreeMap<Name, u64>> {
    let counters = dump(netfilter, table, NFT_MSG_GETOBJ, |message| {
        let packets = nested(attribute(message, NFTA_OBJ_DATA)?, NFTA_COUNTER_PACKETS)?;
        Some((name(message, NFTA_OBJ_NAME)?, u64::from_be_bytes(packets.try_into().ok()?)))
    })?;
    Ok(counters.into_iter().collect())
}

pub fn concerns(table: Table, message: &Message) -> bool {
    message.payload().first() == Some(&(encode::family_of(table) as u8))
        && attribute(message, TABLE_NAME).and_then(string) == Some(TABLE)
}

fn dump<T>(
    netfilter: &mut Netfilter,
    table: Table,
    request: i32,
    read: impl Fn(&Message) -> Option<T>,
) -> Result<Vec<T>> {
    let filter = encode_attribute(TABLE_NAME, format!("{TABLE}\0").into_bytes());
    let message_type = libc::NFNL_SUBSYS_NFTABLES << 8 | request;
    // A dump of chains ignores the filter.
    let read = |message: &Message| concerns(table, message).then(|| read(message))?;
    netfilter.dump(message_type, encode::family_of(table) as u8, &filter, read)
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
