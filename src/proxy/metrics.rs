//! The proxy's metrics. Their names and labels may be added to and never changed.
//!
//! A request only increments counters. Labels are built at scrape time.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Unit;
use smallvec::SmallVec;

use crate::http::PortTable;
use crate::model::{
    EndpointReport, Front, ObjectId, ObjectName, OrdMap, Owner, OwnerKind, Port, Report,
};
use crate::task::Shared;

/// In seconds. Each further bucket's bound is twice the previous one.
const FIRST_BUCKET: f64 = 0.000_25;
const BUCKETS: u16 = 17;

#[derive(Clone, Debug, Default)]
pub struct Metrics(Shared<HashMap<Owner, Counts>>);

/// One balancer's series, by route. Unmatched requests count under the empty name.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts(Shared<HashMap<Arc<str>, Box<Series>>>);

#[derive(Clone, Debug)]
struct Series {
    /// The number of responses with each status.
    statuses: SmallVec<[(u16, u64); 1]>,
    times: Histogram,
    /// The number of responses from each endpoint, by its private frontend. Only `status` shows these.
    endpoints: HashMap<SocketAddr, u64>,
}

impl Default for Series {
    fn default() -> Self {
        let times = Histogram::new(exponential_buckets(FIRST_BUCKET, 2.0, BUCKETS));
        Self { statuses: SmallVec::new(), times, endpoints: HashMap::default() }
    }
}

impl Counts {
    pub fn count(
        &self,
        route: Option<&Arc<str>>,
        answered_by: Option<SocketAddr>,
        status: u16,
        time: Duration,
    ) {
        let mut routes = self.0.lock();
        let series = match routes.get_mut(route.map_or("", Arc::as_ref)) {
            Some(series) => series,
            None => routes.entry(route.cloned().unwrap_or_default()).or_default(),
        };
        match series.statuses.iter_mut().find(|(known, _)| *known == status) {
            Some((_, count)) => *count += 1,
            None => series.statuses.push((status, 1)),
        }
        series.times.observe(time.as_secs_f64());
        if let Some(frontend) = answered_by {
            *series.endpoints.entry(frontend).or_default() += 1;
        }
    }
}

impl Metrics {
    pub(super) fn counts_of(&self, owner: &Owner) -> Counts {
        self.0.lock().entry(owner.clone()).or_default().clone()
    }

    /// Gives each endpoint in the report its count of requests.
    pub fn add_requests_to(&self, report: &mut Report) {
        for gateway in &mut report.gateways {
            let owner = gateway.balancer.owner(OwnerKind::Gateway);
            self.add_requests(&owner, &gateway.routes, &mut gateway.endpoints);
        }
        for ingress in &mut report.ingresses {
            let owner = ingress.balancer.owner(OwnerKind::Ingress);
            let route = ObjectId::from(owner.clone()).route_name();
            self.add_requests(&owner.of_balancer(), &[route], &mut ingress.endpoints);
        }
    }

    fn add_requests(&self, balancer: &Owner, routes: &[String], endpoints: &mut [EndpointReport]) {
        let Some(counts) = self.0.lock().get(balancer).cloned() else { return };
        let mut sums = HashMap::<SocketAddr, u64>::default();
        for route in routes {
            // The lock is taken for one route at a time, so that no request waits for all of them.
            let all = counts.0.lock();
            for (frontend, count) in all.get(route.as_str()).iter().flat_map(|own| &own.endpoints) {
                *sums.entry(*frontend).or_default() += count;
            }
        }
        for endpoint in endpoints {
            endpoint.requests = sums.get(&endpoint.frontend).copied().unwrap_or(0);
        }
    }

    /// Forgets the balancers, routes and endpoints that have gone, so that a daemon which runs for months does not grow.
    pub(super) fn keep_only<'a>(
        &self,
        tables: impl Iterator<Item = &'a PortTable>,
        frontends: &OrdMap<Front, SocketAddr>,
    ) {
        // All ports of one owner have the same routes.
        let present: HashMap<&Owner, _> =
            tables.map(|table| (&table.port.owner, &table.route_names)).collect();
        self.0.lock().retain(|owner, counts| {
            let routes = present.get(owner);
            counts.0.lock().retain(|route, series| {
                series.endpoints.retain(|frontend, _| {
                    let port = Port::tcp(frontend.port());
                    frontends.contains_key(&Front { address: frontend.ip(), port })
                });
                routes.is_some_and(|names| route.is_empty() || names.contains(&**route))
            });
            // A connection can outlast its table, and counts here again when the table is back.
            routes.is_some() || counts.0.holders() > 1
        });
    }
}

type Labels = Vec<(&'static str, String)>;

/// Each value is the name of a kind or of an object, and so needs no escape.
fn labels(owner: &Owner, route: &str) -> Labels {
    // A cluster's Ingresses have no Gateway.
    let named = Some(&owner.object).filter(|_| owner.kind == OwnerKind::Gateway);
    let ObjectName { namespace, name: gateway } = named.cloned().unwrap_or_default();
    let (kind, name) = route.split_once(' ').unwrap_or_default();
    vec![
        ("cluster", owner.cluster.to_string()),
        ("namespace", namespace.to_string()),
        ("gateway", gateway.to_string()),
        ("route_kind", kind.to_owned()),
        ("route", name.to_owned()),
    ]
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        // Copy the series, so that no request waits for the encoding.
        let mut all = Vec::new();
        let owners = self.0.lock().clone();
        for (owner, counts) in &owners {
            let routes = counts.0.lock().clone();
            all.extend(routes.into_iter().map(|(route, series)| (owner, route, series)));
        }

        let help = "Requests that the proxy has answered.";
        let mut requests =
            encoder.encode_descriptor("http_requests", help, None, MetricType::Counter)?;
        for (owner, route, series) in &all {
            for (status, count) in &series.statuses {
                let mut labels = labels(owner, route);
                labels.push(("code", status.to_string()));
                requests
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(count, None)?;
            }
        }

        let help = "The time from a request's head to that of its response.";
        let mut times = encoder.encode_descriptor(
            "http_request_duration",
            help,
            Some(&Unit::Seconds),
            MetricType::Histogram,
        )?;
        for (owner, route, series) in &all {
            series.times.encode(times.encode_family(&labels(owner, route))?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text;
    use prometheus_client::registry::Registry;

    use super::*;

    #[test]
    fn the_histogram_keeps_its_bounds() {
        let metrics = Metrics::default();
        metrics.counts_of(&Owner::of_all_ingresses("a")).count(
            None,
            None,
            404,
            Duration::from_millis(1),
        );
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(metrics));
        text::encode(&mut text, &registry).unwrap();
        let bounds: Vec<&str> =
            text.split("le=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert_eq!(bounds[..3], ["0.00025", "0.0005", "0.001"]);
        assert_eq!(bounds[15..], ["8.192", "16.384", "+Inf"]);
    }

    #[test]
    fn counts_without_a_table_are_kept_for_as_long_as_a_connection_adds_to_them() {
        let (metrics, owner) = (Metrics::default(), Owner::of_all_ingresses("a"));
        let of_connection = metrics.counts_of(&owner);
        metrics.keep_only([].into_iter(), &OrdMap::default());
        of_connection.count(None, None, 404, Duration::ZERO);
        assert_eq!(metrics.counts_of(&owner).0.lock()[""].statuses[..], [(404, 1)]);

        drop(of_connection);
        metrics.keep_only([].into_iter(), &OrdMap::default());
        assert!(metrics.0.lock().is_empty());
    }
}
