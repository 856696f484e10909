//! The TLS configurations that the tables call for, and the ClientHello that chooses between them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{Accepted, Acceptor, ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use tokio::io::AsyncReadExt;

use tokio_rustls::server::{StartHandshake, TlsStream};

use super::issuing::Issuing;
use super::socket::Socket;
use super::verify::{BackendVerifier, ClientVerifier};
use crate::authority::Authority;
use crate::http::{ClientTls, Handling, PeerCertificate, PortTable, ServerTls};
use crate::model::{KeyPair, SELF_SIGNED_NAME, crypto, fingerprint, normal_host};
use crate::task::Shared;

/// Each certificate renewal adds a configuration. Above this number, unused ones are evicted.
const MOST_CONFIGS: usize = 1024;
const MAX_HELLO_BYTES: usize = 64 * 1024;

/// Caches configurations across tables, because they hold the resumable sessions, and the self-signed
/// certificate that a browser may have been told to accept.
#[derive(Default)]
pub struct Configs {
    servers: Shared<HashMap<u64, Arc<ServerConfig>>>,
    clients: Shared<HashMap<u64, Arc<ClientConfig>>>,
    /// These judge a client after a handshake that admits anyone.
    verifiers: Shared<HashMap<u64, Arc<ClientVerifier>>>,
    issuing: OnceLock<Arc<Issuing>>,
}

fn cached<T>(
    cache: &Shared<HashMap<u64, Arc<T>>>,
    key: u64,
    make: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    if let Some(config) = cache.lock().get(&key) {
        return Ok(config.clone());
    }
    // Build outside the lock: it can take milliseconds.
    let config = Arc::new(make()?);
    Ok(cache.lock().entry(key).or_insert(config).clone())
}

impl Configs {
    pub fn sign_with(&self, authority: Arc<Authority>) {
        self.issuing.get_or_init(|| Arc::new(Issuing::new(authority)));
    }

    pub fn keep_only<'a>(&self, tables: impl Iterator<Item = &'a PortTable>) {
        let mut clients = self.clients.lock();
        if clients.len() > MOST_CONFIGS {
            clients.clear();
        }
        drop(clients);
        self.verifiers.lock().clear();
        if self.servers.lock().len() <= MOST_CONFIGS {
            return;
        }
        let listeners = tables.flat_map(|table| table.listeners.values());
        let in_use = listeners.filter_map(|listener| match listener {
            Handling::Https(tls, _) => Some((tls, true)),
            Handling::Terminate(tls, _) => Some((tls, false)),
            Handling::Http(_) | Handling::Passthrough(_) | Handling::Broken(_) => None,
        });
        let keys = |(tls, is_http)| [false, true].map(|issues| fingerprint((tls, is_http, issues)));
        let in_use: HashSet<u64> = in_use.flat_map(keys).collect();
        self.servers.lock().retain(|key, _| in_use.contains(key));
    }

    /// `served` is the server name, if some rule is for that host.
    pub fn server(
        &self,
        tls: &ServerTls,
        is_http: bool,
        served: Option<&str>,
    ) -> Result<Arc<ServerConfig>> {
        let issuing = self.issuing.get().filter(|issuing| {
            tls.self_signed.is_some() && served.is_some_and(|it| issuing.authority.root.covers(it))
        });
        cached(&self.servers, fingerprint((tls, is_http, issuing.is_some())), || {
            let verifier = match &tls.client_authorities {
                Some(authorities) => Arc::new(ClientVerifier::new(authorities, tls.admits_anyone)?),
                None => WebPkiClientVerifier::no_client_auth(),
            };
            let resolver: Arc<dyn ResolvesServerCert> = match (issuing, &tls.self_signed) {
                (Some(issuing), _) => issuing.clone(),
                (None, Some(host)) => Arc::new(Certificates(vec![self_signed(host)?])),
                (None, None) => Arc::new(Certificates(tls.certificates.clone())),
            };
            let mut config = ServerConfig::builder_with_provider(crypto())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(resolver);
            // Each ticket costs both ends time, and a resumed connection gets a new one anyway.
            config.send_tls13_tickets = 1;
            if is_http {
                config.alpn_protocols =
                    vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
            }
            Ok(config)
        })
    }

    /// Describes the chain that a client has shown to a listener with these settings.
    pub fn judge(&self, tls: &ServerTls, chain: &[CertificateDer<'_>]) -> Option<PeerCertificate> {
        let ((leaf, intermediates), authorities) =
            chain.split_first().zip(tls.client_authorities.as_ref())?;
        let verify = || {
            let verifier = cached(&self.verifiers, tls.client_check, || {
                ClientVerifier::new(authorities, false)
            })?;
            anyhow::Ok(verifier.verify_client_cert(leaf, intermediates, UnixTime::now())?)
        };
        let why_invalid = tls.admits_anyone.then(verify).and_then(Result::err);
        let why_invalid = why_invalid.map(|error| error.to_string());
        Some(PeerCertificate::new(leaf, tls.client_check, why_invalid))
    }

    pub fn client(&self, tls: &ClientTls, is_http2: bool) -> Result<Arc<ClientConfig>> {
        cached(&self.clients, fingerprint((tls.id, is_http2)), || {
            let verifier = Arc::new(BackendVerifier::new(tls.check.as_ref()));
            let builder = ClientConfig::builder_with_provider(crypto())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(verifier);
            let mut config = match &tls.identity {
                Some(pair) => builder
                    .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.0.clone()))),
                None => builder.with_no_client_auth(),
            };
            config.enable_sni = tls.sends_server_name;
            config.alpn_protocols = Vec::from_iter(is_http2.then(|| b"h2".to_vec()));
            Ok(config)
        })
    }
}

/// The common name identifies kindlb in a browser's warning.
fn self_signed(host: &str) -> Result<KeyPair> {
    let key = rcgen::KeyPair::generate()?;
    let mut params = rcgen::CertificateParams::new([host.to_owned()])?;
    params.distinguished_name.push(rcgen::DnType::CommonName, SELF_SIGNED_NAME);
    let chain = vec![params.self_signed(&key)?.into()];
    Ok(KeyPair(Arc::new(CertifiedKey::from_der(chain, key.into(), &crypto())?)))
}

/// One listener's certificates.
#[derive(Debug)]
struct Certificates(Vec<KeyPair>);

impl ResolvesServerCert for Certificates {
    /// Among the certificates whose signature scheme the client supports, prefers one that matches the SNI
    /// name.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let [only] = &self.0[..] {
            return Some(only.0.clone());
        }
        let has_name = |pair: &&KeyPair| hello.server_name().is_some_and(|name| pair.is_for(name));
        let mut usable = self
            .0
            .iter()
            .filter(|pair| pair.0.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.clone().find(has_name).or_else(|| usable.next()).map(|pair| pair.0.clone())
    }
}

/// The first message of a TLS client, which has not been answered yet.
pub struct Hello {
    accepted: Box<Accepted>,
    /// The bytes read so far, which passthrough replays to the backend.
    pub bytes: Vec<u8>,
}

impl Hello {
    pub async fn read(stream: &mut Socket) -> Result<Self> {
        let (mut acceptor, mut bytes) = (Box::<Acceptor>::default(), Vec::new());

        // On the heap, the buffers are freed after the handshake. In the future they would last as long as
        // the connection.
        let mut chunk = vec![0; 2048];
        while bytes.len() < MAX_HELLO_BYTES {
            let length = stream.read(&mut chunk).await?;
            let mut unparsed = &chunk[..length];
            ensure!(length > 0, "the client has closed the connection");
            bytes.extend_from_slice(unparsed);
            while !unparsed.is_empty() {
                acceptor.read_tls(&mut unparsed)?;
            }
            if let Some(accepted) = acceptor.accept().map_err(|(error, _alert)| error)? {
                return Ok(Self { accepted: Box::new(accepted), bytes });
            }
        }
        bail!("it is longer than {MAX_HELLO_BYTES} bytes")
    }

    /// Empty if the client sent no SNI.
    pub fn server_name(&self) -> String {
        normal_host(self.accepted.client_hello().server_name().unwrap_or_default())
    }

    /// The stream is over a kilobyte, and each enclosing future would reserve space for a copy while the
    /// connection lasts. So the stream and the handshake are boxed.
    pub async fn accept(
        self,
        stream: Socket,
        config: Arc<ServerConfig>,
    ) -> io::Result<Box<TlsStream<Socket>>> {
        let handshake =
            Box::pin(StartHandshake::from_parts(*self.accepted, stream).into_stream(config));
        handshake.await.map(Box::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::{HostMap, Hostname};
    use crate::model::{Owner, ProxiedPort};

    #[test]
    fn a_self_signed_certificate_stays_however_many_others_come_and_go() {
        let tls = |host: &str| ServerTls { self_signed: Some(host.into()), ..ServerTls::default() };
        let mut listeners = HostMap::default();
        listeners.get_or_insert(&Hostname::default(), || {
            Handling::Terminate(tls("shop.test"), HostMap::default())
        });
        let port = ProxiedPort { owner: Owner::of_all_ingresses("kind"), number: 443 };
        let table = PortTable {
            port,
            is_tls: true,
            listeners,
            route_names: Default::default(),
            shared_routes: None,
            awaits_secrets: false,
        };

        let configs = Configs::default();
        let first = configs.server(&tls("shop.test"), false, None).unwrap();
        for number in 0..=MOST_CONFIGS {
            configs.server(&tls(&format!("host-{number}.test")), false, None).unwrap();
        }
        configs.keep_only([&table].into_iter());
        assert!(Arc::ptr_eq(&first, &configs.server(&tls("shop.test"), false, None).unwrap()));
        assert_eq!(configs.servers.lock().len(), 1);
    }
}
