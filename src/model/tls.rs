//! Certificates and keys, as they are read from a Secret or a ConfigMap.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, alg_id};
use rustls::sign::CertifiedKey;

/// The common name of the certificates that the proxy makes for hosts that have none.
pub const SELF_SIGNED_NAME: &str = "kindlb self-signed";
/// The self-signed certificate of a listener for any host is made out to this name.
pub const ANY_HOST: &str = "kindlb.invalid";
/// The common name of kindlb's own authority begins with this.
pub const AUTHORITY_NAME: &str = "kindlb authority";

/// ring builds with a C compiler alone, and the client for Kubernetes has it already.
#[expect(deprecated, reason = "it lacks only post-quantum key exchange, which no client requires")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(key: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    read.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("has no PEM certificate in {key}"))
}

/// A chain of certificates with its key. The chain alone tells one from another.
#[derive(Clone)]
pub struct KeyPair(pub Arc<CertifiedKey>);

impl KeyPair {
    pub(super) fn read(chain: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain = certificates("tls.crt", chain)?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "has no unencrypted PEM key in tls.key".to_owned())?;
        // Unlike rustls's own check, this reads X.509 v1 too, which `openssl x509 -req` makes.
        let leaf = webpki::anchor_from_trusted_cert(&chain[0])
            .map_err(|error| format!("has a tls.crt that cannot be parsed ({error})"))?;
        let public_key = leaf.subject_public_key_info;
        let key =
            crypto().key_provider.load_private_key(key).map_err(|_| unusable_key(&public_key))?;
        if key.public_key().is_some_and(|own| !own.ends_with(&public_key)) {
            return Err("has a tls.key that does not belong to its tls.crt".to_owned());
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }

    /// Returns the hosts and wildcards among its certificate's alternative names.
    pub fn hosts(&self) -> Vec<String> {
        let leaf = self.0.cert.first().and_then(|leaf| webpki::EndEntityCert::try_from(leaf).ok());
        leaf.iter().flat_map(|leaf| leaf.valid_dns_names()).map(str::to_ascii_lowercase).collect()
    }

    /// Tells whether its certificate names this host, which may be a wildcard.
    pub fn is_for(&self, host: &str) -> bool {
        self.0.cert.first().is_some_and(|leaf| names_host(leaf, host))
    }
}

pub fn names_host(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return false };
    match ServerName::try_from(host) {
        Ok(name) => certificate.verify_is_valid_for_subject_name(&name).is_ok(),
        // A wildcard is no server name, and must stand in the certificate as it is.
        Err(_) => certificate.valid_dns_names().any(|name| name.eq_ignore_ascii_case(host)),
    }
}

/// `public_key` is the certificate's, which begins with the identifier of its algorithm.
fn unusable_key(public_key: &[u8]) -> String {
    let others = [
        (alg_id::ECDSA_P521, "P-521"),
        (alg_id::ECDSA_P256K1, "secp256k1"),
        (alg_id::ED448, "Ed448"),
    ];
    let identifier = public_key.get(2..).unwrap_or_default();
    let what = match others.iter().find(|(known, _)| identifier.starts_with(known)) {
        Some((_, curve)) => format!("a key on the curve {curve}"),
        None => "a tls.key that cannot be used".to_owned(),
    };
    format!("has {what}; kindlb takes RSA 2048 to 4096, P-256, P-384 and Ed25519")
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyPair")
    }
}

impl PartialEq for KeyPair {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

impl Eq for KeyPair {}

impl Hash for KeyPair {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.cert.hash(state);
    }
}

/// The certificates that a peer's must lead to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Authorities(pub Arc<[CertificateDer<'static>]>);

impl Authorities {
    pub(super) fn read(pem: &[u8]) -> Result<Self, String> {
        let authorities = Self(certificates("ca.crt", pem)?.into());
        if authorities.roots().len() < authorities.0.len() {
            return Err("has a certificate in ca.crt that cannot be parsed".to_owned());
        }
        Ok(authorities)
    }

    pub fn together(all: &[Self]) -> Self {
        Self(all.iter().flat_map(|each| each.0.iter().cloned()).collect())
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        roots
    }
}
