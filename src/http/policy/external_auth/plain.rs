//! Gateway API's `ExternalAuth` over HTTP: the service gets a like request, and says yes with 200.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderMap, HeaderName, Response, StatusCode};

use super::answer::{denial, remove_with_aliases};
use crate::http::{Head, Reply, RequestContext, Target, is_control_header};

#[derive(Clone, Debug)]
pub struct HttpAuth {
    /// This goes before the request's path, and has no final slash.
    pub path_prefix: String,
    /// The request's headers that the service gets, beside `Authorization`.
    pub sent: Vec<HeaderName>,
    /// The headers of the answer that the backend gets.
    pub passed_on: Vec<HeaderName>,
}

impl HttpAuth {
    pub(super) fn question(&self, request: &RequestContext<'_>, body: &Bytes) -> Head {
        let head = &request.head;
        let is_sent =
            |name| name == AUTHORIZATION || self.sent.contains(name) && !is_control_header(name);
        let sent = head.headers.iter().filter(|(name, _)| is_sent(*name));
        let mut headers =
            HeaderMap::from_iter(sent.map(|(name, value)| (name.clone(), value.clone())));
        headers.insert(CONTENT_LENGTH, body.len().into());
        let target = Target {
            path: format!("{}{}", self.path_prefix, head.target.path),
            ..head.target.clone()
        };
        head.for_sub_request(head.method.clone(), target, headers)
    }

    pub(super) fn heed(
        &self,
        answer: Response<Bytes>,
        request: &mut RequestContext<'_>,
    ) -> Result<(), Reply> {
        let (answer, body) = answer.into_parts();
        if answer.status != StatusCode::OK {
            return Err(denial(answer.status, answer.headers, body, request));
        }
        let headers = &mut request.head.headers;
        // The client's own go even if the service sets none.
        self.passed_on.iter().for_each(|name| remove_with_aliases(headers, name));
        for (name, value) in answer.headers.iter().filter(|(name, _)| self.passed_on.contains(name))
        {
            headers.append(name, value.clone());
        }
        Ok(())
    }
}
