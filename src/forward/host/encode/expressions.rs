//! A rule as expressions of the kernel's register machine.

use std::ffi::CStr;
use std::net::IpAddr;

use ipnet::IpNet;
use nftnl::nftnl_sys as sys;
use nix::libc::{self, NFT_CMP_EQ, NFT_CMP_NEQ, NFT_REG_1, NFT_REG_2, NFT_REG_VERDICT};

use crate::forward::host::libnftnl::{Attributes, Expr};
use crate::forward::rules::{Detail, Direction, PeerKey, Rule, Step};
use crate::forward::{MARK_MASK, Name};
use crate::model::{Family, PROBE_TTL, octets};

pub const NFT_OBJECT_COUNTER: u32 = 1;
const NFT_CT_DST_IP: i32 = 20;
const NFT_CT_DST_IP6: i32 = 22;
const IPS_DST_NAT: u32 = 1 << 5;
const DIRECTION_ORIGINAL: u8 = 0;
const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;
const NF_NAT_RANGE_PROTO_SPECIFIED: i32 = 2;

pub fn of(rule: &Rule) -> Vec<Expr> {
    let family = rule
        .family
        .map(|family| [meta(libc::NFT_META_NFPROTO, NFT_REG_1), equals(&[nfproto(family) as u8])]);
    family.into_iter().flatten().chain(rule.steps.iter().flat_map(step)).collect()
}

fn step(step: &Step) -> Vec<Expr> {
    match step {
        Step::Protocol(number) => vec![meta(libc::NFT_META_L4PROTO, NFT_REG_1), equals(&[*number])],
        Step::Unreachable(family) => vec![
            meta(libc::NFT_META_L4PROTO, NFT_REG_1),
            equals(&[family.either(1, 58)]),
            payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, (0, 1), NFT_REG_1),
            equals(&[family.either(3, 1)]),
        ],
        Step::EtherType(family) => {
            let number = family.either(libc::ETH_P_IP, libc::ETH_P_IPV6) as u16;
            vec![meta(libc::NFT_META_PROTOCOL, NFT_REG_1), equals(&number.to_be_bytes())]
        }
        Step::Fragment(Family::V4) => vec![
            payload(libc::NFT_PAYLOAD_NETWORK_HEADER, (6, 2), NFT_REG_1),
            and_xor(&MORE_FRAGMENTS_AND_OFFSET.to_be_bytes(), &[0; 2]),
            compare(NFT_CMP_NEQ, &[0; 2]),
        ],
        Step::Fragment(Family::V6) => vec![
            payload(libc::NFT_PAYLOAD_NETWORK_HEADER, (6, 1), NFT_REG_1),
            equals(&[libc::IPPROTO_FRAGMENT as u8]),
        ],
        Step::To(range) => in_range(destination, NFT_CMP_EQ, range),
        Step::From(range) => in_range(source, NFT_CMP_EQ, range),
        Step::NotFrom(range) => in_range(source, NFT_CMP_NEQ, range),
        Step::NotTo(range) => in_range(destination, NFT_CMP_NEQ, range),
        Step::FromSet(family, set) => vec![source(*family), lookup(set)],
        Step::NotFromSet(family, set) => {
            let invert = |attributes: Attributes| {
                attributes.u32(sys::NFTNL_EXPR_LOOKUP_FLAGS, libc::NFT_LOOKUP_F_INV as u32)
            };
            vec![source(*family), lookup(set).with(invert)]
        }
        Step::ToSet(family, set) => vec![destination(*family), lookup(set)],
        Step::OriginallyToSet(family, set) => {
            let address = conntrack(family.either(NFT_CT_DST_IP, NFT_CT_DST_IP6));
            vec![
                address.with(|attributes| {
                    attributes.bytes(sys::NFTNL_EXPR_CT_DIR, &[DIRECTION_ORIGINAL])
                }),
                lookup(set),
            ]
        }
        Step::ClientToServer => {
            vec![conntrack(libc::NFT_CT_DIRECTION), equals(&[DIRECTION_ORIGINAL])]
        }
        Step::Translated => vec![
            conntrack(libc::NFT_CT_STATUS),
            and_xor(&IPS_DST_NAT.to_ne_bytes(), &[0; 4]),
            compare(NFT_CMP_NEQ, &[0; 4]),
        ],
        Step::PacketMarked(mark) => vec![
            meta(libc::NFT_META_MARK, NFT_REG_1),
            and_xor(&MARK_MASK.to_ne_bytes(), &[0; 4]),
            equals(&mark.bits().to_ne_bytes()),
        ],
        Step::InPeers(key, set) => peers(*key).into_iter().chain([lookup(set)]).collect(),
        Step::RememberPeers(key, set) => peers(*key).into_iter().chain([update(set)]).collect(),
        Step::TakeOffBridge(mac) => {
            let destination = [
                (sys::NFTNL_EXPR_PAYLOAD_BASE, libc::NFT_PAYLOAD_LL_HEADER),
                (sys::NFTNL_EXPR_PAYLOAD_OFFSET, 0),
                (sys::NFTNL_EXPR_PAYLOAD_LEN, 6),
                (sys::NFTNL_EXPR_PAYLOAD_SREG, NFT_REG_1),
            ];
            vec![
                load(NFT_REG_1, mac),
                expr(c"payload", destination),
                load(NFT_REG_1, &[libc::PACKET_HOST]),
                store_meta(libc::NFT_META_PKTTYPE),
            ]
        }
        Step::Marked(mark) => with_mark(MARK_MASK, 0, equals(&mark.bits().to_ne_bytes())),
        Step::SetMark(mark) => {
            let store =
                [(sys::NFTNL_EXPR_CT_KEY, libc::NFT_CT_MARK), (sys::NFTNL_EXPR_CT_SREG, NFT_REG_1)];
            with_mark(!MARK_MASK, mark.bits(), expr(c"ct", store))
        }
        Step::MarkPacket(mark) => {
            let edit = and_xor(&(!MARK_MASK).to_ne_bytes(), &mark.bits().to_ne_bytes());
            vec![meta(libc::NFT_META_MARK, NFT_REG_1), edit, store_meta(libc::NFT_META_MARK)]
        }
        Step::NotProbe(family) => vec![
            payload(libc::NFT_PAYLOAD_NETWORK_HEADER, (family.either(8, 7), 1), NFT_REG_1),
            compare(NFT_CMP_NEQ, &[PROBE_TTL]),
        ],
        Step::Random(threshold) => {
            // The kernel compares bytes from the first on, so `nft` expects this conversion.
            let to_network_order = [
                (sys::NFTNL_EXPR_BYTEORDER_SREG, NFT_REG_1),
                (sys::NFTNL_EXPR_BYTEORDER_DREG, NFT_REG_1),
                (sys::NFTNL_EXPR_BYTEORDER_OP, libc::NFT_BYTEORDER_HTON),
                (sys::NFTNL_EXPR_BYTEORDER_LEN, 4),
                (sys::NFTNL_EXPR_BYTEORDER_SIZE, 4),
            ];
            vec![
                meta(libc::NFT_META_PRANDOM, NFT_REG_1),
                expr(c"byteorder", to_network_order),
                compare(libc::NFT_CMP_LT, &threshold.to_be_bytes()),
            ]
        }
        Step::Count(counter) => {
            let reference =
                expr(c"objref", [(sys::NFTNL_EXPR_OBJREF_IMM_TYPE, NFT_OBJECT_COUNTER as i32)]);
            vec![reference.naming(sys::NFTNL_EXPR_OBJREF_IMM_NAME, counter)]
        }
        Step::Remember(family, set) => vec![source(*family), update(set)],
        Step::Dispatch(family, map) => {
            // The key's fields sit in consecutive 32-bit registers, of which IPv6 fills four.
            let after_address = libc::NFT_REG32_00 + family.either(1, 4);
            vec![
                destination(*family),
                meta(libc::NFT_META_L4PROTO, after_address),
                payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, (2, 2), after_address + 1),
                lookup(map).with(|attributes| {
                    attributes.u32(sys::NFTNL_EXPR_LOOKUP_DREG, NFT_REG_VERDICT as u32)
                }),
            ]
        }
        Step::Dnat(address, port) => translate(libc::NFT_NAT_DNAT, *address, *port),
        Step::Snat(address) => translate(libc::NFT_NAT_SNAT, *address, None),
        Step::Masquerade => vec![expr(c"masq", [])],
        Step::Reset => vec![reject(libc::NFT_REJECT_TCP_RST, 0)],
        Step::Reject => {
            vec![reject(libc::NFT_REJECT_ICMPX_UNREACH, libc::NFT_REJECT_ICMPX_PORT_UNREACH as u8)]
        }
        Step::Drop => vec![verdict(libc::NF_DROP)],
        Step::Return => vec![verdict(libc::NFT_RETURN)],
        Step::Jump(chain) => vec![verdict(libc::NFT_JUMP).naming(sys::NFTNL_EXPR_IMM_CHAIN, chain)],
        Step::Goto(chain) => vec![verdict(libc::NFT_GOTO).naming(sys::NFTNL_EXPR_IMM_CHAIN, chain)],
    }
}

fn expr<const N: usize>(name: &'static CStr, numbers: [(u32, i32); N]) -> Expr {
    Expr(
        name,
        numbers
            .into_iter()
            .fold(Attributes::default(), |all, (key, value)| all.u32(key, value as u32)),
    )
}

impl Expr {
    fn with(self, more: impl FnOnce(Attributes) -> Attributes) -> Self {
        Self(self.0, more(self.1))
    }

    fn naming(self, attribute: u32, name: &Name) -> Self {
        self.with(|attributes| attributes.text(attribute, name.as_str()))
    }
}

fn nfproto(family: Family) -> i32 {
    family.either(libc::NFPROTO_IPV4, libc::NFPROTO_IPV6)
}

fn meta(key: i32, register: i32) -> Expr {
    expr(c"meta", [(sys::NFTNL_EXPR_META_KEY, key), (sys::NFTNL_EXPR_META_DREG, register)])
}

fn store_meta(key: i32) -> Expr {
    expr(c"meta", [(sys::NFTNL_EXPR_META_KEY, key), (sys::NFTNL_EXPR_META_SREG, NFT_REG_1)])
}

fn conntrack(key: i32) -> Expr {
    expr(c"ct", [(sys::NFTNL_EXPR_CT_KEY, key), (sys::NFTNL_EXPR_CT_DREG, NFT_REG_1)])
}

fn payload(header: i32, (offset, length): (i32, i32), register: i32) -> Expr {
    expr(
        c"payload",
        [
            (sys::NFTNL_EXPR_PAYLOAD_BASE, header),
            (sys::NFTNL_EXPR_PAYLOAD_OFFSET, offset),
            (sys::NFTNL_EXPR_PAYLOAD_LEN, length),
            (sys::NFTNL_EXPR_PAYLOAD_DREG, register),
        ],
    )
}

/// Returns the field's offset and length in the network header.
fn source_field(family: Family) -> (i32, i32) {
    family.either((12, 4), (8, 16))
}

fn destination_field(family: Family) -> (i32, i32) {
    family.either((16, 4), (24, 16))
}

fn source(family: Family) -> Expr {
    payload(libc::NFT_PAYLOAD_NETWORK_HEADER, source_field(family), NFT_REG_1)
}

fn destination(family: Family) -> Expr {
    payload(libc::NFT_PAYLOAD_NETWORK_HEADER, destination_field(family), NFT_REG_1)
}

/// Loads the key's fields into consecutive 32-bit registers.
fn peers(PeerKey { family, direction, detail }: PeerKey) -> Vec<Expr> {
    let (source, destination) = (source_field(family), destination_field(family));
    let (mac, backend, client, port) = match direction {
        Direction::ToBackend => ((0, 6), destination, source, (2, 2)),
        Direction::ToClient => ((6, 6), source, destination, (0, 2)),
    };
    let mut fields = vec![
        (libc::NFT_PAYLOAD_LL_HEADER, mac),
        (libc::NFT_PAYLOAD_NETWORK_HEADER, backend),
        (libc::NFT_PAYLOAD_NETWORK_HEADER, client),
    ];
    fields.extend(
        (detail == Detail::AddressesAndPort).then_some((libc::NFT_PAYLOAD_TRANSPORT_HEADER, port)),
    );
    let (mut loads, mut register) = (Vec::new(), libc::NFT_REG32_00);
    for (header, field @ (_, length)) in fields {
        loads.push(payload(header, field, register));
        register += (length + 3) / 4;
    }
    loads
}

fn update(set: &Name) -> Expr {
    let update = [
        (sys::NFTNL_EXPR_DYNSET_SREG_KEY, NFT_REG_1),
        (sys::NFTNL_EXPR_DYNSET_OP, libc::NFT_DYNSET_OP_UPDATE),
    ];
    expr(c"dynset", update).naming(sys::NFTNL_EXPR_DYNSET_SET_NAME, set)
}

fn in_range(field: fn(Family) -> Expr, operator: i32, range: &IpNet) -> Vec<Expr> {
    let mask = octets(range.netmask());
    let masked =
        (range.prefix_len() < range.max_prefix_len()).then(|| and_xor(&mask, &vec![0; mask.len()]));
    let test = compare(operator, &octets(range.network()));
    [field(Family::of(range.addr()))].into_iter().chain(masked).chain([test]).collect()
}

/// Computes `(ct mark & and) ^ xor`, followed by `then`.
fn with_mark(and: u32, xor: u32, then: Expr) -> Vec<Expr> {
    vec![conntrack(libc::NFT_CT_MARK), and_xor(&and.to_ne_bytes(), &xor.to_ne_bytes()), then]
}

fn and_xor(and: &[u8], xor: &[u8]) -> Expr {
    let registers =
        [(sys::NFTNL_EXPR_BITWISE_SREG, NFT_REG_1), (sys::NFTNL_EXPR_BITWISE_DREG, NFT_REG_1)];
    expr(c"bitwise", registers).with(|attributes| {
        let sized = attributes.u32(sys::NFTNL_EXPR_BITWISE_LEN, and.len() as u32);
        sized.bytes(sys::NFTNL_EXPR_BITWISE_MASK, and).bytes(sys::NFTNL_EXPR_BITWISE_XOR, xor)
    })
}

fn compare(operator: i32, value: &[u8]) -> Expr {
    let test =
        expr(c"cmp", [(sys::NFTNL_EXPR_CMP_SREG, NFT_REG_1), (sys::NFTNL_EXPR_CMP_OP, operator)]);
    test.with(|attributes| attributes.bytes(sys::NFTNL_EXPR_CMP_DATA, value))
}

fn equals(value: &[u8]) -> Expr {
    compare(NFT_CMP_EQ, value)
}

fn lookup(set: &Name) -> Expr {
    expr(c"lookup", [(sys::NFTNL_EXPR_LOOKUP_SREG, NFT_REG_1)])
        .naming(sys::NFTNL_EXPR_LOOKUP_SET, set)
}

fn load(register: i32, value: &[u8]) -> Expr {
    expr(c"immediate", [(sys::NFTNL_EXPR_IMM_DREG, register)])
        .with(|attributes| attributes.bytes(sys::NFTNL_EXPR_IMM_DATA, value))
}

fn verdict(code: i32) -> Expr {
    expr(
        c"immediate",
        [(sys::NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT), (sys::NFTNL_EXPR_IMM_VERDICT, code)],
    )
}

fn reject(kind: i32, code: u8) -> Expr {
    expr(c"reject", [(sys::NFTNL_EXPR_REJECT_TYPE, kind)])
        .with(|attributes| attributes.bytes(sys::NFTNL_EXPR_REJECT_CODE, &[code]))
}

fn translate(kind: i32, address: IpAddr, port: Option<u16>) -> Vec<Expr> {
    let nat = expr(
        c"nat",
        [
            (sys::NFTNL_EXPR_NAT_TYPE, kind),
            (sys::NFTNL_EXPR_NAT_FAMILY, nfproto(Family::of(address))),
            (sys::NFTNL_EXPR_NAT_REG_ADDR_MIN, NFT_REG_1),
        ],
    );
    let address = load(NFT_REG_1, &octets(address));
    let Some(port) = port else { return vec![address, nat] };
    let nat = nat.with(|attributes| {
        attributes
            .u32(sys::NFTNL_EXPR_NAT_REG_PROTO_MIN, NFT_REG_2 as u32)
            .u32(sys::NFTNL_EXPR_NAT_FLAGS, NF_NAT_RANGE_PROTO_SPECIFIED as u32)
    });
    vec![address, load(NFT_REG_2, &port.to_be_bytes()), nat]
}
