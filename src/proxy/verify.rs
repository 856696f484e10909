//! The checks of certificates that rustls does not have: a BackendTLSPolicy's, none at all, and `AllowInsecureFallback`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use crate::model::Authorities;
use crate::model::gateway::AltName;
use crate::plan::routing::BackendCheck;

#[derive(Debug)]
pub struct BackendVerifier {
    /// Without this nothing is checked, as in ingress-nginx. Not even a signature, because that
    /// would refuse the X.509 v1 certificates that nginx takes.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    authorities: Authorities,
    roots: RootCertStore,
    alt_names: Vec<AltName>,
}

impl BackendVerifier {
    pub fn new(check: Option<&BackendCheck>, provider: &CryptoProvider) -> Self {
        let of_this_machine = || Authorities(rustls_native_certs::load_native_certs().certs.into());
        let trust = check.map(|check| {
            let authorities = check.authorities.clone().unwrap_or_else(of_this_machine);
            Trust { roots: authorities.roots(), authorities, alt_names: check.alt_names.clone() }
        });
        Self { trust, algorithms: provider.signature_verification_algorithms }
    }
}

fn has_name(leaf: &CertificateDer<'_>, wanted: &AltName) -> bool {
    let Ok(leaf) = webpki::EndEntityCert::try_from(leaf) else { return false };
    match (wanted.r#type.as_str(), &wanted.hostname, &wanted.uri) {
        ("Hostname", Some(hostname), _) => match ServerName::try_from(hostname.as_str()) {
            Ok(name) => leaf.verify_is_valid_for_subject_name(&name).is_ok(),
            // A wildcard is no server name, and must stand in the certificate as it is.
            Err(_) => leaf.valid_dns_names().any(|name| name.eq_ignore_ascii_case(hostname)),
        },
        ("URI", _, Some(uri)) => leaf.valid_uri_names().any(|name| name == uri),
        _ => false,
    }
}

impl ServerCertVerifier for BackendVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let chain = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &trust.roots,
            intermediates,
            now,
            self.algorithms.all,
        );
        // `openssl req -x509` makes one certificate that is both the authority and the server's.
        // webpki refuses that, and only after it has checked the dates.
        let is_an_authority = |error: &Error| {
            let Error::InvalidCertificate(CertificateError::Other(other)) = error else {
                return false;
            };
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        };
        if !chain.as_ref().is_err_and(is_an_authority) {
            chain?;
        } else if !trust.authorities.0.iter().any(|authority| authority == leaf) {
            return Err(CertificateError::UnknownIssuer.into());
        }

        if trust.alt_names.is_empty() {
            verify_server_name(&parsed, server_name)?;
        } else if !trust.alt_names.iter().any(|wanted| has_name(leaf, wanted)) {
            return Err(Error::General(
                "the certificate has none of the policy's subjectAltNames".to_owned(),
            ));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Some(_) => verify_tls12_signature(message, leaf, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Some(_) => verify_tls13_signature(message, leaf, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Asks for a certificate as the verifier in it would, and admits a client with any or none.
#[derive(Debug)]
pub struct AnyClient(pub Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
