//! Backends from endpoints that are DNS names, which kube-proxy ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use crate::model::text::join;
use crate::model::{Backend, EndpointState, Family, Problem, Reason, ServicePort, Slice};
use crate::plan::address::OwnAddresses;
use crate::plan::limits;
use crate::plan::reads::Reads;

/// The names in one Service's slices, with the addresses that may be forwarded to.
#[derive(Default)]
pub struct Names<'a> {
    slices: Vec<&'a Slice>,
    resolved: BTreeMap<&'a str, &'a [IpAddr]>,
    pub all: Vec<String>,
    /// Some name has had no answer yet.
    pub pending: bool,
    /// Some name has had no good answer since this process started.
    pub incomplete: bool,
}

impl<'a> Names<'a> {
    pub fn resolve(
        slices: &[&'a Slice],
        ours: OwnAddresses<'_>,
        reads: &mut Reads<'a>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut names = Self {
            slices: slices.iter().copied().filter(|s| s.family.is_none()).collect(),
            ..Self::default()
        };
        let all: BTreeSet<&str> =
            names.slices.iter().flat_map(|s| &s.endpoints).map(|e| e.address.as_str()).collect();
        names.all = all.iter().map(|name| (*name).to_owned()).collect();
        if all.len() > limits::NAMES_PER_SERVICE {
            let limit = limits::NAMES_PER_SERVICE;
            problems.push(
                Reason::LimitExceeded
                    .because(format!("only the first {limit} endpoint names are used")),
            );
        }
        for name in all.into_iter().take(limits::NAMES_PER_SERVICE) {
            let addresses = match reads.resolve(name) {
                Some(Ok(addresses)) => addresses,
                unanswered => {
                    names.incomplete = true;
                    names.pending |= unanswered.is_none();
                    let error = unanswered.and_then(|answer| answer.as_ref().err());
                    problems.extend(error.map(|e| {
                        Reason::EndpointNotResolved.because(format!("cannot resolve {name}: {e}"))
                    }));
                    continue;
                }
            };
            let forbidden =
                |address: &IpAddr| Some((*address, ours.why_no_backend(*address, reads)?));
            if let Some((address, kind)) = addresses.iter().find_map(forbidden) {
                let message =
                    format!("{name} resolves to {address}, {kind}, so nothing is forwarded to it");
                problems.push(Reason::EndpointRefused.because(message));
                continue;
            }
            let limit = limits::ADDRESSES_PER_NAME;
            if addresses.len() > limit {
                problems.push(
                    Reason::LimitExceeded
                        .because(format!("only the first {limit} addresses of {name} are used")),
                );
            }
            names.resolved.insert(name, &addresses[..addresses.len().min(limit)]);
        }
        names
    }

    /// Reports the names that resolve, but to none of the Service's families.
    pub fn lacking(&self, families: &[Family]) -> Vec<Problem> {
        let useless = self
            .resolved
            .iter()
            .filter(|(_, found)| families.iter().all(|family| family.pick(found).is_none()));
        let cause = |name| {
            format!(
                "{name} has no {} address, and kindlb cannot forward between families",
                join(families, " or ")
            )
        };
        useless.map(|(name, _)| Reason::EndpointNotResolved.because(cause(name))).collect()
    }

    pub fn is_used(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn backends(&self, port: &ServicePort, family: Family) -> Vec<Backend> {
        let in_state = |state| -> Vec<Backend> {
            let mut backends = Vec::new();
            for slice in &self.slices {
                let Some(target) = slice.port(&port.name, port.port.protocol) else { continue };
                let endpoints = slice.endpoints.iter().filter(|endpoint| endpoint.state == state);
                let addresses = endpoints
                    .filter_map(|e| self.resolved.get(e.address.as_str()))
                    .copied()
                    .flatten();
                backends.extend(
                    addresses
                        .filter(|a| family.holds(**a))
                        .map(|a| Backend::Dnat(SocketAddr::new(*a, target))),
                );
            }
            backends
        };
        Some(in_state(EndpointState::Ready))
            .filter(|ready| !ready.is_empty())
            .unwrap_or_else(|| in_state(EndpointState::Draining))
    }
}
