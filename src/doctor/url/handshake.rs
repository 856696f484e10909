//! A TLS handshake that accepts any certificate, so that the certificate and the app can be judged apart.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rustls::AlertDescription::{BadCertificate, CertificateRequired, HandshakeFailure};
use rustls::client::ResolvesClientCert;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::model::crypto;
use crate::proxy::BackendVerifier;

/// The request that follows carries no secret, and goes only to one of kindlb's sockets.
#[derive(Debug, Default)]
pub struct Handshake {
    was_asked_for_certificate: AtomicBool,
}

impl Handshake {
    pub async fn run<S: AsyncRead + AsyncWrite + Unpin>(
        self: Arc<Self>,
        host: &str,
        stream: S,
    ) -> Result<TlsStream<S>> {
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(BackendVerifier::new(None)))
            .with_client_cert_resolver(self);
        let name = ServerName::try_from(host.to_owned())?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
    }

    /// Tells whether the server has ended the connection for want of a client certificate. A server
    /// that asks for one may also do without, so only its alert shows that. TLS 1.2 has no special one.
    pub fn lacked_certificate(&self, error: &anyhow::Error) -> bool {
        let mut of_tls = error
            .chain()
            .filter_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
        let is_refusal = |error: &Error| {
            matches!(
                error,
                Error::AlertReceived(CertificateRequired | BadCertificate | HandshakeFailure)
            )
        };
        self.was_asked_for_certificate.load(Ordering::Relaxed) && of_tls.any(is_refusal)
    }
}

impl ResolvesClientCert for Handshake {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked_for_certificate.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
