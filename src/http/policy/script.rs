//! nginx's directives `rewrite` and `return`, which run in the order in which they are written.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::{Policies, Policy, Verdict, later, now, rewrite};
use crate::http::template::Scope;
use crate::http::{Pattern, Refusal, Reply, RequestContext, Template, path};

#[derive(Clone, Debug)]
pub enum Step {
    Rewrite { pattern: Pattern, to: Template, then: AfterRewrite },
    Redirect(StatusCode, Template),
    Respond(StatusCode, Option<Template>),
}

impl Step {
    pub fn refuses(&self) -> bool {
        matches!(self, Self::Respond(status, _) if status.as_u16() >= 400)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterRewrite {
    /// The next step runs, and in the end the request is matched again.
    Continue,
    /// The request is matched again at once.
    Last,
    /// The request stays with its rule.
    Break,
    Redirect(StatusCode),
}

#[derive(Debug)]
pub struct Script {
    pub steps: Vec<Step>,
    /// The type of a body that it responds with.
    pub content_type: HeaderValue,
    /// A host's script runs once, before any rule's, and each of its rewrites has the request matched again.
    pub is_for_host: bool,
    /// The rule's other redirects and rewrites. A step that ends the script skips them too.
    pub rest: Policies,
}

impl Script {
    /// Returns whether the rest is to run.
    fn run(&self, request: &mut RequestContext<'_>) -> Result<bool, Reply> {
        let mut is_rewritten = false;
        for step in &self.steps {
            let (pattern, to, then) = match step {
                Step::Rewrite { pattern, to, then } => (pattern, to, *then),
                Step::Redirect(status, to) => return Err(to.redirect(*status, request)),
                Step::Respond(status, body) => {
                    return Err(self.respond(*status, body.as_ref(), request));
                }
            };
            let decoded = path::decode(&request.head.target.path).map_err(Refusal::bad_request)?;
            let Some(captures) = pattern.captures(&decoded.bytes)? else { continue };
            let filled =
                to.fill_in(Scope { captures: Some(&captures), ..Scope::default() }, request);
            let redirect =
                if let AfterRewrite::Redirect(status) = then { Some(status) } else { None };
            rewrite::rewrite(&filled, redirect, request)?;
            match then {
                AfterRewrite::Break if !self.is_for_host => return Ok(false),
                AfterRewrite::Continue => is_rewritten = true,
                _ => return Err(Reply::Reroute),
            }
        }
        if is_rewritten { Err(Reply::Reroute) } else { Ok(true) }
    }

    fn respond(
        &self,
        status: StatusCode,
        body: Option<&Template>,
        request: &RequestContext<'_>,
    ) -> Reply {
        if body.is_none() && status.as_u16() >= 400 {
            return Refusal::new(status, "its snippet returns this status").into();
        }
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, self.content_type.clone())]);
        Reply::new(status, headers, body.map_or(Bytes::new(), |body| body.fill(request).into()))
    }
}

impl Policy for Script {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        if self.is_for_host && request.head.reroutes > 0 {
            return now(Ok(()));
        }
        match self.run(request) {
            Ok(true) if !self.rest.is_empty() => later(async {
                for policy in &self.rest {
                    policy.on_request(request).await?;
                }
                Ok(())
            }),
            outcome => now(outcome.map(drop)),
        }
    }

    /// `return 403` keeps clients out, and a host's rewrites must apply to all its rules.
    fn is_guard(&self) -> bool {
        self.is_for_host || self.steps.iter().any(Step::refuses)
    }

    fn always_redirects(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Redirect(..)))
    }
}

/// Answers the requests of a host that no rule matches.
#[derive(Debug)]
pub struct NotFound;

impl Policy for NotFound {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let cause = format!("no path matches {} {}", request.head.method, request.head.target.path);
        now(Err(Refusal::new(StatusCode::NOT_FOUND, cause).into()))
    }
}
