//! `kindlb doctor URL`: goes the way of a client, from the name to the answer, and after its redirects.

mod certificate;
mod destination;
mod handshake;
mod name;
mod request;
mod rule;

use std::collections::HashSet;

use ::url::Url;

use self::destination::{Destination, Destinations};
use self::name::Resolution;
use self::request::Redirect;
use super::objects::Walker;
use super::selection::{Catalog, Chosen};
use super::{Check, Diagnosis, Finding, Status, proxied, state};
use crate::model::{Access, ObjectId, Owner, OwnerKind, State, push_unique};

/// Enough for a change of scheme, of host and of path, and a login page behind them.
const MOST_REDIRECTS: usize = 10;

struct UrlWalk<'a> {
    walker: &'a Walker<'a>,
    catalog: &'a Catalog<'a>,
    destinations: Destinations<'a>,
}

/// What the requests have passed through.
#[derive(Default)]
struct Visited {
    owners: Vec<Owner>,
    routes: Vec<ObjectId>,
}

pub async fn walk(diagnosis: &mut Diagnosis, walker: &Walker<'_>, catalog: &Catalog<'_>, url: Url) {
    let destinations = Destinations::new(walker.survey);
    let walk = UrlWalk { walker, catalog, destinations };
    let (mut own, mut visited) = (Diagnosis::default(), Visited::default());
    // A request that fails has the cause in its answer, so a degraded state would only repeat it.
    if walk.follow(&mut own, &mut visited, url).await.is_some() {
        walk.note_states(&mut own, &visited);
    }
    // Each redirect passes the same name and the same certificate again.
    let mut seen = HashSet::new();
    own.checks.retain(|check| {
        seen.insert((check.hop, check.subject.clone(), check.finding.detail.clone()))
    });
    diagnosis.checks.extend(own.checks);
}

impl UrlWalk<'_> {
    async fn follow(
        &self,
        diagnosis: &mut Diagnosis,
        visited: &mut Visited,
        mut url: Url,
    ) -> Option<()> {
        let mut resolution = Resolution::of(&url).await;
        for _ in 0..=MOST_REDIRECTS {
            let destination = self.find(diagnosis, &url, &resolution).await?;
            self.walk_to(diagnosis, &url, &destination).await?;
            push_unique(&mut visited.owners, destination.served.owner.clone());
            if let Some(route) = destination.route() {
                push_unique(&mut visited.routes, route);
            }
            let Some(redirect) = request::get(diagnosis, &url, destination.socket).await? else {
                return Some(());
            };
            let target = &redirect.location;
            if target.host() != url.host() {
                resolution = Resolution::of(target).await;
            }
            if !self.stays_within_kindlb(&url, &redirect, &resolution) {
                return diagnosis.note("request", target, resolution.of_foreign_url());
            }
            url = redirect.location;
        }
        let detail = format!("the redirects do not end: there are more than {MOST_REDIRECTS}");
        let help = "look for an app that redirects to HTTPS although TLS ends at kindlb, or that needs a cookie; `kindlb doctor --all` shows each redirect";
        diagnosis.note("request", url, Finding::failed(detail, help))
    }

    fn stays_within_kindlb(
        &self,
        from: &Url,
        redirect: &Redirect,
        resolution: &Resolution,
    ) -> bool {
        let Redirect { location, is_kindlbs } = redirect;
        let is_same_host = location.host() == from.host();
        matches!(location.scheme(), "http" | "https")
            && (self.destinations.reached(location, resolution).is_some()
                || self.destinations.holder_of(resolution).is_some()
                // Other programs have ports on localhost too, and an app may well send its clients there.
                || (is_same_host && (*is_kindlbs || !resolution.is_loopback()))
                || (!resolution.is_loopback() && !self.catalog.with_host(&resolution.host).is_empty()))
    }

    /// Where the name leads elsewhere, the rest is checked at the address to which it should lead.
    async fn find(
        &self,
        diagnosis: &mut Diagnosis,
        url: &Url,
        resolution: &Resolution,
    ) -> Option<Destination<'_>> {
        let (survey, host) = (self.walker.survey, &resolution.host);
        if let Some(reached) = self.destinations.reached(url, resolution) {
            if !resolution.is_literal {
                diagnosis.note("name", host, resolution.leads_to(reached.served, reached.socket));
            }
            return Some(reached);
        }
        let with_host = self.catalog.with_host(host);
        let meant = match resolution.is_literal {
            true => None,
            false => self.destinations.meant(url, host, &with_host, &self.catalog.scope),
        };
        let holder = self.destinations.holder_of(resolution);
        if let Some(meant) = meant.filter(|meant| holder != Some(&meant.served.balancer.owner)) {
            let (owner, names) = (&meant.served.owner, survey.options.settings.names.as_ref());
            let is_written = survey.report_on(owner).is_some_and(|own| own.names.contains(host));
            let finding = resolution.misses(url, (owner, meant.socket), names, is_written);
            // A redirect to another port of the host would find the same again.
            let is_known = |check: &Check| {
                check.hop == "name"
                    && check.subject == *host
                    && check.finding.status == Status::Failed
            };
            if !diagnosis.checks.iter().any(is_known) {
                diagnosis.note("name", host, finding);
            }
            return Some(meant);
        }
        // An object that has the host, and no address or no such port, is the likeliest cause.
        let mut suspects = Diagnosis::default();
        let holder_id =
            holder.filter(|own| own.kind != OwnerKind::Ingress).cloned().map(Into::into);
        let ids = with_host.into_iter().chain(holder_id).collect();
        self.walker.walk(&mut suspects, Chosen { ids, are_named: true, host: None }).await;
        let is_explained = suspects.has_failure();
        diagnosis.checks.extend(suspects.checks);
        if !is_explained {
            let hop = if resolution.is_literal || holder.is_some() { "address" } else { "name" };
            let finding = resolution.leads_nowhere(url, holder, &self.catalog.suggest_host(host));
            diagnosis.note(hop, host, finding);
        }
        None
    }

    /// Checks the hops up to the socket. Nothing is sent there unless they show that it is kindlb's.
    async fn walk_to(
        &self,
        diagnosis: &mut Diagnosis,
        url: &Url,
        destination: &Destination<'_>,
    ) -> Option<()> {
        let (survey, served) = (self.walker.survey, destination.served);
        let (owner, id) = (&served.owner, ObjectId::from(served.owner.clone()));
        // An Ingress that has no rule for the URL only stands in for all of them.
        if let (OwnerKind::Ingress, Some(unmatched @ Err(_))) = (owner.kind, &destination.rule) {
            let finding = rule::finding(unmatched, &self.hint(url));
            return diagnosis.note("route", &served.balancer.owner, finding);
        }
        let service = self.walker.service(owner).filter(|_| owner.kind == OwnerKind::Service);
        match &service {
            Some(service) => service.hops(diagnosis).await?,
            None => _ = proxied::note_served(diagnosis, survey, owner)?,
        }
        if let Some(report) = survey.report_on(owner).filter(|own| !own.state.answers()) {
            return state::note(diagnosis, &id, report, &[]);
        }
        if let Some(rule) = &destination.rule {
            diagnosis.note("route", owner, rule::finding(rule, &self.hint(url)))?;
        }
        if let Some(id) = destination.route()
            && let Some(route) = survey.report_on_route(&id).filter(|own| !own.state.answers())
        {
            return diagnosis.note("route", &id, state::of_route(&id, route));
        }
        if service.is_none() {
            self.walker.balancers.walk(diagnosis, served).await?;
        }
        let access = survey.installed(survey.network_of(owner)?).await?.access;
        if access == Access::Portmap && served.balancer.addresses.contains(&destination.socket.ip())
        {
            let detail = "with portmap access, this machine has no way to the address";
            let help = format!("use the URL that `kindlb url {id}` prints");
            return diagnosis.note("address", owner, Finding::failed(detail, help));
        }
        Some(())
    }

    /// Returns what else may explain why no rule matches.
    fn hint(&self, url: &Url) -> String {
        let host = name::host_of(url);
        match self.catalog.with_host(&host).first() {
            Some(id) => format!("{id} has this host; see `kindlb doctor {id}`"),
            None => format!("`kindlb status` lists the hosts{}", self.catalog.suggest_host(&host)),
        }
    }

    fn note_states(&self, diagnosis: &mut Diagnosis, visited: &Visited) {
        let survey = self.walker.survey;
        let mut said = Vec::new();
        for id in &visited.routes {
            if let Some(route) = survey.report_on_route(id).filter(|own| own.state != State::Ready)
            {
                diagnosis.note("route", id, state::of_route(id, route));
                said.extend(route.message.as_deref());
            }
        }
        for owner in &visited.owners {
            if let Some(report) = survey.report_on(owner) {
                state::note(diagnosis, &owner.clone().into(), report, &said);
            }
        }
    }
}
