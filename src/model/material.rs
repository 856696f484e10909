//! Certificates and keys, as they are read from a Secret or a ConfigMap.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::model::ObjectName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MaterialKind {
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MaterialName {
    pub kind: MaterialKind,
    pub object: ObjectName,
}

impl fmt::Display for MaterialName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {:?} {}", self.kind, self.object)
    }
}

/// Each error is the end of a sentence about the object, and quotes nothing of its contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Material {
    pub key_pair: Result<KeyPair, String>,
    pub authorities: Result<Authorities, String>,
}

impl Material {
    pub fn unusable(why: &str) -> Self {
        Self { key_pair: Err(why.to_owned()), authorities: Err(why.to_owned()) }
    }

    /// `entry` returns one of the object's values by its key.
    pub fn read<'a>(entry: impl Fn(&str) -> Option<&'a [u8]>) -> Self {
        let required = |key: &str| entry(key).ok_or_else(|| format!("has no {key}"));
        let key_pair = || KeyPair::read(required("tls.crt")?, required("tls.key")?);
        Self { key_pair: key_pair(), authorities: required("ca.crt").and_then(Authorities::read) }
    }
}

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
    fn read(chain: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain = certificates("tls.crt", chain)?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "has no unencrypted PEM key in tls.key".to_owned())?;
        match CertifiedKey::from_der(chain, key, &crypto()) {
            Ok(pair) => Ok(Self(Arc::new(pair))),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err("has a tls.key that does not belong to its tls.crt".to_owned())
            }
            Err(error) => Err(format!(
                "cannot be used ({error}); it needs an X.509 v3 certificate, with a key of RSA 2048 to 4096, P-256, P-384 or Ed25519"
            )),
        }
    }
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
    fn read(pem: &[u8]) -> Result<Self, String> {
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
