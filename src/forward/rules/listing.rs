//! Reads the frontends back from the [records](super::record) in a kernel's table.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{FrontendRecord, Record, ranges_name};
use super::{Rule, Ruleset};
use crate::forward::Name;
use crate::model::{Backend, Front, Frontend, Frontends, Sources, Target, Weights};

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
        let comment = |rule: &Rule| rule.record.as_ref().map(ToString::to_string);
        self.chains.keys().eq(wanted.chains.keys())
            && (self.chains.values().zip(wanted.chains.values()))
                .all(|(listed, chain)| listed.iter().cloned().eq(chain.rules.iter().map(comment)))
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
        let FrontendRecord { front, routing, keeps_clients, is_held, affinity, sources, refused } =
            self.records(chain)?.find_map(|record| match record {
                Record::Frontend(record) => Some(record),
                _ => None,
            })?;
        let parts = (0..).map_while(|number| self.records(&chain.part(number))).flatten();
        let mut weights = Weights { refused, ..Weights::default() };
        let mut target =
            Target::to(self.records(chain)?.chain(parts).filter_map(|record| match record {
                Record::Backend { address, says_dnat: false } if routing.to_nodes => {
                    Some(Backend::Routed { node: address.ip() })
                }
                Record::Backend { address, .. } => Some(Backend::Dnat(address)),
                Record::Pod { address, node, id, weight } => {
                    let pod = Backend::Pod { address, node, id };
                    weights.of.extend(weight.map(|weight| (pod, weight)));
                    Some(pod)
                }
                _ => None,
            }));
        if is_held {
            target.hold();
        }
        let format_1 = Some(chain.child("sources")).filter(|name| self.chains.contains_key(name));
        let sources = match sources.map(|digest| ranges_name(front.family(), digest)).or(format_1) {
            Some(name) => read.entry(name).or_insert_with_key(|name| self.sources(name)).clone(),
            None => Sources::Anyone,
        };
        let owner = chain.owner()?;
        Some((
            front,
            Frontend { owner, target, weights, routing, sources, affinity, keeps_clients },
        ))
    }

    /// Ranges whose records have been lost admit nobody.
    fn sources(&self, chain: &Name) -> Sources {
        let range = |record| if let Record::Source(range) = record { Some(range) } else { None };
        Sources::only(self.records(chain).into_iter().flatten().filter_map(range))
    }

    fn records(&self, chain: &Name) -> Option<impl Iterator<Item = Record> + use<'_>> {
        Some(self.chains.get(chain)?.iter().filter_map(|comment| Record::parse(comment.as_ref()?)))
    }
}
