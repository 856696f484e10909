//! Rule comments that let a later process read the frontends back from the kernel.
//!
//! This is a stored format: every later release must understand these comments and the chain names.
//! This is format 2. Of the words after an address, format 1 has only `passthrough` and `affinity`.
//! Format 1 also keeps each frontend's source ranges in a separate chain, and has only Services.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use crate::forward::Name;
use crate::model::text::join;
use crate::model::{Backend, Family, Front, Frontend, Port, Routing, Sources, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// `frontend ADDRESS:PORT/PROTOCOL`, followed by any of `passthrough`, `pods`, `client`, `held`,
    /// `affinity=SECONDS`, `sources=DIGEST` and `refused=WEIGHT`.
    Frontend(FrontendRecord),
    /// `backend ADDRESS:PORT [dnat]`. Without `dnat`, the backend is a next hop if its frontend says
    /// `passthrough`, and a DNAT target otherwise.
    Backend { address: SocketAddr, says_dnat: bool },
    /// `backend ADDRESS:PORT via NODE pod=ID [weight=WEIGHT]`.
    Pod { address: SocketAddr, node: IpAddr, id: u64, weight: Option<u32> },
    /// `bridge MAC`, which exposes rules that were written for an earlier MAC address.
    Bridge([u8; 6]),
    /// `source RANGE`.
    Source(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrontendRecord {
    pub front: Front,
    pub routing: Routing,
    pub keeps_clients: bool,
    pub is_held: bool,
    pub affinity: Option<u32>,
    /// The digest of its source ranges.
    pub sources: Option<u64>,
    pub refused: u32,
}

/// Returns the name of the set that holds these ranges, and of the chain that records them.
pub fn ranges_name(family: Family, digest: u64) -> Name {
    Name::new(&format!("{}/{digest:016x}", family.either("sources4", "sources6")))
}

pub fn mac_address(mac: [u8; 6]) -> String {
    join(mac.map(|byte| format!("{byte:02x}")), ":")
}

fn number(words: &[&str], key: &str) -> Option<u32> {
    words.iter().find_map(|word| word.strip_prefix(key)?.parse().ok())
}

impl FrontendRecord {
    pub fn of(front: Front, frontend: &Frontend) -> Self {
        let is_held = matches!(frontend.target, Target::Held(_));
        let sources = match &frontend.sources {
            Sources::Anyone => None,
            Sources::Only(ranges) => Some(ranges.digest()),
        };
        let Frontend { routing, keeps_clients, affinity, .. } = *frontend;
        let refused = frontend.weights.refused;
        Self { front, routing, keeps_clients, is_held, affinity, sources, refused }
    }

    fn parse(front: &str, words: &[&str]) -> Option<Self> {
        let (socket, protocol) = front.split_once('/')?;
        let socket: SocketAddr = socket.parse().ok()?;
        let port = Port { number: socket.port(), protocol: protocol.parse().ok()? };

        Some(Self {
            front: Front { address: socket.ip(), port },
            routing: Routing {
                to_nodes: words.contains(&"passthrough"),
                to_pods: words.contains(&"pods"),
            },
            keeps_clients: words.contains(&"client"),
            is_held: words.contains(&"held"),
            affinity: number(words, "affinity="),
            refused: number(words, "refused=").unwrap_or(0),
            sources: words
                .iter()
                .find_map(|word| u64::from_str_radix(word.strip_prefix("sources=")?, 16).ok()),
        })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Frontend(record) => {
                write!(f, "frontend {}", record.front)?;
                let words = [
                    (record.routing.to_nodes, "passthrough"),
                    (record.routing.to_pods, "pods"),
                    (record.keeps_clients, "client"),
                    (record.is_held, "held"),
                ];
                for (_, word) in words.iter().filter(|(applies, _)| *applies) {
                    write!(f, " {word}")?;
                }
                if let Some(seconds) = record.affinity {
                    write!(f, " affinity={seconds}")?;
                }
                if record.refused > 0 {
                    write!(f, " refused={}", record.refused)?;
                }
                record.sources.map_or(Ok(()), |digest| write!(f, " sources={digest:016x}"))
            }
            Self::Backend { address, says_dnat: false } => write!(f, "backend {address}"),
            Self::Backend { address, says_dnat: true } => write!(f, "backend {address} dnat"),
            Self::Pod { address, node, id, weight } => {
                write!(f, "backend {address} via {node} pod={id:016x}")?;
                weight.map_or(Ok(()), |weight| write!(f, " weight={weight}"))
            }
            Self::Bridge(mac) => write!(f, "bridge {}", mac_address(*mac)),
            Self::Source(range) => write!(f, "source {range}"),
        }
    }
}

impl Record {
    pub fn backend(backend: Backend, front: &Front, frontend: &Frontend) -> Self {
        match backend {
            Backend::Dnat(address) => {
                Self::Backend { address, says_dnat: frontend.routing.to_nodes }
            }
            Backend::Routed { .. } => {
                Self::Backend { address: backend.shown_as(front), says_dnat: false }
            }
            Backend::Pod { address, node, id } => {
                Self::Pod { address, node, id, weight: frontend.weights.of.get(&backend).copied() }
            }
        }
    }

    /// Unknown words are skipped, which leaves later releases room to add some.
    pub(super) fn parse(comment: &str) -> Option<Self> {
        match &comment.split(' ').collect::<Vec<_>>()[..] {
            ["frontend", front, words @ ..] => {
                FrontendRecord::parse(front, words).map(Self::Frontend)
            }
            ["backend", address, "via", node, id, words @ ..] => Some(Self::Pod {
                weight: number(words, "weight="),
                address: address.parse().ok()?,
                node: node.parse().ok()?,
                id: u64::from_str_radix(id.strip_prefix("pod=")?, 16).ok()?,
            }),
            ["backend", address, words @ ..] => Some(Self::Backend {
                address: address.parse().ok()?,
                says_dnat: words.contains(&"dnat"),
            }),
            ["source", range, ..] => range.parse().ok().map(Self::Source),
            _ => None,
        }
    }
}
