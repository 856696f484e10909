//! The proxy's metrics. Their names and labels may be added to and never changed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::Tables;
use crate::model::{ObjectName, Owner, OwnerKind};
use crate::task::Shared;

type Labels = Vec<(&'static str, String)>;
/// A Gateway and one of its routes. A request that matched none has no route.
type Series = (Owner, Option<String>);

#[derive(Clone)]
pub struct Metrics {
    pub requests: Family<Labels, Counter>,
    pub times: Family<Labels, Histogram, fn() -> Histogram>,
    /// The statuses that each route has had.
    seen: Shared<HashMap<Series, HashSet<u16>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            times: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.000_25, 2.0, 17))
            }),
            seen: Shared::default(),
        }
    }
}

/// Each value is the name of a kind or of an object, and so needs no escape.
fn labels(gateway: &Owner, route: Option<&str>) -> Labels {
    // A cluster's Ingresses have no Gateway.
    let named = Some(&gateway.object).filter(|_| gateway.kind == OwnerKind::Gateway);
    let ObjectName { namespace, name: gateway_name } = named.cloned().unwrap_or_default();
    let (kind, name) = route.and_then(|route| route.split_once(' ')).unwrap_or_default();
    vec![
        ("cluster", gateway.cluster.to_string()),
        ("namespace", namespace.to_string()),
        ("gateway", gateway_name.to_string()),
        ("route_kind", kind.to_owned()),
        ("route", name.to_owned()),
    ]
}

fn with_code(mut labels: Labels, status: u16) -> Labels {
    labels.push(("code", status.to_string()));
    labels
}

impl Metrics {
    pub(super) fn count(&self, gateway: &Owner, route: Option<&str>, status: u16, time: Duration) {
        let labels = labels(gateway, route);
        self.times.get_or_create(&labels).observe(time.as_secs_f64());
        let earlier = self.requests.get_or_create(&with_code(labels, status)).inc();
        if earlier == 0 {
            self.seen
                .lock()
                .entry((gateway.clone(), route.map(str::to_owned)))
                .or_default()
                .insert(status);
        }
    }

    /// Forgets the routes that have gone, so that a daemon which runs for months does not grow.
    pub(super) fn keep_only(&self, tables: &Tables) {
        let mut present = HashSet::new();
        for table in tables.ports.values() {
            let routes = table.routes.iter().map(|route| Some(&**route));
            present.extend(routes.chain([None]).map(|route| (&table.port.owner, route)));
        }
        self.seen.lock().retain(|(gateway, route), statuses| {
            let stays = present.contains(&(gateway, route.as_deref()));
            if !stays {
                let labels = labels(gateway, route.as_deref());
                self.times.remove(&labels);
                for status in statuses.drain() {
                    self.requests.remove(&with_code(labels.clone(), status));
                }
            }
            stays
        });
    }
}
