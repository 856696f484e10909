//! What a cluster and the log are told about Ingresses.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::{Notice, Occasion, Publication, Publisher};
use crate::model::text::printable;
use crate::model::{Balancer, Ingress, Owner, OwnerKind, Reason, StatusUpdate};
use crate::plan::access::Provisioning;
use crate::plan::ingress::{self, Server};
use crate::plan::service::status::Withdrawal;

/// An Ingress is often applied together with its controller.
const GRACE: Duration = Duration::from_secs(10);

/// The Ingresses that nobody serves, by UID. Each has the time at which the log is to say so, until it has.
pub type Orphans = HashMap<String, Option<Instant>>;

impl Publisher {
    pub(super) fn publish_ingresses(
        &mut self,
        occasion: &Occasion<'_>,
        provisioning_of: &impl Fn(&Balancer) -> Provisioning,
        earlier: &mut HashMap<String, Journal>,
        out: &mut Publication,
    ) {
        let Occasion { cluster, objects, plan, settings, now } = *occasion;
        let Some(classes) = &objects.ingress.classes else { return };
        let shared =
            plan.ingresses().map(|(balancer, all)| (balancer, all, provisioning_of(balancer)));
        let mut orphans = std::mem::take(&mut self.orphans);
        for (name, object) in objects.ingress.all() {
            let owner = Owner::new(OwnerKind::Ingress, cluster, name);
            let server = settings.ingress.server_of(object, classes);
            if server != Server::Kindlb {
                if let Server::Nobody(reason) = server {
                    let due = orphans.remove(&object.uid).unwrap_or(Some(now + GRACE));
                    self.note_orphan((&owner, object), &reason, due, now, out);
                }
                let remainder = ingress::withdrawn(object, Withdrawal::Cleanup);
                self.update(StatusUpdate::of_ingress(owner, object, remainder), now, out);
                continue;
            }
            let Some((shared, all, provisioning)) = &shared else { continue };
            let Some(own) = all.ingresses.get(name).filter(|it| it.object.uid == object.uid) else {
                continue;
            };
            let wanted = match own.is_displaced() {
                true => Some(ingress::withdrawn(object, Withdrawal::Cleanup)),
                false => all.serving(shared, provisioning),
            };
            let mut provisioning = provisioning.clone();
            // Only an Ingress that asks for a host port can do anything about it.
            provisioning.warnings.retain(|it| {
                it.reason != Reason::HostPortUnavailable || !own.host_ports.is_empty()
            });
            provisioning.warnings.extend_from_slice(plan.naming_problems(&owner));

            let mut journal =
                earlier.remove(&object.uid).unwrap_or_else(|| Journal::new(&owner, &object.uid));
            // What it lacks while a certificate is being read is no news.
            if all.is_current {
                journal.note_changes(
                    &all.balancer_for(owner.clone(), shared, own),
                    &provisioning,
                    out,
                );
            }
            if let Some(wanted) = wanted.as_ref().filter(|_| !own.is_displaced()) {
                journal.note_status(&object.published, wanted, &all.proxied.ports, out);
            }
            self.keep(journal, &owner, &object.uid, out);
            // If the Ingress has changed since it was planned, the next pass is on its way.
            if let Some(wanted) = wanted.filter(|_| own.object.version == object.version) {
                self.update(StatusUpdate::of_ingress(owner, object, wanted), now, out);
            }
        }
    }

    fn note_orphan(
        &mut self,
        (owner, object): (&Owner, &Ingress),
        reason: &str,
        due: Option<Instant>,
        now: Instant,
        out: &mut Publication,
    ) {
        match due {
            Some(due) if now < due => out.publish_again(due),
            Some(_) => out.notices.push(Notice::Warning(format!(
                "{owner}: the Ingress is not served: {}",
                printable(reason)
            ))),
            None => {}
        }
        self.orphans.insert(object.uid.clone(), due.filter(|due| now < *due));
    }
}
