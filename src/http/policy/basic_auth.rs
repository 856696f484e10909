//! HTTP's basic authentication, RFC 7617.

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;

use super::{Policy, Verdict, later, now};
use crate::http::headers::name_and_password;
use crate::http::{Refusal, Reply, RequestContext, Users};

#[derive(Debug)]
pub struct BasicAuth {
    pub realm: String,
    pub users: Users,
}

/// Answers 401. `parameters` follow the realm in the challenge.
pub(super) fn challenge(
    request: &mut RequestContext<'_>,
    scheme: &str,
    realm: &str,
    parameters: &str,
) -> Reply {
    let quoted = realm.replace('\\', "\\\\").replace('"', "\\\"");
    let value = format!("{scheme} realm=\"{quoted}\"{parameters}").parse().ok();
    request.notes_mut().for_response.extend(value.map(|value| (WWW_AUTHENTICATE, value)));
    Refusal::new(StatusCode::UNAUTHORIZED, "it needs a user's name and password").into()
}

impl Policy for BasicAuth {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let refuse = |request| Err(challenge(request, "Basic", &self.realm, ""));
        match name_and_password(&request.head.headers) {
            None => now(refuse(request)),
            Some((name, password)) if self.users.has_verified(&name, &password) => now(Ok(())),
            Some((name, password)) => later(async move {
                if self.users.verify(&name, &password, request.transport).await {
                    Ok(())
                } else {
                    refuse(request)
                }
            }),
        }
    }

    fn is_guard(&self) -> bool {
        true
    }
}
