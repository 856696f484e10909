//! The netlink back end: changes as one nftables batch.

mod expressions;

use std::net::IpAddr;

use ipnet::{IpAdd, IpNet};
use netlink_packet_core::{NLM_F_ACK, NetlinkBuffer};
use nftnl::nftnl_sys as sys;
use nftnl::{Batch, Chain, ChainType, MsgType, NlMsg, Policy, ProtoFamily};
use nix::libc;

use self::expressions::NFT_OBJECT_COUNTER;
use super::libnftnl::{Attributes, Body, ELEMENTS_PER_MESSAGE, Message, c_string};
use super::netfilter::split;
use crate::forward::rules::{
    ChainKind, Change, Detail, Element, Hook, HookPoint, PEER_SECONDS, SetKind, TABLE, Table,
    milliseconds_until,
};
use crate::forward::{Mode, Name};
use crate::model::{Family, octets};

/// The sequence number of the markers that begin and end a batch.
const NO_CHANGE: u32 = u32::MAX;

pub fn family_of(table: Table) -> ProtoFamily {
    match table {
        Table::Inet => ProtoFamily::Inet,
        Table::Bridge => ProtoFamily::Bridge,
    }
}

/// Each message's sequence number is the index of its change, so that an error names the change.
pub fn transaction(table: Table, changes: &[Change], mode: Mode) -> Vec<u8> {
    let table_name = if mode == Mode::Check { "kindlb-trial" } else { TABLE };
    let table = nftnl::Table::new(c_string(table_name), family_of(table));
    let mut encoder = Encoder { batch: Batch::new(), table: &table, table_name, messages: 1 };
    let mut sequences = vec![NO_CHANGE];
    for (index, change) in (0..).zip(changes) {
        encoder.change(change);
        sequences.resize(encoder.messages, index);
    }
    // Without its end marker the kernel checks a batch and then aborts it, as for `nft --check`.
    sequences.extend((mode == Mode::Commit).then_some(NO_CHANGE));
    let mut bytes = Vec::new();
    for (message, sequence) in encoder.batch.finalize().iter().flat_map(split).zip(sequences) {
        let start = bytes.len();
        bytes.extend(message.into_inner());
        let mut header = NetlinkBuffer::new(&mut bytes[start..]);
        // Thousands of acknowledgements would overflow the socket, and errors are sent regardless.
        header.set_flags(header.flags() & !NLM_F_ACK);
        header.set_sequence_number(sequence);
    }
    bytes
}

struct Encoder<'a> {
    batch: Batch,
    table: &'a nftnl::Table,
    table_name: &'a str,
    messages: usize,
}

impl<'a> Encoder<'a> {
    fn change(&mut self, change: &Change) {
        use MsgType::{Add, Del};
        let rules = || Attributes::default().text(sys::NFTNL_RULE_TABLE, self.table_name);
        match change {
            Change::AddTable => self.put(Add, self.table),
            Change::DeleteTable => self.put(Del, self.table),
            Change::FlushTable => self.put_raw(Del, Body::Rules(rules())),
            Change::AddChain(name, hook) => self.put(Add, &self.chain(name, *hook)),
            Change::DeleteChain(name) => self.put(Del, &self.chain(name, None)),
            Change::FlushChain(name) => {
                self.put_raw(Del, Body::Rules(rules().text(sys::NFTNL_RULE_CHAIN, name.as_str())));
            }
            Change::AddRule(name, rule) => {
                let chain = self.chain(name, None);
                let mut encoded = expressions::encode(rule, &chain);
                if let Some(record) = &rule.record {
                    encoded.set_comment(c_string(record.as_str())).expect("records are short");
                }
                self.put(Add, &encoded);
            }
            Change::AddSet(name, family, kind) => {
                let set = self.set(name).u32(sys::NFTNL_SET_ID, self.messages as u32);
                self.put_raw(Add, Body::Set(typed(set, *family, *kind)));
            }
            Change::DeleteSet(name) => self.put_raw(Del, Body::Set(self.set(name))),
            Change::FlushSet(name, _) => self.put_raw(Del, Body::Elements(self.set(name), &[])),
            Change::AddElements(name, elements) => self.elements(Add, name, elements),
            Change::DeleteElements(name, elements) => self.elements(Del, name, elements),
            Change::AddCounter(name) => self.put_raw(Add, self.counter(name)),
            Change::DeleteCounter(name) => self.put_raw(Del, self.counter(name)),
        }
    }

    fn put(&mut self, verb: MsgType, message: &impl NlMsg) {
        self.batch.add(message, verb);
        self.messages += 1;
    }

    /// Adds a message of a kind that the safe crate cannot make.
    fn put_raw(&mut self, verb: MsgType, body: Body) {
        self.put(verb, &Message(body, self.table.get_family()));
    }

    fn chain(&self, name: &Name, hook: Option<Hook>) -> Chain<'a> {
        let mut chain = Chain::new(c_string(name.as_str()), self.table);
        if let Some(hook) = hook {
            chain.set_policy(Policy::Accept);
            chain.set_type(match hook.kind {
                ChainKind::Nat => ChainType::Nat,
                ChainKind::Filter => ChainType::Filter,
                ChainKind::Route => ChainType::Route,
            });
            let point = match hook.point {
                HookPoint::Prerouting => nftnl::Hook::PreRouting,
                HookPoint::Input => nftnl::Hook::In,
                HookPoint::Output => nftnl::Hook::Out,
                HookPoint::Postrouting => nftnl::Hook::PostRouting,
            };
            chain.set_hook(point, hook.priority);
        }
        chain
    }

    fn set(&self, name: &Name) -> Attributes {
        Attributes::default()
            .text(sys::NFTNL_SET_TABLE, self.table_name)
            .text(sys::NFTNL_SET_NAME, name.as_str())
    }

    fn counter(&self, name: &Name) -> Body<'static> {
        let counter = Attributes::numbers(&[(sys::NFTNL_OBJ_TYPE, NFT_OBJECT_COUNTER)])
            .text(sys::NFTNL_OBJ_TABLE, self.table_name)
            .text(sys::NFTNL_OBJ_NAME, name.as_str());
        Body::Object(counter)
    }

    fn elements(&mut self, verb: MsgType, set: &Name, elements: &[Element]) {
        let encoded: Vec<Attributes> =
            elements.iter().flat_map(|each| element(each, verb)).collect();
        for chunk in encoded.chunks(ELEMENTS_PER_MESSAGE) {
            self.put_raw(verb, Body::Elements(self.set(set), chunk));
        }
    }
}

fn typed(set: Attributes, family: Family, kind: SetKind) -> Attributes {
    // The kernel only stores the key's type, for `nft list`: nft's own numbers, six bits a field.
    let (address, address_length) = family.either((7, 4), (8, 16));
    let (mac, protocol, port) = (9, 12, 13);
    let peers = mac << 12 | address << 6 | address;
    let (key_type, key_length) = match kind {
        SetKind::Addresses | SetKind::Expiring | SetKind::Ranges | SetKind::Clients(_) => {
            (address, address_length)
        }
        SetKind::Frontends => (address << 12 | protocol << 6 | port, address_length + 8),
        SetKind::Peers(Detail::Addresses) => (peers, 8 + 2 * address_length),
        SetKind::Peers(Detail::AddressesAndPort) => (peers << 6 | port, 12 + 2 * address_length),
    };
    let set = set.u32(sys::NFTNL_SET_KEY_TYPE, key_type).u32(sys::NFTNL_SET_KEY_LEN, key_length);
    let expiring = |set: Attributes, seconds: u32| {
        set.u32(sys::NFTNL_SET_FLAGS, (libc::NFT_SET_EVAL | libc::NFT_SET_TIMEOUT) as u32)
            .bytes(sys::NFTNL_SET_TIMEOUT, &(u64::from(seconds) * 1000).to_ne_bytes())
    };
    match kind {
        SetKind::Addresses => set,
        SetKind::Expiring => set.u32(sys::NFTNL_SET_FLAGS, libc::NFT_SET_TIMEOUT as u32),
        SetKind::Ranges => set.u32(sys::NFTNL_SET_FLAGS, libc::NFT_SET_INTERVAL as u32),
        SetKind::Frontends => set
            .u32(sys::NFTNL_SET_FLAGS, libc::NFT_SET_MAP as u32)
            .u32(sys::NFTNL_SET_DATA_TYPE, libc::NFT_DATA_VERDICT),
        SetKind::Clients(seconds) => expiring(set, seconds),
        SetKind::Peers(_) => expiring(set, PEER_SECONDS),
    }
}

fn element(element: &Element, verb: MsgType) -> Vec<Attributes> {
    let keyed = |key: &[u8]| Attributes::default().bytes(sys::NFTNL_SET_ELEM_KEY, key);
    match element {
        Element::Address(address) => vec![keyed(&octets(*address))],
        Element::Expiring(address, end) => {
            let timeout = milliseconds_until(*end).to_ne_bytes();
            vec![keyed(&octets(*address)).bytes(sys::NFTNL_SET_ELEM_TIMEOUT, &timeout)]
        }
        Element::Range(range) => {
            // A range is two elements: its first address, and the first one after it.
            let end = address_after(range).map(|address| {
                keyed(&octets(address))
                    .u32(sys::NFTNL_SET_ELEM_FLAGS, libc::NFT_SET_ELEM_INTERVAL_END as u32)
            });
            [keyed(&octets(range.network()))].into_iter().chain(end).collect()
        }
        Element::Frontend(front, chain) => {
            // Each field of a concatenation is padded to four bytes.
            let [high, low] = front.port.number.to_be_bytes();
            let rest = vec![front.port.protocol.number(), 0, 0, 0, high, low, 0, 0];
            let key = keyed(&[octets(front.address), rest].concat());
            if verb == MsgType::Del {
                return vec![key];
            }
            let verdict = key.u32(sys::NFTNL_SET_ELEM_VERDICT, libc::NFT_GOTO as u32);
            vec![verdict.text(sys::NFTNL_SET_ELEM_CHAIN, chain.as_str())]
        }
    }
}

/// Returns `None` for a range that reaches the last address of its family.
fn address_after(range: &IpNet) -> Option<IpAddr> {
    let after = match range {
        IpNet::V4(range) => IpAddr::V4(range.broadcast().saturating_add(1)),
        IpNet::V6(range) => IpAddr::V6(range.broadcast().saturating_add(1)),
    };
    (after != range.broadcast()).then_some(after)
}
