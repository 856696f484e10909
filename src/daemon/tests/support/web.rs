//! A client of the proxy, which runs in real time on threads of its own. The test's clock stands
//! still during a request.
//!
//! The fake kernel leads to no pod, so a test asks only for routes whose Service has none.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use serde_json::{Value, json};

use super::{World, until};
use crate::model::crypto;

/// A self-signed certificate for one host.
pub struct Certificate {
    host: String,
    der: CertificateDer<'static>,
    key: Vec<u8>,
}

impl Certificate {
    pub fn new(host: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        Self {
            host: host.into(),
            der: made.cert.der().clone(),
            key: made.signing_key.serialize_der(),
        }
    }

    pub fn secret(&self) -> Value {
        let pem = |label: &str, der: &[u8]| {
            let base64 = json!(ByteString(der.to_vec()));
            let base64 = base64.as_str().unwrap();
            ByteString(format!("-----BEGIN {label}-----\n{base64}\n-----END {label}-----\n").into())
        };
        let (certificate, key) = (pem("CERTIFICATE", &self.der), pem("PRIVATE KEY", &self.key));
        json!({"type": "kubernetes.io/tls", "data": {"tls.crt": certificate, "tls.key": key}})
    }
}

impl World {
    /// Connects to the socket of the proxy that the kernel leads to.
    fn connect(&self, address: IpAddr, port: u16) -> Option<TcpStream> {
        let socket = *self.kernel.backends(address, port).first()?;
        assert!(socket.ip().is_loopback(), "{socket} is not the proxy's");
        let stream = TcpStream::connect(socket).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        Some(stream)
    }

    /// Returns the whole response to a request for `/` on port 80, or nothing if that is closed.
    pub fn get(&self, address: IpAddr, host: &str) -> String {
        let mut response = String::new();
        if let Some(mut stream) = self.connect(address, 80) {
            write!(stream, "GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
            stream.read_to_string(&mut response).unwrap();
        }
        response
    }

    /// Waits until requests for the host are routed to the Service, which the proxy's 503 names.
    pub async fn until_routed(&self, address: IpAddr, host: &str, service: &str) {
        until(&format!("{host} is routed to {service}"), || {
            let response = self.get(address, host);
            response.starts_with("HTTP/1.1 503") && response.contains(&format!("/{service}"))
        })
        .await;
    }

    pub async fn until_unrouted(&self, address: IpAddr, host: &str) {
        let is_unknown = || self.get(address, host).starts_with("HTTP/1.1 404");
        until(&format!("{host} gets 404"), is_unknown).await;
    }

    /// Tells whether a client that trusts only this certificate completes a handshake on port 443.
    pub fn presents(&self, address: IpAddr, certificate: &Certificate) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der.clone()).unwrap();
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let host = certificate.host.clone().try_into().unwrap();
        let mut client = ClientConnection::new(Arc::new(config), host).unwrap();
        self.connect(address, 443).is_some_and(|mut stream| client.complete_io(&mut stream).is_ok())
    }
}
