//! Decides what a cluster and the log are told about its balancers.

mod contests;
mod ingresses;
mod journal;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use self::contests::Contests;
use self::ingresses::Orphans;
use self::journal::Journal;
use super::service::removals::Removals;
use crate::model::gateway::GatewayUpdate;

use super::access::Provisioning;
use super::service::rivals::{Rivals, Verdict};
use super::service::status;
use super::{ClusterPlan, Settings};
use crate::model::{Balancer, Event, Objects, Owner, OwnerKind, Problem, Published, StatusUpdate};

/// Remembers what has been said about one cluster, so that nothing is said twice.
#[derive(Default)]
pub struct Publisher {
    /// The key is the owner's UID.
    journals: HashMap<String, Journal>,
    rivals: Rivals,
    removals: Removals,
    contests: Contests,
    orphans: Orphans,
    /// The nodes that took no traffic when it was last looked, each with the reason.
    absent_nodes: Option<BTreeMap<String, String>>,
}

/// What one publication is about.
#[derive(Clone, Copy)]
struct Occasion<'a> {
    cluster: &'a str,
    objects: &'a Objects,
    plan: &'a ClusterPlan,
    settings: &'a Settings,
    now: Instant,
}

/// What is to be written now.
#[derive(Debug, Default)]
pub struct Publication {
    /// These are all updates that are still to be made, not only the new ones.
    pub updates: Vec<StatusUpdate>,
    pub gateway_updates: Vec<GatewayUpdate>,
    pub events: Vec<Event>,
    pub notices: Vec<Notice>,
    /// All Warnings that stand, not only the new ones.
    pub warnings: Warnings,
    /// When to publish again even if nothing happens.
    pub due: Option<Instant>,
}

pub type Warnings = HashMap<Owner, Vec<Problem>>;

/// A line for the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Debug(String),
    Info(String),
    Warning(String),
}

impl Publication {
    fn publish_again(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |other| other.min(at)));
    }
    fn warn(&mut self, owner: &Owner, uid: &str, problem: &Problem) {
        self.notices.push(Notice::Warning(format!("{owner}: {}", problem.message)));
        self.events.push(Event::warning(owner, uid, problem));
    }
}

impl Publisher {
    /// Tells whether some status carries an address that this process has announced.
    pub fn has_announced(&self) -> bool {
        self.journals.values().any(Journal::has_announced)
    }

    /// Takes note of an update that the API server has accepted, and returns its Events.
    pub fn wrote(&mut self, update: &StatusUpdate, now: Instant) -> Vec<Event> {
        self.rivals.wrote(update, now);
        self.removals.wrote(update, now);
        if update.owner.kind == OwnerKind::Service {
            status::events_after(update)
        } else {
            Vec::new()
        }
    }

    pub fn wrote_for_gateways(&mut self, update: &GatewayUpdate, now: Instant) {
        self.contests.wrote(update, now);
    }

    /// `plan` is the one that the kernel holds, and `objects` may be newer than it.
    pub fn publish(
        &mut self,
        cluster: &str,
        objects: &Objects,
        plan: &ClusterPlan,
        settings: &Settings,
        provisioning_of: impl Fn(&Balancer) -> Provisioning,
        now: Instant,
    ) -> Publication {
        let mut out = Publication::default();
        let mut earlier = std::mem::take(&mut self.journals);
        for (name, service) in &objects.services {
            let planned =
                plan.service(name).filter(|it| it.plan.uid.as_ref() == Some(&service.uid));
            let Some(planned) = planned else {
                if !settings.serves(service) && settings.answers_for(service) {
                    let owner = Owner::service(cluster, name);
                    self.update(
                        StatusUpdate::new(owner, service, Published::default()),
                        now,
                        &mut out,
                    );
                }
                continue;
            };
            let balancer = planned.balancer;
            let mut provisioning = provisioning_of(balancer);
            provisioning.warnings.extend(self.removals.problem(service));
            provisioning.warnings.extend_from_slice(plan.naming_problems(&balancer.owner));
            let wanted = status::serving(service, planned, &provisioning);

            let mut journal = earlier
                .remove(&service.uid)
                .unwrap_or_else(|| Journal::new(&balancer.owner, &service.uid));
            journal.note_changes(balancer, &provisioning, &mut out);
            if provisioning.is_complete() {
                journal.note_status(&service.published, &wanted, &service.ports, &mut out);
            }
            self.keep(journal, &balancer.owner, &service.uid, &mut out);

            // If the Service has changed since it was planned, the next pass is on its way.
            if planned.plan.version == service.version {
                self.update(
                    StatusUpdate::new(balancer.owner.clone(), service, wanted),
                    now,
                    &mut out,
                );
            }
        }
        for (balancer, gateway) in plan.planned_gateways() {
            let (mut provisioning, uid) = (provisioning_of(balancer), &gateway.object.meta.uid);
            provisioning.warnings.extend_from_slice(plan.naming_problems(&balancer.owner));
            let mut journal =
                earlier.remove(uid).unwrap_or_else(|| Journal::new(&balancer.owner, uid));
            // What it lacks while a certificate is being read is no news.
            if plan.gateway.is_current {
                journal.note_changes(balancer, &provisioning, &mut out);
                out.gateway_updates.extend(gateway.updates(balancer, &provisioning));
            }
            let written = gateway.object.published();
            if written.is_reachable()
                && written.addresses().eq(balancer.addresses.iter().copied())
                && provisioning.portmaps == written.portmaps
            {
                journal.note_status(&written, &written, &gateway.proxied.ports, &mut out);
            }
            self.keep(journal, &balancer.owner, uid, &mut out);
        }
        if plan.gateway.is_current {
            out.gateway_updates.extend_from_slice(&plan.gateway.updates);
        }
        self.contests.give_way(cluster, now, &mut out);
        let occasion = Occasion { cluster, objects, plan, settings, now };
        self.publish_ingresses(&occasion, &provisioning_of, &mut earlier, &mut out);
        for journal in earlier.into_values() {
            journal.close(&mut out);
        }
        let mut uids: HashSet<&str> =
            objects.services.values().map(|service| service.uid.as_str()).collect();
        uids.extend(objects.ingress.all().map(|(_, ingress)| ingress.uid.as_str()));
        self.rivals.retain(|uid| uids.contains(uid));
        self.removals.retain(|uid| uids.contains(uid));
        self.note_nodes(plan, &mut out);
        out
    }

    fn keep(&mut self, journal: Journal, owner: &Owner, uid: &str, out: &mut Publication) {
        if !journal.problems().is_empty() {
            out.warnings.insert(owner.clone(), journal.problems().to_vec());
        }
        self.journals.insert(uid.to_owned(), journal);
    }

    /// Logs each node that stops taking traffic, or takes it again.
    fn note_nodes(&mut self, plan: &ClusterPlan, out: &mut Publication) {
        // Nodes are looked at only while there is a balancer.
        let now = Some(&plan.absent_nodes).filter(|_| !plan.balancers.is_empty());
        let before = std::mem::replace(&mut self.absent_nodes, now.cloned());
        let (Some(before), Some(now)) = (before, now) else { return };
        for (node, why) in now.iter().filter(|(node, _)| !before.contains_key(*node)) {
            out.notices.push(Notice::Info(format!("node {node}: leaves, because it {why}")));
        }
        for node in
            before.keys().filter(|node| !now.contains_key(*node) && plan.nodes.contains(*node))
        {
            out.notices.push(Notice::Info(format!("node {node}: returns")));
        }
    }

    fn update(&mut self, mut update: StatusUpdate, now: Instant, out: &mut Publication) {
        if update.to == update.from {
            return;
        }
        if let Verdict::BackOff { until, problem, is_new } = self.rivals.judge(&update, now) {
            if is_new {
                out.warn(&update.owner, &update.uid, problem);
            }
            out.publish_again(until);
            // Only a Service has a condition in which to say so.
            if update.owner.kind != OwnerKind::Service {
                return out.warnings.entry(update.owner).or_default().push(problem.clone());
            }
            update.to = Published { condition: Some(problem.into()), ..update.from.clone() };
        } else if let Some(until) = self.removals.give_way(&mut update, now) {
            out.publish_again(until);
        }
        if update.to != update.from {
            out.updates.push(update);
        }
    }
}
