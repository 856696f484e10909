//! HTTP's basic authentication, RFC 7617.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};

use super::{Policy, Verdict, later, now};
use crate::http::{Refusal, Reply, RequestContext, Users};

#[derive(Debug)]
pub struct BasicAuth {
    pub realm: String,
    pub users: Users,
}

/// Returns what follows this scheme in the header `Authorization`.
pub(super) fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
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

fn name_and_password(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut name = STANDARD_PAD_INDIFFERENT.decode(credentials(headers, "Basic")?).ok()?;
    let password = name.split_off(name.iter().position(|byte| *byte == b':')? + 1);
    name.pop();
    Some((name, password))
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
