//! Has another backend make the page for an error, as ingress-nginx's `custom-http-errors` does.

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION};
use http::{HeaderMap, Method, Response, StatusCode};

use super::{Policy, forwarded};
use crate::http::{Callee, Part, Refusal, RequestContext, SubRequest, Target, Template};

#[derive(Debug)]
pub struct ErrorBackend {
    pub statuses: Vec<StatusCode>,
    /// Without one, the page is the proxy's own.
    pub callee: Option<Callee>,
}

impl ErrorBackend {
    /// Returns the headers that tell the backend which request has failed, except for `X-Code`.
    pub fn descriptions() -> [(&'static str, Template); 6] {
        [
            ("x-format", Part::Header(ACCEPT.to_string())),
            ("x-original-uri", Part::RequestUri),
            ("x-namespace", Part::Namespace),
            ("x-ingress-name", Part::RouteName),
            ("x-service-name", Part::ServiceName),
            ("x-service-port", Part::ServicePort),
        ]
        .map(|(name, part)| (name, Template(vec![part])))
    }

    fn headers(request: &RequestContext<'_>, status: StatusCode) -> HeaderMap {
        let mut headers = forwarded::for_sub_request(request);
        // After a failed login this has a mistyped password.
        headers.remove(AUTHORIZATION);
        headers.insert("x-code", status.as_u16().into());
        for (name, value) in Self::descriptions() {
            match value.fill(request).parse() {
                Ok(value) => headers.insert(name, value),
                Err(_) => headers.remove(name),
            };
        }
        headers
    }
}

impl Policy for ErrorBackend {
    fn on_error<'a>(
        &'a self,
        request: &'a RequestContext<'_>,
        status: StatusCode,
    ) -> Option<BoxFuture<'a, Result<Response<Bytes>, Refusal>>> {
        if !self.statuses.contains(&status) {
            return None;
        }
        let Some(callee) = &self.callee else {
            let cause =
                format!("the answer is {status}, and it has no default-backend for that page");
            return Some(Box::pin(std::future::ready(Err(Refusal::new(status, cause)))));
        };
        let head = &request.head;
        let authority = head.host.as_bytes().try_into().unwrap_or(head.target.authority.clone());
        let target = Target { authority, path: "/".to_owned(), query: head.target.query.clone() };
        let head = head.for_sub_request(Method::GET, target, Self::headers(request, status));
        let asking = SubRequest { callee, head, body: Bytes::new(), timeout: None };
        Some(request.transport.sub_request(asking))
    }
}
