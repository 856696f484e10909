//! A client's TLS certificate, in the terms of nginx's variables.

use base64::prelude::{BASE64_STANDARD, Engine};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::name::Name;

#[derive(Debug)]
pub struct PeerCertificate {
    /// The [check](super::ServerTls::client_check) that the handshake was made under.
    pub check: u64,
    /// Why the listener's authorities do not vouch for it, if they do not.
    pub why_invalid: Option<String>,
    /// The two names are written as RFC 2253 has it, and are empty if they cannot be read.
    pub subject: String,
    pub issuer: String,
    pub pem: String,
}

impl PeerCertificate {
    pub fn new(der: &[u8], check: u64, why_invalid: Option<String>) -> Self {
        let parsed = CertificateInner::<Raw>::from_der(der).ok();
        let names = parsed.as_ref().map(CertificateInner::tbs_certificate);
        let (subject, issuer) = names
            .map(|names| (written(names.subject()), written(names.issuer())))
            .unwrap_or_default();
        let lines: String =
            der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        let pem = format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
        Self { check, why_invalid, subject, issuer, pem }
    }
}

/// OpenSSL has another label for the e-mail address.
fn written(name: &Name) -> String {
    let text = format!(",{name}").replace(",EMAIL=", ",emailAddress=");
    text[1..].to_owned()
}
