//! What `kindlb top` and `kindlb tap` ask of the daemon, and what it streams back.

use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{ObjectId, State};

/// Whose traffic is watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Watched {
    /// An empty list stands for all clusters.
    All {
        clusters: Vec<String>,
        namespace: Option<String>,
    },
    Named(Vec<ObjectId>),
}

impl Default for Watched {
    fn default() -> Self {
        Self::All { clusters: Vec::new(), namespace: None }
    }
}

impl Watched {
    pub fn includes(&self, object: &ObjectId) -> bool {
        match self {
            Self::All { clusters, namespace } => {
                (clusters.is_empty() || clusters.iter().any(|name| **name == *object.cluster))
                    && namespace.as_ref().is_none_or(|wanted| **wanted == *object.object.namespace)
            }
            Self::Named(wanted) => wanted.contains(object),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopQuery {
    pub watched: Watched,
    /// The figures cover this many of the last samples, which are a second apart.
    pub samples: usize,
}

/// One screen of `top`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopFrame {
    /// The time that the figures cover. It is 0 in the first frame, which has none.
    pub seconds: f64,
    pub objects: Vec<ObjectRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectRow {
    /// Its namespace and name are empty for the requests that match no Ingress of the cluster.
    pub id: ObjectId,
    pub state: Option<State>,
    pub figures: Figures,
    /// Only with [`Watched::Named`].
    pub detail: Option<ObjectDetail>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ObjectDetail {
    /// Why the object is not ready.
    pub message: Option<String>,
    pub backends: Vec<BackendRow>,
    /// kube-proxy picks the pod, so kindlb sees only the node.
    pub backends_are_nodes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackendRow {
    /// That of a pod or a node, or else an address.
    pub name: String,
    pub state: State,
    pub figures: Figures,
}

/// Counts are per second, and times in milliseconds. `None` stands for what cannot be known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub connections: Option<f64>,
    pub requests: Option<f64>,
    pub errors: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TapQuery {
    pub watched: Watched,
    /// Requests for these hosts are shown too if they match no rule. A host may be a wildcard.
    pub unmatched_hosts: Vec<String>,
    /// Only requests for this host are shown.
    pub host: Option<String>,
    /// An empty list stands for all.
    pub statuses: Vec<StatusRange>,
    pub with_headers: bool,
}

/// One status, such as `404`, or a class, such as `5xx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatusRange {
    first: u16,
    last: u16,
}

impl StatusRange {
    pub fn contains(self, status: u16) -> bool {
        (self.first..=self.last).contains(&status)
    }
}

impl FromStr for StatusRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.trim_end_matches('x');
        let bound = |filler: &str| text.replace('x', filler).parse::<u16>().ok();
        match (bound("0"), bound("9")) {
            (Some(first @ 100..=999), Some(last)) if text.len() == 3 && !digits.contains('x') => {
                Ok(Self { first, last })
            }
            _ => Err("expected a status such as 404, or a class such as 5xx"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TapEvent {
    Request(Box<TappedRequest>),
    /// This many requests were dropped, because the reader had not taken the earlier ones.
    Lost(u64),
}

/// A line of `kindlb tap -o json`, so its fields may be added to and never changed.
///
/// Credentials are masked, and control characters escaped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TappedRequest {
    /// When its head arrived, as in RFC 3339.
    pub time: String,
    pub cluster: String,
    /// It is written `NAMESPACE/NAME`, and is `None` for an Ingress.
    pub gateway: Option<String>,
    /// It is written `KIND NAMESPACE/NAME`, and is `None` if no rule matched.
    pub route: Option<String>,
    pub client: Option<IpAddr>,
    /// This, `host` and `path` are empty if the proxy refused the request without reading it.
    pub method: String,
    pub host: String,
    /// It includes the query.
    pub path: String,
    pub status: u16,
    pub duration_ms: f64,
    pub attempts: Vec<TappedAttempt>,
    /// Why the status is not a pod's.
    pub cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_headers: Option<Vec<TappedHeader>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response_headers: Option<Vec<TappedHeader>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TappedAttempt {
    /// It is written `NAMESPACE/SERVICE:PORT`.
    pub backend: String,
    /// It is `None` for an endpoint that is no pod.
    pub pod: Option<String>,
    pub address: String,
    /// An attempt has either this or `error`.
    pub status: Option<u16>,
    pub error: Option<String>,
    pub duration_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TappedHeader {
    pub name: String,
    pub value: String,
}

/// Splits an endpoint's label, which is `POD (ADDRESS)` or only an address.
pub fn pod_and_address(label: &str) -> (Option<&str>, &str) {
    match label.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")) {
        Some((pod, address)) => (Some(pod), address),
        None => (None, label),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_or_a_class_is_read_as_people_type_it() {
        for (text, first, last) in [("404", 404, 404), (" 5XX ", 500, 599), ("50x", 500, 509)] {
            assert_eq!(text.parse(), Ok(StatusRange { first, last }), "{text}");
        }
        for text in ["", "5", "xxx", "5x0", "099", "+50", "5000", "error", "5é"] {
            assert!(text.parse::<StatusRange>().is_err(), "{text}");
        }
    }
}
