//! Admits clients by their TLS certificates, and describes those to the backend.
//!
//! As in nginx the handshake succeeds in any case, so that a client can be told what is wrong.

use http::{HeaderMap, StatusCode};
use percent_encoding::utf8_percent_encode;

use super::{Policy, RedirectToHttps, Verdict, now};
use crate::http::template::ESCAPED_AS_ARGUMENT;
use crate::http::{
    ACME_CHALLENGES, PathMatch, Pattern, PeerCertificate, Refusal, Reply, RequestContext, Template,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateNeed {
    Valid,
    ValidOrNone,
    /// The backend judges it.
    Any,
}

#[derive(Clone, Debug)]
pub struct ClientCertificate {
    /// Only a certificate that was verified under this check of a listener counts.
    pub check: u64,
    pub need: CertificateNeed,
    /// The certificate's subject must match this.
    pub subject: Option<Pattern>,
    /// A client with a missing or invalid certificate is sent there.
    pub error_page: Option<Template>,
    pub passes_certificate: bool,
    /// Without this, requests that come without TLS are not checked.
    pub redirect: Option<RedirectToHttps>,
}

impl ClientCertificate {
    fn admit(&self, request: &mut RequestContext<'_>) -> Result<(), Reply> {
        let connection = request.connection;
        let shown = connection.certificate.as_deref().filter(|shown| shown.check == self.check);
        let cause = match (shown.map(|shown| &shown.why_invalid), self.need) {
            (None, CertificateNeed::Valid) if connection.scheme == "https" => {
                Some("it needs a client certificate".to_owned())
            }
            (Some(Some(cause)), CertificateNeed::Valid | CertificateNeed::ValidOrNone) => {
                Some(format!("the client certificate is refused: {cause}"))
            }
            _ => None,
        };
        match (cause, &self.error_page) {
            (Some(_), Some(page)) => return Err(page.redirect(StatusCode::FOUND, request)),
            (Some(cause), None) => return Err(Refusal::bad_request(cause).into()),
            (None, _) => {}
        }
        if let Some(wanted) = &self.subject
            && !wanted.is_match(shown.map_or("", |shown| &shown.subject).as_bytes())?
        {
            let cause = "the subject of the client certificate is not one that it admits";
            return Err(Refusal::new(StatusCode::FORBIDDEN, cause).into());
        }
        if connection.scheme == "https" {
            request.notes_mut().certificate_headers = self.describe(shown);
        }
        Ok(())
    }

    fn describe(&self, shown: Option<&PeerCertificate>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut set = |name: &'static str, value: &str| {
            value.parse().map(|value| headers.insert(name, value)).ok()
        };
        let Some(shown) = shown else {
            set("ssl-client-verify", "NONE");
            return headers;
        };
        let failure = shown.why_invalid.as_ref().map(|cause| format!("FAILED:{cause}"));
        set("ssl-client-verify", failure.as_deref().unwrap_or("SUCCESS"));
        set("ssl-client-subject-dn", &shown.subject);
        set("ssl-client-issuer-dn", &shown.issuer);
        if self.passes_certificate {
            set(
                "ssl-client-cert",
                &utf8_percent_encode(&shown.pem, ESCAPED_AS_ARGUMENT).to_string(),
            );
        }
        headers
    }
}

/// The rule's own path must be a challenge's too, or the app behind `/` could be reached by such a path.
fn is_for_acme(request: &RequestContext<'_>) -> bool {
    let written = match request.path_match {
        PathMatch::Exact(path) | PathMatch::Prefix(path) => path,
        PathMatch::Pattern(pattern) => &**pattern.text(),
        _ => "",
    };
    request.head.target.path.starts_with(ACME_CHALLENGES)
        && written.contains(ACME_CHALLENGES.trim_end_matches('/'))
}

impl Policy for ClientCertificate {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        now(match &self.redirect {
            Some(_) if request.connection.scheme != "https" && is_for_acme(request) => Ok(()),
            Some(redirect) if request.connection.scheme != "https" => Err(redirect.reply(request)),
            _ => self.admit(request),
        })
    }

    fn is_guard(&self) -> bool {
        true
    }
}
