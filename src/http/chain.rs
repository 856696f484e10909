//! One request on its way through the policies of its rule and of its backend.

use http::header::ORIGIN;
use http::response;

use super::{Choice, Connection, Head, Matched, Reply, RequestContext, Rule, Transport};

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
        let path_match = &matched.entry.condition.path;
        let origin = head.headers.get(ORIGIN).cloned();
        let request = RequestContext { connection, transport, path_match, head, origin };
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
        let choice = rule.choose(&request.head.headers, random)?;
        self.choice = Some(choice);
        for policy in &choice.backend.policies {
            policy.on_request(request).await.map_err(|reply| named(rule, reply))?;
        }
        Ok(choice)
    }

    /// Applies the same policies to the response, even one that the proxy generated.
    pub fn edit_response(&self, response: &mut response::Parts) {
        let of_backend = self.choice.iter().flat_map(|choice| &choice.backend.policies);
        for policy in self.rule().policies.iter().chain(of_backend) {
            policy.on_response(&self.request, response);
        }
    }
}

fn named(rule: &Rule, reply: Reply) -> Reply {
    match reply {
        Reply::Refusal(refusal) => rule.name_in(refusal).into(),
        Reply::Empty(..) => reply,
    }
}
