//! The annotations for certificates of clients, and for TLS to the backend.

use std::sync::Arc;

use super::fetcher::Fetcher;
use super::reader::Reader;
use super::snippet::Snippet;
use super::values;
use crate::http::policy::{CertificateNeed, ClientCertificate};
use crate::http::{BackendCheck, ClientTls, PatternSyntax};
use crate::model::{Authorities, DataSourceKind, KeyPair, fingerprint};

/// What `auth-tls-*` ask of a host's clients.
#[derive(Clone)]
pub struct ClientAuth {
    pub authorities: Authorities,
    /// The host adds its redirect to HTTPS.
    pub guard: ClientCertificate,
}

impl ClientAuth {
    pub fn read(reader: &mut Reader<'_>, fetcher: &mut Fetcher<'_, '_>) -> Option<Self> {
        // As in ingress-nginx, any other word leaves the check on, even "false".
        let needs = [
            ("on", Some(CertificateNeed::Valid)),
            ("optional", Some(CertificateNeed::ValidOrNone)),
            ("optional_no_ca", Some(CertificateNeed::Any)),
            ("off", None),
        ];
        let need = reader.read("auth-tls-verify-client", |value| values::one_of(value, &needs));
        let need = need.unwrap_or(Some(CertificateNeed::Valid));
        let subject = reader.guard("auth-tls-match-cn", |text| {
            fetcher.patterns.get(PatternSyntax::Pcre, "", text, "")
        });
        let error_page = reader.read("auth-tls-error-page", values::location);
        let passes_certificate = reader.is_on("auth-tls-pass-certificate-to-upstream");
        let authorities = reader
            .guard("auth-tls-secret", |name| need.map(|_| authorities(name, fetcher)).transpose());
        let (authorities, need) = (authorities??, need?);
        let (check, redirect) = (fingerprint(&authorities), None);
        let guard =
            ClientCertificate { check, need, subject, error_page, passes_certificate, redirect };
        Some(Self { authorities, guard })
    }
}

fn authorities(name: &str, fetcher: &mut Fetcher<'_, '_>) -> Result<Authorities, String> {
    let source = fetcher.own(DataSourceKind::Secret, name)?;
    if fetcher.entries(&source)?.contains_key("ca.crl") {
        return Err(format!(
            "{source} has a ca.crl, and kindlb does not check for revoked certificates"
        ));
    }
    fetcher.get(&source, |data| &data.authorities)
}

/// What `proxy-ssl-*` ask of the connections to a backend that has TLS.
#[derive(Clone, Default)]
pub struct BackendTls {
    /// Without a name the backend's own is used.
    name: Option<String>,
    sends_name: Option<bool>,
    check: Option<BackendCheck>,
    identity: Option<KeyPair>,
}

impl BackendTls {
    pub fn read(reader: &mut Reader<'_>, fetcher: &mut Fetcher<'_, '_>) -> Option<Self> {
        let verifies = reader.guard("proxy-ssl-verify", values::switch) == Some(true);
        if verifies && !reader.has("proxy-ssl-secret") {
            reader.close(
                "proxy-ssl-verify",
                "it needs proxy-ssl-secret, the name of a Secret with a ca.crt",
            );
        }
        let secret = reader.guard("proxy-ssl-secret", |name| {
            let source = fetcher.own(DataSourceKind::Secret, name)?;
            let trusted = verifies.then(|| authorities(name, fetcher)).transpose()?;
            let check = trusted
                .map(|found| BackendCheck { authorities: Some(found), alt_names: Vec::new() });
            // A Secret with only authorities has no certificate to show.
            let has_certificate = fetcher.entries(&source)?.has_certificate;
            let identity =
                has_certificate.then(|| fetcher.get(&source, |data| &data.key_pair)).transpose()?;
            Ok((check, identity))
        });
        let name = reader.read("proxy-ssl-name", values::host);
        let sends_name = reader.read("proxy-ssl-server-name", values::switch);
        let is_used = secret.is_some() || name.is_some() || sends_name.is_some();
        let (check, identity) = secret.unwrap_or_default();
        is_used.then_some(Self { name, sends_name, check, identity })
    }

    /// As in nginx, the path's snippet comes before the annotations, and those before the host's snippet.
    pub fn for_backend(
        self,
        own_name: String,
        of_path: Option<&Snippet>,
        of_host: Option<&Snippet>,
    ) -> Arc<ClientTls> {
        let name_in = |snippet: Option<&Snippet>| snippet?.tls_name.clone();
        let switch_in = |snippet: Option<&Snippet>| snippet?.sends_tls_name;
        let name = name_in(of_path).or(self.name).or(name_in(of_host)).unwrap_or(own_name);
        let sends_name = switch_in(of_path).or(self.sends_name).or(switch_in(of_host));
        ClientTls::new(name, sends_name == Some(true), self.check, self.identity)
    }
}
