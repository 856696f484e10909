//! Walks the chosen objects, several at a time.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use itertools::Itertools;

use super::balancer::Balancers;
use super::clusters::Clusters;
use super::selection::Chosen;
use super::service::ServiceWalk;
use super::{Diagnosis, Finding, proxied, state};
use crate::daemon::Survey;
use crate::model::{ObjectId, ObjectKind, Owner, OwnerKind, RouteReport, State};

/// An object spends nearly all its time waiting for connections, which have a limit of their own.
const CONCURRENT_OBJECTS: usize = 256;

pub struct Walker<'a> {
    pub survey: &'a Survey,
    clusters: &'a Clusters<'a>,
    pub balancers: Balancers<'a>,
}

/// A route comes before its Gateway, which then need not repeat the route's cause.
fn position(kind: ObjectKind) -> u8 {
    match kind {
        ObjectKind::SERVICE => 0,
        ObjectKind::Route(_) => 1,
        ObjectKind::Owner(_) => 2,
    }
}

impl<'a> Walker<'a> {
    pub fn new(survey: &'a Survey, clusters: &'a Clusters<'a>) -> Self {
        Self { survey, clusters, balancers: Balancers::new(survey) }
    }

    pub async fn walk(&self, diagnosis: &mut Diagnosis, chosen: Chosen) {
        let chosen = &chosen;
        let ids = chosen.ids.iter().sorted_by_key(|id| position(id.kind));
        let walks = stream::iter(ids.enumerate()).map(|(index, id)| async move {
            let mut own = Diagnosis::default();
            self.object(&mut own, id, chosen).await;
            (index, own)
        });
        // In order, each silent address would hold up all that come after it.
        let walked: Vec<_> = walks.buffer_unordered(CONCURRENT_OBJECTS).collect().await;
        for (_, own) in walked.into_iter().sorted_by_key(|(index, _)| *index) {
            diagnosis.checks.extend(own.checks);
        }
    }

    async fn object(
        &self,
        diagnosis: &mut Diagnosis,
        id: &ObjectId,
        chosen: &Chosen,
    ) -> Option<()> {
        state::note_faults(diagnosis, self.survey.report(), id);
        if let Some((report, host)) = self.survey.report().zip(chosen.host.as_deref())
            && let Some(finding) = state::of_dead_host(report, id, host)
        {
            return diagnosis.note(state::hop_of(id.kind), state::subject_of(id), finding);
        }
        let Some(owner) = id.owner() else {
            return self.route(diagnosis, id, chosen).await;
        };
        if owner.kind == OwnerKind::Service {
            return match self.service(&owner) {
                Some(service) => service.run(diagnosis).await,
                None => state::note(diagnosis, id, self.survey.report_on(&owner)?, &[]),
            };
        }
        let said = self.messages_of_routes(&owner, &chosen.ids);
        if self.survey.served(&owner).is_none() && self.survey.report_on(&owner).is_none() {
            let objects = self.clusters.get(&*owner.cluster)?;
            let finding =
                proxied::why_unserved(self.survey, objects, &owner, chosen.are_named, &said);
            return diagnosis.note(state::hop_of(id.kind), owner, finding);
        }
        let report = proxied::note_served(diagnosis, self.survey, &owner)?;
        state::note(diagnosis, id, report, &said)?;
        if report.state == State::Ready {
            proxied::note_pods(diagnosis, &owner, self.survey.report()?.proxied(&owner)?);
        }
        self.balancers.walk(diagnosis, self.survey.served(&owner)?).await
    }

    /// Returns `None` for a Service that has been made since its cluster was read.
    pub fn service(&self, owner: &Owner) -> Option<ServiceWalk<'_>> {
        let objects = self.clusters.get(&*owner.cluster)?;
        let (service, owner) = (objects.services.get(&owner.object)?, owner.clone());
        Some(ServiceWalk {
            survey: self.survey,
            balancers: &self.balancers,
            objects,
            owner,
            service,
        })
    }

    /// Returns the messages of those routes of a Gateway that have findings of their own.
    fn messages_of_routes(&self, owner: &Owner, chosen: &BTreeSet<ObjectId>) -> Vec<&'a str> {
        if owner.kind != OwnerKind::Gateway {
            return Vec::new();
        }
        // A route has a Gateway that nobody serves only in its message.
        let (name, mention) = (owner.object.to_string(), format!("Gateway {} ", owner.object));
        let message_of = |route: &'a RouteReport| {
            let message = route.message.as_deref().filter(|_| *route.cluster == *owner.cluster)?;
            let is_on_gateway = route.gateways.contains(&name) || message.contains(&mention);
            (is_on_gateway && chosen.contains(&route.id()?)).then_some(message)
        };
        let routes = self.survey.report().into_iter().flat_map(|report| &report.routes);
        routes.filter_map(message_of).collect()
    }

    async fn route(&self, diagnosis: &mut Diagnosis, id: &ObjectId, chosen: &Chosen) -> Option<()> {
        let Some(route) = self.survey.report_on_route(id) else {
            let finding = match self.survey.report() {
                None => proxied::needs_daemon(),
                Some(_) => Finding::skipped("it names only Gateways of other controllers"),
            };
            return diagnosis.note("route", id, finding);
        };
        diagnosis.note("route", id, state::of_route(id, route))?;
        // The Gateway's own state is left out, because it also reflects its other routes.
        for gateway in route.parents() {
            if let Some(served) = self.survey.served(&gateway)
                && chosen.are_named
                && !chosen.ids.contains(&gateway.clone().into())
            {
                state::note_faults(diagnosis, self.survey.report(), &gateway.into());
                self.balancers.walk(diagnosis, served).await;
            }
        }
        Some(())
    }
}
