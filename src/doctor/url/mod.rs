//! `kindlb doctor URL`: goes the way of a client, from the name to the answer, and after its redirects.

mod certificate;
mod destination;
mod handshake;
mod name;
mod request;

use ::url::Url;
use itertools::Itertools;

use self::destination::{Destination, Destinations, Routed};
use self::name::Resolution;
use self::request::Redirect;
use super::objects::Walker;
use super::selection::{Catalog, Chosen};
use super::{Check, Diagnosis, Finding, Status, proxied, state};
use crate::model::{Access, ObjectId, OwnerKind, State, push_unique};

/// Enough for a change of scheme, of host and of path, and a login page behind them.
const MOST_REDIRECTS: usize = 10;

struct UrlWalk<'a> {
    walker: &'a Walker<'a>,
    catalog: &'a Catalog<'a>,
    destinations: Destinations<'a>,
    diagnosis: Diagnosis,
    /// The owners and the routes that the requests have passed through.
    visited: Vec<ObjectId>,
}

pub async fn walk(diagnosis: &mut Diagnosis, walker: &Walker<'_>, catalog: &Catalog<'_>, url: Url) {
    let mut walk = UrlWalk {
        walker,
        catalog,
        destinations: Destinations::new(walker.survey),
        diagnosis: Diagnosis::default(),
        visited: Vec::new(),
    };
    // A request that fails has the cause in its answer, so a degraded state would only repeat it.
    if walk.follow(url).await.is_some() {
        walk.note_states();
    }
    // Each redirect passes the same name and the same certificate again.
    let content = |check: &Check| (check.hop, check.subject.clone(), check.finding.detail.clone());
    diagnosis.checks.extend(walk.diagnosis.checks.into_iter().unique_by(content));
}

impl<'a> UrlWalk<'a> {
    async fn follow(&mut self, mut url: Url) -> Option<()> {
        let mut resolution = Resolution::of(&url).await;
        for _ in 0..=MOST_REDIRECTS {
            let destination = self.find(&url, &resolution).await?;
            self.walk_to(&url, &destination).await?;
            push_unique(&mut self.visited, destination.served.owner.clone().into());
            if let Some(route) = destination.route() {
                push_unique(&mut self.visited, route);
            }
            let redirect = request::get(&mut self.diagnosis, &url, destination.socket).await?;
            let Some(redirect) = redirect else { return Some(()) };
            let target = &redirect.location;
            if target.host() != url.host() {
                resolution = Resolution::of(target).await;
            }
            if !self.stays_within_kindlb(&url, &redirect, &resolution) {
                return self.diagnosis.note("request", target, resolution.of_foreign_url());
            }
            url = redirect.location;
        }
        let detail = format!("the redirects do not end: there are more than {MOST_REDIRECTS}");
        let help = "look for an app that redirects to HTTPS although TLS ends at kindlb, or that needs a cookie; `kindlb doctor --all` shows each redirect";
        self.diagnosis.note("request", url, Finding::failed(detail, help))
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
    async fn find(&mut self, url: &Url, resolution: &Resolution) -> Option<Destination<'a>> {
        let diagnosis = &mut self.diagnosis;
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
    async fn walk_to(&mut self, url: &Url, destination: &Destination<'_>) -> Option<()> {
        let (survey, served) = (self.walker.survey, destination.served);
        let (owner, id) = (&served.owner, ObjectId::from(served.owner.clone()));
        // An Ingress that has no rule for the URL only stands in for all of them.
        if let (OwnerKind::Ingress, Some(unmatched @ Err(_))) = (owner.kind, &destination.rule) {
            let finding = self.judge_rule(unmatched, url);
            return self.diagnosis.note("route", &served.balancer.owner, finding);
        }
        for own in [Some(id.clone()), destination.route()].into_iter().flatten() {
            state::note_faults(&mut self.diagnosis, survey.report(), &own);
        }
        let service = self.walker.service(owner).filter(|_| owner.kind == OwnerKind::Service);
        match &service {
            Some(service) => service.hops(&mut self.diagnosis).await?,
            None => _ = proxied::note_served(&mut self.diagnosis, survey, owner)?,
        }
        if let Some(report) = survey.report_on(owner).filter(|own| !own.state.answers()) {
            return state::note(&mut self.diagnosis, &id, report, &[]);
        }
        if let Some(rule) = &destination.rule {
            self.diagnosis.note("route", owner, self.judge_rule(rule, url))?;
        }
        if let Some(id) = destination.route()
            && let Some(route) = survey.report_on_route(&id).filter(|own| !own.state.answers())
        {
            return self.diagnosis.note("route", &id, state::of_route(&id, route));
        }
        if service.is_none() {
            self.walker.balancers.walk(&mut self.diagnosis, served).await?;
        }
        let access = survey.installed(owner).await?.access;
        if access == Access::Portmap && served.balancer.addresses.contains(&destination.socket.ip())
        {
            let detail = "with portmap access, this machine has no way to the address";
            let help = format!("use the URL that `kindlb url {id}` prints");
            return self.diagnosis.note("address", owner, Finding::failed(detail, help));
        }
        Some(())
    }

    /// What the rule then does with the request is left for the request itself to show.
    fn judge_rule(&self, rule: &Routed, url: &Url) -> Finding {
        match rule {
            Ok(rule) => {
                Finding::ok(format!("a GET matches the rule {} of the {}", rule.name, rule.route))
            }
            Err(refusal) => Finding::failed(&refusal.cause, self.hint(url)),
        }
    }

    /// Returns what else may explain why no rule matches.
    fn hint(&self, url: &Url) -> String {
        let host = name::host_of(url);
        match self.catalog.with_host(&host).first() {
            Some(id) => format!("{id} has this host; see `kindlb doctor {id}`"),
            None => format!("`kindlb status` lists the hosts{}", self.catalog.suggest_host(&host)),
        }
    }

    fn note_states(&mut self) {
        let survey = self.walker.survey;
        let mut said = Vec::new();
        for id in &self.visited {
            if let Some(route) = survey.report_on_route(id).filter(|own| own.state != State::Ready)
            {
                self.diagnosis.note("route", id, state::of_route(id, route));
                said.extend(route.message.as_deref());
            }
        }
        for id in &self.visited {
            if let Some(report) = id.owner().and_then(|owner| survey.report_on(&owner)) {
                state::note(&mut self.diagnosis, id, report, &said);
            }
        }
    }
}
