//! The Events and log lines about one object, each of which is said once.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::publication::{Notice, Publication};
use crate::model::text::{join, join_first};
use crate::model::{Event, Owner, OwnerKind, Problem, Published, StatusAddress};
use crate::plan::access::Provisioning;
use crate::plan::served::Served;
use crate::plan::url::url;

/// What was last said about an object.
#[derive(Default)]
pub struct Journal {
    addresses: Vec<StatusAddress>,
    portmaps: Option<String>,
    pub problems: Vec<Problem>,
    next_hops: Vec<IpAddr>,
}

impl Journal {
    pub fn has_announced(&self) -> bool {
        !self.addresses.is_empty()
    }

    /// Reports each problem that is new, and any change of a Service's backends.
    pub fn note_changes(
        &mut self,
        served: &Served,
        provisioning: &Provisioning,
        out: &mut Publication,
    ) {
        let (owner, uid) = (&served.owner, served.uid().unwrap_or_default());
        let problems =
            served.problems().iter().chain(&provisioning.warnings).chain(&provisioning.failure);
        for problem in problems.clone().filter(|problem| !self.problems.contains(problem)) {
            out.warn(owner, uid, problem);
        }
        self.problems = problems.cloned().collect();
        if owner.kind != OwnerKind::Service {
            return;
        }

        let backends =
            served.balancer.frontends.iter().flat_map(|(_, frontend)| frontend.backends());
        let next_hops: BTreeSet<IpAddr> = backends.map(|backend| backend.next_hop()).collect();
        if !next_hops.iter().eq(&self.next_hops) && self.has_announced() {
            let backends = join(&next_hops, ", ");
            out.notices.push(Notice::Debug(format!("{owner}: backends [{backends}]")));
            let message = "Updated load balancer with new hosts";
            out.events.push(Event::normal(owner, uid, "UpdatedLoadBalancer", message));
        }
        self.next_hops = Vec::from_iter(next_hops);
    }

    /// Announces the addresses that the status has, if they are new.
    pub fn note_addresses(&mut self, served: &Served, written: &Published, out: &mut Publication) {
        if written.ingress == self.addresses && written.portmaps == self.portmaps {
            return;
        }
        self.addresses.clone_from(&written.ingress);
        self.portmaps.clone_from(&written.portmaps);
        if self.has_announced() {
            let of_address = |address| served.ports().iter().map(move |port| url(address, port));
            let urls = join_first(6, written.addresses().flat_map(of_address), " ");
            let portmaps = self.portmaps.as_ref().map(|portmaps| format!(" (portmaps {portmaps})"));
            let line =
                format!("{}: {urls}{}", served.owner.log_name(), portmaps.unwrap_or_default());
            out.notices.push(Notice::Info(line));
        }
    }

    pub fn close(self, owner: &Owner, out: &mut Publication) {
        if self.has_announced() {
            out.notices.push(Notice::Info(format!("{}: removed", owner.log_name())));
        }
    }
}
