//! A rule as expressions of the kernel's register machine.

use std::ffi::CStr;
use std::net::IpAddr;

use ipnet::IpNet;
use nftnl::expr::{
    Bitwise, Cmp, CmpOp, Conntrack, ConntrackStatus, Expression, IcmpCode, Masquerade, Meta,
    RejectionType, ToSlice, Verdict,
};
use nftnl::nftnl_sys as sys;
use nix::libc::{self, NFT_REG_1, NFT_REG_2, NFT_REG_VERDICT};

use crate::forward::host::libnftnl::{Attributes, Expr, c_string};
use crate::forward::rules::{Detail, Direction, PeerKey, Rule, Step};
use crate::forward::{MARK_MASK, Name};
use crate::model::{Family, PROBE_TTL, octets};

pub const NFT_OBJECT_COUNTER: i32 = 1;
const NFT_CT_ZONE: i32 = 17;
const NFT_CT_SRC_IP: i32 = 19;
const NFT_CT_DST_IP: i32 = 20;
const NFT_CT_SRC_IP6: i32 = 21;
const NFT_CT_DST_IP6: i32 = 22;
const DIRECTION_ORIGINAL: u8 = 0;
const DIRECTION_REPLY: u8 = 1;
const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;
const NFT_PAYLOAD_L4CSUM_PSEUDOHDR: u32 = 1;
const NF_NAT_RANGE_PROTO_SPECIFIED: u32 = 2;

/// A header of the packet, and the offset and length of a field in it.
type Field = (i32, i32, i32);

const NETWORK: i32 = libc::NFT_PAYLOAD_NETWORK_HEADER;
const TRANSPORT: i32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER;
const DESTINATION_MAC: Field = (libc::NFT_PAYLOAD_LL_HEADER, 0, 6);
const SOURCE_MAC: Field = (libc::NFT_PAYLOAD_LL_HEADER, 6, 6);
const FRAGMENT_OFFSET: Field = (NETWORK, 6, 2);
const NEXT_HEADER: Field = (NETWORK, 6, 1);
const TTL: Field = (NETWORK, 8, 1);
const HOP_LIMIT: Field = (NETWORK, 7, 1);
const IPV4_CHECKSUM_OFFSET: i32 = 10;
const ICMP_TYPE: Field = (TRANSPORT, 0, 1);
const TCP_FLAGS: Field = (TRANSPORT, 13, 1);
const SOURCE_PORT: Field = (TRANSPORT, 0, 2);
const DESTINATION_PORT: Field = (TRANSPORT, 2, 2);

fn source(family: Family) -> Field {
    family.either((NETWORK, 12, 4), (NETWORK, 8, 16))
}

fn destination(family: Family) -> Field {
    family.either((NETWORK, 16, 4), (NETWORK, 24, 16))
}

fn nfproto(family: Family) -> i32 {
    family.either(libc::NFPROTO_IPV4, libc::NFPROTO_IPV6)
}

pub fn encode<'a>(rule: &Rule, chain: &'a nftnl::Chain<'_>) -> nftnl::Rule<'a> {
    let mut program = Program(nftnl::Rule::new(chain));
    if let Some(family) = rule.family {
        program.add(Meta::NfProto).equals(nfproto(family) as u8);
    }
    for step in rule.steps.iter() {
        program.step(step);
    }
    program.0
}

/// Each method appends expressions, which work on register 1 unless it names another.
struct Program<'a>(nftnl::Rule<'a>);

impl Program<'_> {
    fn step(&mut self, step: &Step) -> &mut Self {
        let [packet_mark, set_packet_mark] = [false, true].map(|set| Meta::Mark { set });
        let [flow_mark, set_flow_mark] = [false, true].map(|set| Conntrack::Mark { set });
        match step {
            Step::Protocol(number) => self.add(Meta::L4Proto).equals(*number),
            Step::TcpFlags(mask, set) => {
                self.add(Meta::L4Proto).equals(libc::IPPROTO_TCP as u8);
                self.load(TCP_FLAGS).and_xor(*mask, 0).equals(*set)
            }
            Step::Unreachable(family) => {
                self.add(Meta::L4Proto).equals(family.either(1u8, 58));
                self.load(ICMP_TYPE).equals(family.either(3u8, 1))
            }
            Step::EtherType(family) => {
                let number = family.either(libc::ETH_P_IP, libc::ETH_P_IPV6) as u16;
                self.add(Meta::Protocol).equals(number.to_be())
            }
            Step::Fragment(Family::V4) => {
                self.load(FRAGMENT_OFFSET).and_xor(MORE_FRAGMENTS_AND_OFFSET.to_be(), 0);
                self.compare(CmpOp::Neq, 0u16)
            }
            Step::Fragment(Family::V6) => {
                self.load(NEXT_HEADER).equals(libc::IPPROTO_FRAGMENT as u8)
            }
            Step::ArrivedOn(interface) => {
                let mut name = [0_u8; libc::IFNAMSIZ];
                name[..interface.len()].copy_from_slice(interface.as_bytes());
                self.add(Meta::IifName).equals(&name[..])
            }
            Step::To(range) => self.in_range(destination, CmpOp::Eq, range),
            Step::From(range) => self.in_range(source, CmpOp::Eq, range),
            Step::NotFrom(range) => self.in_range(source, CmpOp::Neq, range),
            Step::NotTo(range) => self.in_range(destination, CmpOp::Neq, range),
            Step::FromSet(family, set) => self.load(source(*family)).lookup(set, &[]),
            Step::NotFromSet(family, set) => {
                let inverted = (sys::NFTNL_EXPR_LOOKUP_FLAGS, libc::NFT_LOOKUP_F_INV);
                self.load(source(*family)).lookup(set, &[inverted])
            }
            Step::ToSet(family, set) => self.load(destination(*family)).lookup(set, &[]),
            Step::OriginallyToSet(family, set) => {
                let address = family.either(NFT_CT_DST_IP, NFT_CT_DST_IP6);
                self.load_tuple(DIRECTION_ORIGINAL, address).lookup(set, &[])
            }
            Step::OriginallyToPort(port) => {
                self.load_tuple(DIRECTION_ORIGINAL, libc::NFT_CT_PROTO_DST).equals(port.to_be())
            }
            Step::ToPort(port) => self.load(DESTINATION_PORT).equals(port.to_be()),
            Step::AnsweredBy(address) => {
                let key = Family::of(*address).either(NFT_CT_SRC_IP, NFT_CT_SRC_IP6);
                self.load_tuple(DIRECTION_REPLY, key).equals(*address)
            }
            Step::OverRate(bytes) => {
                let limit = Attributes::numbers(&[
                    (sys::NFTNL_EXPR_LIMIT_TYPE, libc::NFT_LIMIT_PKT_BYTES),
                    (sys::NFTNL_EXPR_LIMIT_FLAGS, libc::NFT_LIMIT_F_INV),
                ]);
                let limit = limit.bytes(sys::NFTNL_EXPR_LIMIT_RATE, &bytes.to_ne_bytes());
                self.raw(c"limit", limit.bytes(sys::NFTNL_EXPR_LIMIT_UNIT, &1_u64.to_ne_bytes()))
            }
            Step::SetZone(zone) => {
                let key =
                    [(sys::NFTNL_EXPR_CT_KEY, NFT_CT_ZONE), (sys::NFTNL_EXPR_CT_SREG, NFT_REG_1)];
                let set =
                    Attributes::numbers(&key).bytes(sys::NFTNL_EXPR_CT_DIR, &[DIRECTION_ORIGINAL]);
                self.constant(NFT_REG_1, &zone.to_ne_bytes()).raw(c"ct", set)
            }
            Step::Readdress(address) => {
                let family = Family::of(*address);
                let mut write =
                    payload(destination(family), sys::NFTNL_EXPR_PAYLOAD_SREG, NFT_REG_1)
                        .u32(sys::NFTNL_EXPR_PAYLOAD_FLAGS, NFT_PAYLOAD_L4CSUM_PSEUDOHDR);
                if family == Family::V4 {
                    write = write
                        .u32(sys::NFTNL_EXPR_PAYLOAD_CSUM_TYPE, libc::NFT_PAYLOAD_CSUM_INET as u32)
                        .u32(sys::NFTNL_EXPR_PAYLOAD_CSUM_OFFSET, IPV4_CHECKSUM_OFFSET as u32);
                }
                self.constant(NFT_REG_1, &octets(*address)).raw(c"payload", write)
            }
            Step::ClientToServer => {
                self.raw(c"ct", conntrack(libc::NFT_CT_DIRECTION)).equals(DIRECTION_ORIGINAL)
            }
            Step::Translated => {
                self.add(Conntrack::Status).and_xor(ConntrackStatus::DST_NAT.bits(), 0);
                self.compare(CmpOp::Neq, 0u32)
            }
            Step::InPeers(key, set) => self.load_peers(*key).lookup(set, &[]),
            Step::RememberPeers(key, set) => self.load_peers(*key).update(set),
            Step::TakeOffBridge(mac) => {
                let to_frame = payload(DESTINATION_MAC, sys::NFTNL_EXPR_PAYLOAD_SREG, NFT_REG_1);
                self.constant(NFT_REG_1, mac).raw(c"payload", to_frame);
                let to_type = meta(libc::NFT_META_PKTTYPE, sys::NFTNL_EXPR_META_SREG, NFT_REG_1);
                self.constant(NFT_REG_1, &[libc::PACKET_HOST]).raw(c"meta", to_type)
            }
            Step::Marked(mark) => self.add(flow_mark).and_xor(MARK_MASK, 0).equals(mark.bits()),
            Step::PacketMarked(mark) => {
                self.add(packet_mark).and_xor(MARK_MASK, 0).equals(mark.bits())
            }
            Step::SetMark(mark) => {
                self.add(flow_mark).and_xor(!MARK_MASK, mark.bits()).add(set_flow_mark)
            }
            Step::MarkPacket(mark) => {
                self.add(packet_mark).and_xor(!MARK_MASK, mark.bits()).add(set_packet_mark)
            }
            Step::NotProbe(family) => {
                self.load(family.either(TTL, HOP_LIMIT)).compare(CmpOp::Neq, PROBE_TTL)
            }
            Step::Random(threshold) => {
                // The kernel compares bytes from the first on, so `nft` expects this conversion.
                let to_network_order = Attributes::numbers(&[
                    (sys::NFTNL_EXPR_BYTEORDER_SREG, NFT_REG_1),
                    (sys::NFTNL_EXPR_BYTEORDER_DREG, NFT_REG_1),
                    (sys::NFTNL_EXPR_BYTEORDER_OP, libc::NFT_BYTEORDER_HTON),
                    (sys::NFTNL_EXPR_BYTEORDER_LEN, 4),
                    (sys::NFTNL_EXPR_BYTEORDER_SIZE, 4),
                ]);
                self.add(Meta::PRandom).raw(c"byteorder", to_network_order);
                self.compare(CmpOp::Lt, threshold.to_be())
            }
            Step::Count(counter) => {
                let kind = [(sys::NFTNL_EXPR_OBJREF_IMM_TYPE, NFT_OBJECT_COUNTER)];
                let kind = Attributes::numbers(&kind);
                self.raw(c"objref", kind.text(sys::NFTNL_EXPR_OBJREF_IMM_NAME, counter.as_str()))
            }
            Step::Remember(family, set) => self.load(source(*family)).update(set),
            Step::Dispatch(family, map) => {
                // The key's fields sit in consecutive 32-bit registers, of which IPv6 fills four.
                let register = libc::NFT_REG32_00 + family.either(1, 4);
                let protocol = meta(libc::NFT_META_L4PROTO, sys::NFTNL_EXPR_META_DREG, register);
                self.load(destination(*family)).raw(c"meta", protocol);
                self.load_into(register + 1, DESTINATION_PORT);
                self.lookup(map, &[(sys::NFTNL_EXPR_LOOKUP_DREG, NFT_REG_VERDICT)])
            }
            Step::Dnat(address, port) => self.translate(libc::NFT_NAT_DNAT, *address, *port),
            Step::Snat(address) => self.translate(libc::NFT_NAT_SNAT, *address, None),
            Step::Masquerade => self.add(Masquerade),
            Step::Reset => self.add(Verdict::Reject(RejectionType::TcpRst)),
            Step::Reject => self.add(Verdict::Reject(RejectionType::Icmp(IcmpCode::PortUnreach))),
            Step::Drop => self.add(Verdict::Drop),
            Step::Return => self.add(Verdict::Return),
            Step::Jump(chain) => self.add(Verdict::Jump { chain: c_string(chain.as_str()) }),
            Step::Goto(chain) => self.add(Verdict::Goto { chain: c_string(chain.as_str()) }),
        }
    }

    fn add(&mut self, expression: impl Expression) -> &mut Self {
        self.0.add_expr(&expression);
        self
    }

    /// Adds an expression that the safe crate cannot make.
    fn raw(&mut self, name: &'static CStr, attributes: Attributes) -> &mut Self {
        self.add(Expr(name, attributes))
    }

    fn compare(&mut self, operator: CmpOp, value: impl ToSlice) -> &mut Self {
        self.add(Cmp::new(operator, value))
    }

    fn equals(&mut self, value: impl ToSlice) -> &mut Self {
        self.compare(CmpOp::Eq, value)
    }

    fn and_xor<T: ToSlice>(&mut self, and: T, xor: T) -> &mut Self {
        self.add(Bitwise::new(and, xor))
    }

    fn constant(&mut self, register: i32, value: &[u8]) -> &mut Self {
        let target = Attributes::numbers(&[(sys::NFTNL_EXPR_IMM_DREG, register)]);
        self.raw(c"immediate", target.bytes(sys::NFTNL_EXPR_IMM_DATA, value))
    }

    fn load(&mut self, field: Field) -> &mut Self {
        self.load_into(NFT_REG_1, field)
    }

    fn load_into(&mut self, register: i32, field: Field) -> &mut Self {
        self.raw(c"payload", payload(field, sys::NFTNL_EXPR_PAYLOAD_DREG, register))
    }

    /// Loads a part of what conntrack knows of one direction.
    fn load_tuple(&mut self, direction: u8, key: i32) -> &mut Self {
        self.raw(c"ct", conntrack(key).bytes(sys::NFTNL_EXPR_CT_DIR, &[direction]))
    }

    /// Loads the key's fields into consecutive 32-bit registers.
    fn load_peers(&mut self, PeerKey { family, direction, detail }: PeerKey) -> &mut Self {
        let (source, destination) = (source(family), destination(family));
        let (mac, backend, client, port) = match direction {
            Direction::ToBackend => (DESTINATION_MAC, destination, source, DESTINATION_PORT),
            Direction::ToClient => (SOURCE_MAC, source, destination, SOURCE_PORT),
        };
        let port = (detail == Detail::AddressesAndPort).then_some(port);
        let mut register = libc::NFT_REG32_00;
        for field @ (_, _, length) in [mac, backend, client].into_iter().chain(port) {
            self.load_into(register, field);
            register += (length + 3) / 4;
        }
        self
    }

    fn in_range(&mut self, end: fn(Family) -> Field, operator: CmpOp, range: &IpNet) -> &mut Self {
        let family = Family::of(range.addr());
        self.load(end(family));
        if range.prefix_len() < range.max_prefix_len() {
            self.and_xor(range.netmask(), family.unspecified());
        }
        self.compare(operator, range.network())
    }

    fn lookup(&mut self, set: &Name, options: &[(u32, i32)]) -> &mut Self {
        let key = Attributes::numbers(options).u32(sys::NFTNL_EXPR_LOOKUP_SREG, NFT_REG_1 as u32);
        self.raw(c"lookup", key.text(sys::NFTNL_EXPR_LOOKUP_SET, set.as_str()))
    }

    fn update(&mut self, set: &Name) -> &mut Self {
        let update = Attributes::numbers(&[
            (sys::NFTNL_EXPR_DYNSET_SREG_KEY, NFT_REG_1),
            (sys::NFTNL_EXPR_DYNSET_OP, libc::NFT_DYNSET_OP_UPDATE),
        ]);
        self.raw(c"dynset", update.text(sys::NFTNL_EXPR_DYNSET_SET_NAME, set.as_str()))
    }

    fn translate(&mut self, kind: i32, address: IpAddr, port: Option<u16>) -> &mut Self {
        let mut nat = Attributes::numbers(&[
            (sys::NFTNL_EXPR_NAT_TYPE, kind),
            (sys::NFTNL_EXPR_NAT_FAMILY, nfproto(Family::of(address))),
            (sys::NFTNL_EXPR_NAT_REG_ADDR_MIN, NFT_REG_1),
        ]);
        self.constant(NFT_REG_1, &octets(address));
        if let Some(port) = port {
            self.constant(NFT_REG_2, &port.to_be_bytes());
            nat = nat
                .u32(sys::NFTNL_EXPR_NAT_REG_PROTO_MIN, NFT_REG_2 as u32)
                .u32(sys::NFTNL_EXPR_NAT_FLAGS, NF_NAT_RANGE_PROTO_SPECIFIED);
        }
        self.raw(c"nat", nat)
    }
}

/// `role` is the attribute that makes `register` the source or the destination.
fn meta(key: i32, role: u32, register: i32) -> Attributes {
    Attributes::numbers(&[(sys::NFTNL_EXPR_META_KEY, key), (role, register)])
}

fn payload((header, offset, length): Field, role: u32, register: i32) -> Attributes {
    Attributes::numbers(&[
        (sys::NFTNL_EXPR_PAYLOAD_BASE, header),
        (sys::NFTNL_EXPR_PAYLOAD_OFFSET, offset),
        (sys::NFTNL_EXPR_PAYLOAD_LEN, length),
        (role, register),
    ])
}

fn conntrack(key: i32) -> Attributes {
    Attributes::numbers(&[(sys::NFTNL_EXPR_CT_KEY, key), (sys::NFTNL_EXPR_CT_DREG, NFT_REG_1)])
}
