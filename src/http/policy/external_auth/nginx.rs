//! `auth_request`, as ingress-nginx sets it up for `auth-url`.

use bytes::Bytes;
use http::header::{SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderName, Method, Response, StatusCode, Uri};

use super::answer::{DENIED, failure};
use crate::http::policy::headers::adopt_host;
use crate::http::policy::{LoopGuard, TemplateEdit, forwarded};
use crate::http::template::Scope;
use crate::http::{Head, Refusal, Reply, RequestContext, Target, Template};

#[derive(Clone, Debug)]
pub struct NginxAuth {
    pub url: Template,
    pub method: Method,
    /// These make the client's headers into those of the question.
    pub headers: Vec<TemplateEdit>,
    /// Where a client is sent if the answer is 401.
    pub sign_in: Option<Template>,
}

impl NginxAuth {
    pub(super) fn question(&self, request: &RequestContext<'_>) -> Result<Head, Reply> {
        let invalid = || failure("has a URL that is invalid for this request");
        let url: Uri = self.url.fill(request).parse().map_err(|_| invalid())?;
        // ingress-nginx leaves the port out of the Host.
        let authority = url.host().and_then(|host| host.parse().ok()).ok_or_else(invalid)?;
        let target = Target {
            authority,
            path: url.path().to_owned(),
            query: url.query().map(str::to_owned),
        };
        let mut headers = forwarded::for_sub_request(request);
        for edit in &self.headers {
            edit.apply(edit.value(Scope::default(), request), &mut headers);
        }
        let mut head = request.head.for_sub_request(self.method.clone(), target, headers);
        adopt_host(&mut head);
        LoopGuard::note_pass(&mut head.headers)?;
        Ok(head)
    }

    pub(super) fn heed(
        &self,
        answer: Response<Bytes>,
        request: &mut RequestContext<'_>,
    ) -> Result<(), Reply> {
        let (answer, _) = answer.into_parts();
        let mut pass_to_client = |name: HeaderName| {
            for value in answer.headers.get_all(&name) {
                request.notes_mut().for_response.push((name.clone(), value.clone()));
            }
        };
        pass_to_client(SET_COOKIE);
        if answer.status == StatusCode::UNAUTHORIZED {
            pass_to_client(WWW_AUTHENTICATE);
        }
        match (answer.status, &self.sign_in) {
            (status, _) if status.is_success() => {
                request.notes_mut().auth_headers = answer.headers;
                Ok(())
            }
            (StatusCode::UNAUTHORIZED, Some(page)) => {
                Err(page.redirect(StatusCode::FOUND, request))
            }
            (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                Err(Refusal::new(status, DENIED).into())
            }
            (status, _) => Err(failure(&format!("answers {status}, and not 2xx, 401 or 403"))),
        }
    }
}
