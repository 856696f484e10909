//! Reads the frontends back from the [records](super::record) in a kernel's table.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::Ruleset;
use super::record::{Record, ranges_name};
use crate::forward::Name;
use crate::model::{
    Backend, Front, Frontend, Frontends, Interception, Port, Routing, Sources, Target, Weights,
};

/// A table's contents, as read back from a kernel.
#[derive(Debug, Default)]
pub struct Listing {
    /// The comment of each rule of each chain.
    pub chains: BTreeMap<Name, Vec<Option<String>>>,
    pub sets: BTreeSet<Name>,
    pub counters: BTreeMap<Name, u64>,
}

impl Listing {
    /// Tells whether the chains, rule counts and comments match `wanted`.
    pub fn resembles(&self, wanted: &Ruleset) -> bool {
        self.chains.keys().eq(wanted.chains.keys())
            && self.chains.values().zip(wanted.chains.values()).all(|(listed, chain)| {
                let records =
                    chain.rules.iter().map(|rule| rule.record.as_ref().map(Record::as_str));
                listed.iter().map(Option::as_deref).eq(records)
            })
    }

    pub fn frontends(&self) -> Frontends {
        let mut read = BTreeMap::new();
        self.chains.keys().filter_map(|chain| self.frontend(chain, &mut read)).collect()
    }

    /// `read` caches the source ranges that frontends share, by the chain that records them.
    fn frontend(
        &self,
        chain: &Name,
        read: &mut BTreeMap<Name, Sources>,
    ) -> Option<(Front, Frontend)> {
        let words = self.records(chain, "frontend ").next()?;
        let (socket, protocol) = words[0].split_once('/')?;
        let socket: SocketAddr = socket.parse().ok()?;
        let port = Port { number: socket.port(), protocol: protocol.parse().ok()? };
        let front = Front { address: socket.ip(), port };
        let routing =
            Routing { to_nodes: words.contains(&"passthrough"), to_pods: words.contains(&"pods") };

        let refused = number(&words, "refused=").unwrap_or(0);
        let mut weights = Weights { refused, ..Weights::default() };
        let parts = (0..).map(|number| chain.part(number));
        let parts = parts.take_while(|part| self.chains.contains_key(part));
        let mut backends = Vec::new();
        for chain in [chain.clone()].into_iter().chain(parts) {
            for words in self.records(&chain, "backend ") {
                let Some(backend) = backend(&words, routing) else { continue };
                weights.of.extend(number(&words, "weight=").map(|weight| (backend, weight)));
                backends.push(backend);
            }
        }
        let mut target = Target::to(backends);
        if words.contains(&"held") {
            target.hold();
        }

        let format_2 = digest(&words, "sources=").map(|digest| ranges_name(front.family(), digest));
        let format_1 = Some(chain.child("sources")).filter(|name| self.chains.contains_key(name));
        let sources = match format_2.or(format_1) {
            Some(name) => read.entry(name).or_insert_with_key(|name| self.sources(name)).clone(),
            None => Sources::Anyone,
        };
        let frontend = Frontend {
            owner: chain.owner()?,
            target,
            weights,
            routing,
            sources,
            affinity: number(&words, "affinity="),
            keeps_clients: words.contains(&"client"),
            interception: words.contains(&"relayed").then(Interception::awaiting_relay),
        };
        Some((front, frontend))
    }

    /// Ranges whose records have been lost admit nobody.
    fn sources(&self, chain: &Name) -> Sources {
        Sources::only(self.records(chain, "source ").filter_map(|words| words[0].parse().ok()))
    }

    /// Yields the words after `kind` in each such record of a chain. Readers skip unknown words, which
    /// leaves later releases room to add some.
    fn records(&self, chain: &Name, kind: &str) -> impl Iterator<Item = Vec<&str>> {
        let comments = self.chains.get(chain).into_iter().flatten().flatten();
        comments.filter_map(move |comment| Some(comment.strip_prefix(kind)?.split(' ').collect()))
    }
}

fn backend(words: &[&str], routing: Routing) -> Option<Backend> {
    let address: SocketAddr = words[0].parse().ok()?;
    Some(match words {
        [_, "via", node, _, ..] => {
            Backend::Pod { address, node: node.parse().ok()?, id: digest(words, "pod=")? }
        }
        _ if routing.to_nodes && !words.contains(&"dnat") => Backend::Routed { node: address.ip() },
        _ => Backend::Dnat(address),
    })
}

fn number(words: &[&str], key: &str) -> Option<u32> {
    words.iter().find_map(|word| word.strip_prefix(key)?.parse().ok())
}

fn digest(words: &[&str], key: &str) -> Option<u64> {
    words.iter().find_map(|word| u64::from_str_radix(word.strip_prefix(key)?, 16).ok())
}
