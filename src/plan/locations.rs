//! Where a Gateway's or an Ingress's app answers. The candidates come from the manifests, and the
//! proxy's own tables say which rule gets each, so precedence is not worked out a second time.

use std::collections::HashSet;
use std::sync::Arc;

use http::Request;
use http::header::HOST;
use itertools::Itertools;

use super::output::ClusterPlan;
use super::served::{Served, Source};
use super::url::example_host;
use crate::http::{Handling, Hostname, PathMatch, PortTable, Upstream, path};
use crate::model::{Ingress, LocationReport, ObjectId, Responder, State};
use crate::plan::gateway::GatewayPlan;

/// `upstreams` are the object's own.
pub fn locations(
    served: &Served,
    plan: &ClusterPlan,
    upstreams: &[Arc<Upstream>],
) -> Vec<LocationReport> {
    let Some(proxied) = plan.proxied.get(&served.balancer.owner) else { return Vec::new() };
    let usable = upstreams.iter().filter(|upstream| {
        upstream.endpoints.is_ok() && upstream.observed.health.state != State::Failing
    });
    // One backend that answers makes the object ready, while another's first probe may be under way.
    let best = usable.max_set_by_key(|upstream| upstream.observed.health.state.answers());
    let working = best.iter().map(|upstream| upstream.name.as_str()).collect();
    let finder = Finder { tables: &proxied.tables, working };
    match &served.source {
        Source::Service(_) => Vec::new(),
        Source::Gateway(gateway) => finder.of_gateway(gateway),
        Source::Ingress(ingress) => {
            finder.of_ingress(&ObjectId::from(served.owner.clone()).route_name(), &ingress.object)
        }
    }
}

struct Finder<'a> {
    tables: &'a [Arc<PortTable>],
    /// The names of the backends that answer or, while none does, of those not yet probed.
    working: HashSet<&'a str>,
}

impl Finder<'_> {
    fn of_ingress(&self, route: &str, ingress: &Ingress) -> Vec<LocationReport> {
        let any_host = ingress.rules.is_empty().then_some("");
        let hosts = ingress.rules.iter().map(|rule| rule.host.as_str()).chain(any_host);
        let mut locations = Vec::new();
        for host in hosts.unique() {
            let rules = ingress.rules.iter().filter(|rule| rule.host == host);
            let written = rules.flat_map(|rule| &rule.paths).map(|own| own.path.as_str());
            let paths: Vec<String> = written.flat_map(spellings).collect();
            let on_port =
                |table: &Arc<PortTable>| self.best(route, host, table.port.number, &paths);
            locations.extend(self.tables.iter().map(on_port));
        }
        locations
    }

    fn of_gateway(&self, gateway: &GatewayPlan) -> Vec<LocationReport> {
        // This is the order in which routes count the listeners.
        let of_sets = gateway.accepted_sets().flat_map(|set| &set.spec.listeners);
        let listeners: Vec<_> = gateway.object.spec.listeners.iter().chain(of_sets).collect();
        let mut locations = Vec::new();
        for route in gateway.routes.values() {
            // The path of a gRPC call is not part of the URL that its client takes.
            let entries = route.entries.iter().filter(|entry| !entry.condition.only_grpc);
            let paths = entries.flat_map(|entry| match &entry.condition.path {
                PathMatch::Exact(path) | PathMatch::Prefix(path) | PathMatch::StartsWith(path) => {
                    vec![path.clone()]
                }
                PathMatch::Pattern(pattern) => spellings(pattern.text()),
                PathMatch::Method(_) | PathMatch::Remainder => Vec::new(),
            });
            let paths: Vec<String> = paths.collect();
            for listener in route.listeners.iter().filter_map(|position| listeners.get(*position)) {
                let admitted = Hostname::new(listener.hostname.as_deref());
                for host in route.hostnames.iter().filter_map(|own| own.intersection(&admitted)) {
                    locations.push(self.best(&route.name, host, listener.port, &paths));
                }
            }
        }
        locations
    }

    /// Prefers `/` to the route's own `paths`. An empty `host` is any host.
    fn best(&self, route: &str, host: &str, port: u16, paths: &[String]) -> LocationReport {
        let example = if host.is_empty() { "0.0.0.0".to_owned() } else { example_host(host) };
        let table = self.tables.iter().find(|table| table.port.number == port);
        let tried = |path| Some((self.responder(table?, route, &example, path)?, path));
        let best = (["/"].into_iter().chain(paths.iter().map(String::as_str)))
            .filter_map(tried)
            .take_while_inclusive(|(responder, _)| *responder != Responder::Backend)
            .min_by_key(|(responder, _)| *responder);
        let first = paths.iter().find(|path| path.starts_with('/')).map_or("/", String::as_str);
        let (responder, path) = best.unwrap_or((Responder::Unmatched, first));
        LocationReport {
            route: route.to_owned(),
            host: (!host.is_empty()).then(|| host.to_owned()),
            port,
            path: path.to_owned(),
            responder,
        }
    }

    /// Returns `None` unless one of the route's own rules gets the request.
    fn responder(
        &self,
        table: &PortTable,
        route: &str,
        host: &str,
        path: &str,
    ) -> Option<Responder> {
        if matches!(table.listener(host), Some(Handling::Broken(_))) {
            return Some(Responder::Error);
        }
        let (request, ()) = Request::get(path).header(HOST, host).body(()).ok()?.into_parts();
        let rule = table.rule_for(host, &request).ok().filter(|rule| *rule.route == *route)?;
        // The pods of a host whose TLS is passed through do not speak plain HTTP.
        let is_passed_through = |other: &Arc<PortTable>| {
            let listener = other.listener(host).filter(|_| other.shared_routes.is_some());
            matches!(listener, Some(Handling::Passthrough(_)))
        };
        let needs_tls = rule.policies.iter().any(|policy| policy.redirects_to_https())
            || self.tables.iter().any(is_passed_through);
        let redirects = rule.policies.iter().any(|policy| policy.always_redirects());
        let mut weighted = rule.backends.iter().filter(|backend| backend.weight > 0);
        Some(if rule.fault.is_some() {
            Responder::Error
        } else if redirects || (needs_tls && !table.is_tls) {
            Responder::Redirect
        } else if weighted.any(|backend| self.working.contains(&*backend.upstream.name)) {
            Responder::Backend
        } else {
            Responder::Error
        })
    }
}

/// Returns the paths that may match a path or a pattern: its literal start, also with a final slash.
fn spellings(written: &str) -> Vec<String> {
    let Some(start) = written.find('/').map(|start| &written[start..]) else { return Vec::new() };
    let literal = start.split(['(', ')', '[', '{', '*', '+', '?', '|', '$', '\\']).next();
    let literal = literal.unwrap_or(start).trim_end_matches('.');
    let Ok(decoded) = path::decode(literal) else { return Vec::new() };
    let encoded = path::encode(&decoded.bytes);
    vec![encoded.clone(), format!("{}/", encoded.trim_end_matches('/'))]
}
