//! Follows one cluster's plan as the kernels hold it, and keeps the list of writes that are due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::publication::{Notice, Publication};
use super::rivals::{GatewayContest, StatusContest};
use super::routes::RoutePublisher;
use super::state_journal::{StateJournal, Subject};
use crate::model::{
    Action, Event, Health, OrdMap, Owner, OwnerKind, Problem, Reason, StatusUpdate, Update,
    Updates, assign, changed_keys,
};
use crate::plan::access::NetworkOutcome;
use crate::plan::deadlines::{Deadlines, bring_forward};
use crate::plan::memo::RouteKey;
use crate::plan::output::ClusterPlan;
use crate::plan::served::Served;
use crate::plan::service::status::events_after;

/// An Ingress is often applied together with its controller, so an unserved one is not reported at once.
const ORPHAN_GRACE: Duration = Duration::from_secs(10);

/// How each object of one cluster stands. All that reports a state reads it here.
#[derive(Clone, Default)]
pub struct Standings {
    pub owners: OrdMap<Owner, Standing>,
    pub routes: OrdMap<RouteKey, Health>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub health: Health,
    /// All Warnings that stand.
    pub warnings: Vec<Problem>,
}

/// Remembers what has been said about one cluster, so that nothing is said twice.
#[derive(Default)]
pub struct Publisher {
    /// The plan and the outcome that were last published.
    plan: ClusterPlan,
    outcome: NetworkOutcome,
    records: BTreeMap<Owner, Record>,
    /// The writes that each item wants, by their subject, and the writes that are not held back.
    subjects: BTreeMap<Item, Vec<Arc<str>>>,
    updates: Updates,
    standings: OrdMap<Owner, Standing>,
    routes: RoutePublisher,
    gateway_contests: BTreeMap<Arc<str>, GatewayContest>,
    contest_expiries: Deadlines<Arc<str>>,
    deadlines: Deadlines<Item>,
    stale: BTreeSet<Item>,
}

/// What is published as a whole.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Owner(Owner),
    /// One of the plan's writes for Gateway API, by its subject.
    GatewayUpdate(Arc<str>),
}

/// What is remembered of one object.
#[derive(Default)]
struct Record {
    uid: String,
    journal: Journal,
    states: StateJournal,
    contest: StatusContest,
    orphan: Orphan,
}

#[derive(Clone, Copy, Default)]
enum Orphan {
    #[default]
    No,
    ReportAt(Instant),
    Reported,
}

impl Publisher {
    /// Returns all writes that are still to be made.
    pub fn updates(&self) -> &Updates {
        &self.updates
    }

    pub fn standings(&self) -> Standings {
        Standings { owners: self.standings.clone(), routes: self.routes.states.clone() }
    }

    /// Returns when to publish again even if nothing happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next().into_iter().chain(self.routes.deadlines.next()).min()
    }

    /// Tells whether some status carries an address that this process has announced.
    pub fn has_announced(&self) -> bool {
        self.records.values().any(|record| record.journal.has_announced())
    }

    /// Takes note of an update that the API server has accepted.
    pub fn wrote(&mut self, cluster: &str, update: &Update, now: Instant, out: &mut Publication) {
        if let Action::Publish(update) = &*update.action {
            let record =
                self.records.get_mut(&update.owner).filter(|record| record.uid == update.uid);
            record.into_iter().for_each(|record| record.contest.wrote(update, now));
            self.stale.insert(Item::Owner(update.owner.clone()));
            if update.owner.kind == OwnerKind::Service {
                out.events.extend(events_after(update));
            }
            return;
        }
        let subject = &update.subject;
        let contest = self.gateway_contests.entry(subject.clone()).or_default();
        if contest.wrote(&update.action, now) {
            out.notices.push(Notice::Warning(format!(
                "cluster {cluster}: another controller keeps rewriting the status of the {subject}, so kindlb \
                 stands back for two minutes; if cloud-provider-kind is still running, stop it"
            )));
        }
        let first = Item::Owner(Owner::first_of(OwnerKind::Gateway));
        let after_last = Item::Owner(Owner::first_of(OwnerKind::Ingress));
        self.stale.extend(self.subjects.range(first..after_last).map(|(item, _)| item.clone()));
        self.stale.insert(Item::GatewayUpdate(subject.clone()));
        self.contest_expiries.set(subject, contest.expiry().or(Some(now)));
    }

    /// `plan` is the one that the kernels hold, and `outcome` says how loading it has gone.
    pub fn publish(
        &mut self,
        cluster: &str,
        plan: &ClusterPlan,
        outcome: &NetworkOutcome,
        now: Instant,
        out: &mut Publication,
    ) {
        while let Some(subject) = self.contest_expiries.pop_due(now) {
            self.gateway_contests.remove(&subject);
        }
        self.stale.extend(std::iter::from_fn(|| self.deadlines.pop_due(now)));
        self.find_stale(plan, outcome);
        note_nodes(&self.plan, plan, out);
        (self.plan, self.outcome) = (plan.clone(), outcome.clone());

        // All old writes go first, because a subject may have passed from one item to another.
        let stale = std::mem::take(&mut self.stale);
        for subject in stale.iter().filter_map(|item| self.subjects.remove(item)).flatten() {
            self.updates.remove(&subject);
        }
        for item in stale {
            let (updates, mut deadline) = match &item {
                Item::Owner(owner) => self.publish_owner(owner, now, out),
                Item::GatewayUpdate(_) if !plan.is_gateway_api_complete() => (Vec::new(), None),
                Item::GatewayUpdate(subject) => {
                    (Vec::from_iter(plan.gateway_updates.get(subject).cloned()), None)
                }
            };
            for update in updates {
                let subject = update.subject.clone();
                self.subjects.entry(item.clone()).or_default().push(subject.clone());
                let contest = self.gateway_contests.get(&subject);
                match contest.and_then(|contest| contest.pause_for(&update.action, now)) {
                    Some(until) => bring_forward(&mut deadline, until),
                    None => drop(self.updates.insert(subject, update)),
                }
            }
            self.deadlines.set(&item, deadline);
        }
        self.routes.publish(cluster, plan, now, out);
        out.log_states();
    }

    fn find_stale(&mut self, new: &ClusterPlan, outcome: &NetworkOutcome) {
        let old = &self.plan;
        let mut owners: BTreeSet<&Owner> = changed_keys(&old.served, &new.served)
            .chain(changed_keys(&old.unserved, &new.unserved))
            .chain(changed_keys(&old.namings, &new.namings))
            .collect();
        let mut subjects: Vec<&Arc<str>> =
            changed_keys(&old.gateway_updates, &new.gateway_updates).collect();
        let of_kind = |kind| new.served_of(kind).map(|served| &served.owner);

        if old.is_gateway_api_complete() != new.is_gateway_api_complete() {
            owners.extend(of_kind(OwnerKind::Gateway));
            subjects.extend(new.gateway_updates.keys());
        }
        if old.listed != new.listed || !self.outcome.is_alike_for_all(outcome) {
            owners.extend(new.served.keys());
        }
        for owner in changed_keys(&self.outcome.provisioning, &outcome.provisioning) {
            match owner.kind {
                OwnerKind::Ingress => owners.extend(of_kind(OwnerKind::Ingress)),
                _ => drop(owners.insert(owner)),
            }
        }
        self.stale.extend(owners.into_iter().cloned().map(Item::Owner));
        self.stale.extend(subjects.into_iter().cloned().map(Item::GatewayUpdate));
    }

    /// Returns the writes that the owner needs, and when to look at it again.
    fn publish_owner(
        &mut self,
        owner: &Owner,
        now: Instant,
        out: &mut Publication,
    ) -> (Vec<Update>, Option<Instant>) {
        let (served, unserved) = (self.plan.served.get(owner), self.plan.unserved.get(owner));
        let uid = served.and_then(|served| served.uid());
        let mut record = self.records.remove(owner).unwrap_or_default();
        if uid != Some(&record.uid) {
            std::mem::take(&mut record.journal).close(owner, out);
        }
        let Some(uid) = uid.or(unserved.map(|unserved| unserved.withdrawal.uid.as_str())) else {
            assign(&mut self.standings, owner, None);
            if owner.kind == OwnerKind::Gateway {
                self.routes.follow_gateway(&owner.object, None);
            }
            return (Vec::new(), None);
        };
        if record.uid != uid {
            record = Record { uid: uid.to_owned(), ..Record::default() };
        }

        // Problems are not reported while a certificate is still being fetched.
        let complete = served.filter(|served| self.plan.is_complete(served));
        let withdrawal = unserved.filter(|_| served.is_none()).map(|own| own.withdrawal.clone());
        let (mut updates, observed) = match complete {
            Some(served) => {
                let (updates, health) =
                    record.follow(served, &self.plan, &self.outcome, &mut self.routes, out);
                (updates, Some(health))
            }
            None => (Vec::from_iter(withdrawal.and_then(StatusUpdate::into_update)), None),
        };
        let orphaned = unserved.and_then(|unserved| unserved.orphaned.as_deref());
        let mut deadline = record.note_orphan(owner, orphaned, now, out);

        let mut warnings = record.journal.problems.clone();
        updates.retain_mut(|update| {
            let Action::Publish(status) = &*update.action else { return true };
            let mut status = status.clone();
            if let Some(until) = record.contest.give_way(&mut status, &mut warnings, now, out) {
                bring_forward(&mut deadline, until);
            }
            let has_changes = status.from != status.to;
            update.action = Arc::new(Action::Publish(status));
            has_changes
        });
        let health = match observed {
            Some(health) => {
                let health = record.contest.rival(now).cloned().map_or(health, Health::pending);
                let due = record.note_state(owner, &health, now, out);
                due.inspect(|due| bring_forward(&mut deadline, *due));
                health
            }
            None => self.standings.get(owner).map(|last| last.health.clone()).unwrap_or_default(),
        };
        assign(&mut self.standings, owner, served.map(|_| Standing { health, warnings }));
        self.records.insert(owner.clone(), record);
        (updates, deadline)
    }
}

/// Scripts go on to read the status, so nothing answers before that has the address.
fn once_published(health: Health, served: &Served) -> Health {
    let addresses = || served.balancer.addresses.iter().copied();
    if !health.state.answers() || served.published().addresses().eq(addresses()) {
        return health;
    }
    Health::pending(Reason::WaitingForStatus.because("its status does not have the address yet"))
}

impl Record {
    /// Says what is new about an object that is served, but for its state, which it returns with the writes.
    fn follow(
        &mut self,
        served: &Served,
        plan: &ClusterPlan,
        outcome: &NetworkOutcome,
        routes: &mut RoutePublisher,
        out: &mut Publication,
    ) -> (Vec<Update>, Health) {
        let mut provisioning = outcome.of(&served.balancer);
        provisioning.warnings.retain(|problem| served.is_concerned_by(problem));
        if served.owner.kind == OwnerKind::Service {
            provisioning.warnings.extend(self.contest.removal_problem(|| served.published()));
        }
        provisioning.warnings.extend_from_slice(plan.naming_problems(&served.owner));
        let entry = served.entry(&provisioning, outcome.overload.as_ref());
        let health = served.health(entry.clone());
        let status = served.status(&provisioning, &health);
        self.journal.note_changes(served, &provisioning, out);
        status.confirmed.inspect(|confirmed| self.journal.note_addresses(served, confirmed, out));
        if served.owner.kind == OwnerKind::Gateway {
            routes.follow_gateway(&served.owner.object, Some(once_published(entry, served)));
        }
        (status.updates, once_published(health, served))
    }

    fn note_state(
        &mut self,
        owner: &Owner,
        health: &Health,
        now: Instant,
        out: &mut Publication,
    ) -> Option<Instant> {
        let mut warnings = self.journal.problems.clone();
        warnings.extend(self.contest.rival(now).cloned());
        let name = || owner.log_name();
        let event = |problem: &_| Event::warning(owner, &self.uid, problem);
        let subject = Subject { name: &name, event: &event, warnings: &warnings };
        self.states.note(health, &subject, now, out)
    }

    /// Says once that no controller serves the object, and returns when that is due.
    fn note_orphan(
        &mut self,
        owner: &Owner,
        why: Option<&str>,
        now: Instant,
        out: &mut Publication,
    ) -> Option<Instant> {
        self.orphan = match (why, self.orphan) {
            (None, _) => Orphan::No,
            (Some(_), Orphan::No) => Orphan::ReportAt(now + ORPHAN_GRACE),
            (Some(why), Orphan::ReportAt(due)) if due <= now => {
                let problem =
                    Reason::NotServed.because(format!("the {} is not served: {why}", owner.kind));
                // A controller that has no IngressClass may yet serve such an Ingress, so it stays untouched.
                if owner.kind == OwnerKind::Ingress {
                    out.log_warning(owner, &problem);
                } else {
                    out.warn(owner, &self.uid, &problem);
                }
                Orphan::Reported
            }
            (Some(_), unchanged) => unchanged,
        };
        if let Orphan::ReportAt(due) = self.orphan { Some(due) } else { None }
    }
}

/// Logs each node that stops taking traffic, or takes it again.
fn note_nodes(old: &ClusterPlan, new: &ClusterPlan, out: &mut Publication) {
    // Nodes are looked at only while there is a balancer.
    if old.balancers.is_empty() || new.balancers.is_empty() {
        return;
    }
    for (node, why) in &new.absent_nodes {
        if !old.absent_nodes.contains_key(node) {
            out.notices.push(Notice::Info(format!("node {node}: leaves, because it {why}")));
        }
    }
    for node in old.absent_nodes.keys() {
        if !new.absent_nodes.contains_key(node) && new.nodes.contains(node) {
            out.notices.push(Notice::Info(format!("node {node}: returns")));
        }
    }
}
