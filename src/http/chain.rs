//! One request on its way through the policies of its rule and of its backend.

use bytes::Bytes;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use http::header::ORIGIN;
use http::{HeaderMap, Response, StatusCode, response};

use super::{
    Choice, Connection, Head, Matched, Refusal, Reply, RequestContext, Rule, Transport,
    UpstreamEndpoint,
};

pub struct PolicyChain<'a> {
    pub request: RequestContext<'a>,
    matched: &'a Matched,
    /// `None` until the rule's policies have passed.
    choice: Option<Choice<'a>>,
}

impl<'a> PolicyChain<'a> {
    pub fn new(
        connection: &'a Connection,
        transport: &'a dyn Transport,
        matched: &'a Matched,
        head: Head,
    ) -> Self {
        let rule = &matched.entry.rule;
        let request = RequestContext {
            connection,
            transport,
            path_match: &matched.entry.condition.path,
            route: &rule.route,
            upstream: rule.backends.first().map(|backend| &*backend.upstream),
            origin: head.headers.get(ORIGIN).cloned(),
            head,
            notes: None,
        };
        Self { request, matched, choice: None }
    }

    pub fn rule(&self) -> &'a Rule {
        &self.matched.entry.rule
    }

    /// Applies the guards, then the rule's policies, and then those of the backend that `random` picks.
    pub async fn apply_policies(&mut self, random: u64) -> Result<Choice<'a>, Reply> {
        let (rule, request) = (self.rule(), &mut self.request);
        self.matched.check()?;
        for other in &self.matched.guards {
            for guard in other.policies.iter().filter(|policy| policy.is_guard()) {
                guard.on_request(request).await.map_err(|reply| named(other, reply))?;
            }
        }
        for policy in &rule.policies {
            policy.on_request(request).await.map_err(|reply| named(rule, reply))?;
        }
        let choice = rule.choose(request, random)?;
        self.choice = Some(choice);
        for policy in &choice.backend.policies {
            policy.on_request(request).await.map_err(|reply| named(rule, reply))?;
        }
        Ok(choice)
    }

    /// Edits the headers that `endpoint` has answered with, and keeps the client with that endpoint.
    pub fn edit_backend_response(&self, endpoint: &UpstreamEndpoint, headers: &mut HeaderMap) {
        let rule = self.rule();
        for policy in &rule.policies {
            policy.on_backend_response(&self.request, headers);
        }
        if let Some(affinity) = &rule.affinity
            && !self.choice.is_some_and(|choice| choice.is_pinned_to(endpoint))
        {
            affinity.pin_to(endpoint, &self.request, headers);
        }
    }

    /// Returns what a policy puts in the place of a response with this status.
    pub fn replace_error(
        &self,
        status: StatusCode,
    ) -> Option<BoxFuture<'_, Result<Response<Bytes>, Refusal>>> {
        let mut policies = self.rule().policies.iter();
        let replacing = policies.find_map(|policy| policy.on_error(&self.request, status))?;
        Some(Box::pin(replacing.map_err(|refusal| self.rule().name_in(refusal))))
    }

    /// Applies the same policies to the response, even one that the proxy generated.
    pub fn edit_response(&self, response: &mut response::Parts) {
        for (name, value) in self.request.notes.iter().flat_map(|notes| &notes.for_response) {
            response.headers.append(name, value.clone());
        }
        let of_backend = self.choice.iter().flat_map(|choice| &choice.backend.policies);
        for policy in self.rule().policies.iter().chain(of_backend) {
            policy.on_response(&self.request, response);
        }
    }
}

fn named(rule: &Rule, reply: Reply) -> Reply {
    match reply {
        Reply::Refusal(refusal) => rule.name_in(refusal).into(),
        Reply::Response(_) | Reply::Reroute => reply,
    }
}
