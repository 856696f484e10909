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
        let slices = Vec::from_iter(slices.iter().copied().filter(|slice| slice.family.is_none()));
        let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
        let all = BTreeSet::from_iter(endpoints.map(|endpoint| endpoint.address.as_str()));
        let owned = all.iter().map(|name| (*name).to_owned()).collect();
        let mut names = Self { slices, all: owned, ..Self::default() };
        let mut report = |reason: Reason, message: String| problems.push(reason.because(message));
        if all.len() > limits::NAMES_PER_SERVICE {
            let limit = limits::NAMES_PER_SERVICE;
            report(
                Reason::LimitExceeded,
                format!("only the first {limit} endpoint names are used"),
            );
        }
        for name in all.into_iter().take(limits::NAMES_PER_SERVICE) {
            let addresses = match reads.resolve(name) {
                Some(Ok(addresses)) => addresses,
                Some(Err(error)) => {
                    names.incomplete = true;
                    report(Reason::EndpointNotResolved, format!("cannot resolve {name}: {error}"));
                    continue;
                }
                None => {
                    (names.incomplete, names.pending) = (true, true);
                    continue;
                }
            };
            let forbidden =
                |address: &IpAddr| Some((*address, ours.why_no_backend(*address, reads)?));
            if let Some((address, kind)) = addresses.iter().find_map(forbidden) {
                let message =
                    format!("{name} resolves to {address}, {kind}, so nothing is forwarded to it");
                report(Reason::EndpointRefused, message);
                continue;
            }
            let limit = limits::ADDRESSES_PER_NAME;
            if addresses.len() > limit {
                let message = format!("only the first {limit} addresses of {name} are used");
                report(Reason::LimitExceeded, message);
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

    /// Returns the ready endpoints, or else those that are terminating and still serve.
    pub fn backends(&self, port: &ServicePort, family: Family) -> Vec<Backend> {
        let mut by_state: BTreeMap<EndpointState, Vec<Backend>> = BTreeMap::new();
        for slice in &self.slices {
            let Some(target) = slice.port(&port.name, port.port.protocol) else { continue };
            for endpoint in &slice.endpoints {
                let Some(addresses) = self.resolved.get(endpoint.address.as_str()) else {
                    continue;
                };
                for address in addresses.iter().filter(|address| family.holds(**address)) {
                    let backend = Backend::Dnat(SocketAddr::new(*address, target));
                    by_state.entry(endpoint.state).or_default().push(backend);
                }
            }
        }
        by_state.into_values().next().unwrap_or_default()
    }
}
