//! What is done with the requests that match a rule, and which of its backends gets each.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{
    Affinity, Canary, Policies, Refusal, RequestContext, Retry, Template, Upstream,
    UpstreamEndpoint,
};
use crate::model::{fingerprint, stable_hash};

#[derive(Debug, Default)]
pub struct Rule {
    /// Formatted as `HTTPRoute NAMESPACE/NAME` or `Ingress NAMESPACE/NAME`.
    pub route: Arc<str>,
    /// The rule's name or index, or for an Ingress its host and path.
    pub name: String,
    /// Why the rule answers every request with 500.
    pub fault: Option<String>,
    pub policies: Policies,
    pub backends: SmallVec<[WeightedBackend; 1]>,
    pub timeouts: Timeouts,
    pub retry: Option<Box<Retry>>,
    /// A request with a longer body gets 413.
    pub body_limit: Option<u64>,
    pub affinity: Option<Arc<Affinity>>,
    /// Requests for which this has the same value go to the same endpoint.
    pub balance_by: Option<Arc<Template>>,
    /// Selects the requests that go to the second backend, whatever the weights.
    pub canary: Option<Arc<Canary>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    /// For all attempts together, and the response's body.
    pub request: Option<Duration>,
    /// The same for one attempt.
    pub backend: Option<Duration>,
    pub stalls: Stalls,
}

/// How long a backend may make no progress. Unlike a timeout, none of these ends a stream that flows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stalls {
    pub connect: Option<Duration>,
    pub send: Option<Duration>,
    pub read: Option<Duration>,
}

#[derive(Debug)]
pub struct WeightedBackend {
    pub weight: u32,
    pub policies: Policies,
    pub upstream: Arc<Upstream>,
}

/// Where a request goes.
#[derive(Clone, Copy, Debug)]
pub struct Choice<'a> {
    pub backend: &'a WeightedBackend,
    /// The position of the endpoint that the client's session names, or that its hash has chosen.
    pub pinned: Option<usize>,
}

impl Choice<'_> {
    pub fn is_pinned_to(&self, endpoint: &UpstreamEndpoint) -> bool {
        let endpoints = self.backend.upstream.endpoints.as_deref().unwrap_or_default();
        self.pinned.is_some_and(|position| endpoints[position].id == endpoint.id)
    }
}

impl Rule {
    /// Prefixes a refusal with the rule's name.
    pub fn name_in(&self, Refusal { status, cause }: Refusal) -> Refusal {
        Refusal::new(status, format!("{}, rule {}: {cause}", self.route, self.name))
    }

    /// Tells whether the rule denies some or all clients.
    pub fn is_guarded(&self) -> bool {
        self.fault.is_some() || self.policies.iter().any(|policy| policy.is_guard())
    }

    /// Checks a TLS stream's client, whose requests the proxy never sees.
    pub fn check_stream(&self, client: IpAddr) -> Result<(), Refusal> {
        self.check()?;
        let checked = self.policies.iter().try_for_each(|policy| policy.on_stream(client));
        checked.map_err(|refusal| self.name_in(refusal))
    }

    /// Fails for a rule that asks for something which kindlb does not do.
    pub fn check(&self) -> Result<(), Refusal> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(self.name_in(Refusal::internal(fault))))
    }

    /// Gives each backend its weight's share of the values of `random`.
    pub fn pick(&self, random: u64) -> Result<&WeightedBackend, Refusal> {
        let total: u64 = self.backends.iter().map(|backend| u64::from(backend.weight)).sum();
        let mut left = random.checked_rem(total).unwrap_or(0);
        for backend in &self.backends {
            match left.checked_sub(backend.weight.into()) {
                Some(rest) => left = rest,
                None => return Ok(backend),
            }
        }
        Err(self.name_in(Refusal::internal("it has no backend with a weight")))
    }

    /// The order is ingress-nginx's: affinity, the canary's header, its cookie, and then the weights.
    pub fn choose(&self, request: &RequestContext<'_>, random: u64) -> Result<Choice<'_>, Refusal> {
        let headers = &request.head.headers;
        let id = self.affinity.as_ref().and_then(|affinity| affinity.endpoint_id(request));
        let pinned_in = |backend: &WeightedBackend| {
            let id = id?;
            backend.upstream.endpoints.iter().flatten().position(|endpoint| endpoint.id == id)
        };
        let canary = self.canary.as_deref();
        let keeps_backend = id.is_some() && canary.is_none_or(|canary| !canary.ignores_affinity);
        let kept =
            self.backends.iter().find(|backend| keeps_backend && pinned_in(backend).is_some());
        let chosen = kept.or_else(|| self.backends.get(usize::from(canary?.takes(headers)?)));
        let backend = chosen.map_or_else(|| self.pick(random), Ok)?;
        let by_hash = || by_hash(&self.balance_by.as_ref()?.fill(request), &backend.upstream);
        Ok(Choice { backend, pinned: pinned_in(backend).or_else(by_hash) })
    }
}

/// Rendezvous hashing: when an endpoint comes or goes, only its own keys move.
fn by_hash(key: &str, upstream: &Upstream) -> Option<usize> {
    let key = stable_hash(key);
    let endpoints = upstream.endpoints.iter().flatten().enumerate();
    endpoints
        .max_by_key(|(_, endpoint)| fingerprint((key, endpoint.id)))
        .map(|(position, _)| position)
}
