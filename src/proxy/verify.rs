//! Certificate verifiers that rustls lacks: for BackendTLSPolicy, unverified backends,
//! `AllowInsecureFallback`, and X.509 v1 clients.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::x509v1::{Certificate, has_signed};
use crate::http::BackendCheck;
use crate::model::gateway::AltName;
use crate::model::{Authorities, crypto, names_host};

#[derive(Debug)]
pub struct BackendVerifier {
    /// `None` disables verification, as in ingress-nginx. Even the handshake signature is skipped, because
    /// checking it would reject the X.509 v1 certificates that nginx accepts.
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
    pub fn new(check: Option<&BackendCheck>) -> Self {
        let of_this_machine = || Authorities(rustls_native_certs::load_native_certs().certs.into());
        let trust = check.map(|check| {
            let authorities = check.authorities.clone().unwrap_or_else(of_this_machine);
            Trust { roots: authorities.roots(), authorities, alt_names: check.alt_names.clone() }
        });
        Self { trust, algorithms: crypto().signature_verification_algorithms }
    }
}

fn has_name(leaf: &CertificateDer<'_>, wanted: &AltName) -> bool {
    match (wanted.r#type.as_str(), &wanted.hostname, &wanted.uri) {
        ("Hostname", Some(hostname), _) => names_host(leaf, hostname),
        ("URI", _, Some(uri)) => webpki::EndEntityCert::try_from(leaf)
            .is_ok_and(|leaf| leaf.valid_uri_names().any(|name| name == uri)),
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

#[derive(Debug)]
pub struct ClientVerifier {
    standard: Arc<dyn ClientCertVerifier>,
    roots: Arc<RootCertStore>,
    /// Requests a certificate, but accepts any or none.
    admits_anyone: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub fn new(authorities: &Authorities, admits_anyone: bool) -> anyhow::Result<Self> {
        let (roots, provider) = (Arc::new(authorities.roots()), crypto());
        let algorithms = provider.signature_verification_algorithms;
        let standard = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider);
        Ok(Self { standard: standard.build()?, roots, admits_anyone, algorithms })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.admits_anyone
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.admits_anyone {
            return Ok(ClientCertVerified::assertion());
        }
        let Ok(version_1) = Certificate::parse(leaf) else {
            return self.standard.verify_client_cert(leaf, intermediates, now);
        };
        version_1.verify(&self.roots, self.algorithms.all, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Ok(version_1) = Certificate::parse(leaf) else {
            return self.standard.verify_tls12_signature(message, leaf, signed);
        };
        let of_scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        if of_scheme.is_some_and(|(_, algorithms)| {
            has_signed(&version_1.public_key, algorithms, message, signed.signature())
        }) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Ok(version_1) = Certificate::parse(leaf) else {
            return self.standard.verify_tls13_signature(message, leaf, signed);
        };
        verify_tls13_signature_with_raw_key(
            message,
            &version_1.public_key,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
