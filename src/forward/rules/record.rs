//! Rule comments that let a later process [read the frontends back](super::listing) from the kernel.
//!
//! This is a stored format: every later release must understand these comments and the chain names.
//! This is format 2. Of the words after an address, format 1 has only `passthrough` and `affinity`.
//! Format 1 also keeps each frontend's source ranges in a separate chain, and has only Services.

use std::sync::Arc;

use ipnet::IpNet;

use crate::forward::Name;
use crate::model::text::mac_address;
use crate::model::{Backend, Family, Front, Frontend, Sources, Target};

/// A comment. It is made of typed values only, so it is safe in `nft` syntax.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(Arc<str>);

impl Record {
    /// `frontend ADDRESS:PORT/PROTOCOL`, followed by any of `passthrough`, `pods`, `client`, `held`, `relayed`,
    /// `affinity=SECONDS`, `refused=WEIGHT` and `sources=DIGEST`.
    pub fn frontend(front: &Front, frontend: &Frontend) -> Self {
        let flags = [
            (frontend.routing.to_nodes, "passthrough"),
            (frontend.routing.to_pods, "pods"),
            (frontend.keeps_clients, "client"),
            (matches!(frontend.target, Target::Held(_)), "held"),
            (frontend.needs_relay(), "relayed"),
        ];
        let mut text = format!("frontend {front}");
        for (_, word) in flags.iter().filter(|(applies, _)| *applies) {
            text += &format!(" {word}");
        }
        if let Some(seconds) = frontend.affinity {
            text += &format!(" affinity={seconds}");
        }
        if frontend.weights.refused > 0 {
            text += &format!(" refused={}", frontend.weights.refused);
        }
        if let Sources::Only(ranges) = &frontend.sources {
            text += &format!(" sources={:016x}", ranges.digest());
        }
        Self(text.into())
    }

    /// `backend ADDRESS:PORT via NODE pod=ID [weight=WEIGHT]`, or `backend ADDRESS:PORT [dnat]`. Without
    /// `dnat`, the backend is a next hop if its frontend says `passthrough`, and a DNAT target otherwise.
    pub fn backend(backend: Backend, front: &Front, frontend: &Frontend) -> Self {
        let mut text = format!("backend {}", backend.shown_as(front));
        match backend {
            Backend::Dnat(_) if frontend.routing.to_nodes => text += " dnat",
            Backend::Dnat(_) | Backend::Routed { .. } => {}
            Backend::Pod { node, id, .. } => {
                text += &format!(" via {node} pod={id:016x}");
                text.extend(
                    frontend.weights.of.get(&backend).map(|weight| format!(" weight={weight}")),
                );
            }
        }
        Self(text.into())
    }

    /// Exposes rules that were written for an earlier MAC address.
    pub fn bridge(mac: [u8; 6]) -> Self {
        Self(format!("bridge {}", mac_address(mac)).into())
    }

    pub fn source(range: IpNet) -> Self {
        Self(format!("source {range}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Returns the name of the set that holds these ranges, and of the chain that records them.
pub fn ranges_name(family: Family, digest: u64) -> Name {
    Name::new(&format!("{}/{digest:016x}", family.either("sources4", "sources6")))
}
