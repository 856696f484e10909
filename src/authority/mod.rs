//! kindlb's own certificate authority, which signs for the hosts that have no Secret.

mod root;
pub mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyUsagePurpose, NameConstraints,
    PublicKeyData,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SigningKey};
use sha2::{Digest, Sha256};
use time::{Duration, OffsetDateTime};

pub use self::root::Root;
use crate::model::{AUTHORITY_NAME, KeyPair, crypto};

/// No public authority may sign for these, so every authority of kindlb's has them.
const RESERVED_DOMAINS: [&str; 2] = ["localhost", "test"];
const ROOT_LIFETIME: Duration = Duration::days(3650);
/// Far below the limits of browsers, also those that are announced for public authorities.
pub const LEAF_LIFETIME: Duration = Duration::days(30);
/// The clock of an engine's VM lags after a laptop has slept.
const CLOCK_SKEW: Duration = Duration::days(1);

pub struct Authority {
    pub root: Root,
    issuer: Issuer<'static, rcgen::KeyPair>,
    /// All hosts share one key, so that a new certificate costs only a signature.
    leaf_key: rcgen::KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
}

impl Authority {
    /// Makes an authority for the reserved domains and these.
    pub fn generate(domains: &[String], now: OffsetDateTime) -> Result<Self> {
        let key = rcgen::KeyPair::generate()?;
        let all = RESERVED_DOMAINS.into_iter().chain(domains.iter().map(String::as_str));
        let permitted = std::collections::BTreeSet::from_iter(all);
        let any_address =
            [CidrSubnet::from_v4_prefix([0; 4], 0), CidrSubnet::from_v6_prefix([0; 16], 0)];

        let mut params = identity(&key);
        (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + ROOT_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        // Name constraints alone would leave it free to sign mail and code.
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: Vec::from_iter(
                permitted.into_iter().map(|domain| GeneralSubtree::DnsName(domain.to_owned())),
            ),
            excluded_subtrees: any_address.map(GeneralSubtree::IpAddress).into(),
        });
        Self::new(Root::read(&params.self_signed(&key)?.pem())?, key)
    }

    /// Reads what [`pem`](Self::pem) has written.
    pub fn read(pem: &str) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().context("it has no key")?;
        Self::new(Root::read(pem)?, rcgen::KeyPair::try_from(&key)?)
    }

    fn new(root: Root, key: rcgen::KeyPair) -> Result<Self> {
        ensure!(root.name == common_name(&key), "its key does not belong to its certificate");
        let leaf_key = rcgen::KeyPair::generate()?;
        let der = PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into());
        let leaf_signer = crypto().key_provider.load_private_key(der)?;
        Ok(Self { root, issuer: Issuer::new(identity(&key), key), leaf_key, leaf_signer })
    }

    /// Returns the certificate and the key.
    fn pem(&self) -> String {
        self.root.pem.clone() + &self.issuer.key().serialize_pem()
    }

    pub fn issue(&self, host: &str, now: OffsetDateTime) -> Result<KeyPair> {
        ensure!(self.root.covers(host), "{host} is in none of the authority's domains");
        let mut params = CertificateParams::new([host.to_owned()])?;
        // A common name holds only 64 characters, and clients read the host elsewhere.
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "kindlb");
        (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + LEAF_LIFETIME);
        // The default follows from the key, and Firefox refuses a number that it has seen before.
        params.serial_number = Some(fastrand::u64(1..).into());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&self.leaf_key, &self.issuer)?.into()];
        Ok(KeyPair(Arc::new(CertifiedKey::new(chain, self.leaf_signer.clone()))))
    }
}

/// Stored authorities depend on this: each certificate's issuer is made from the key again.
fn identity(key: &rcgen::KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name(key));
    params
}

/// Trust stores confuse two authorities that have one name.
fn common_name(key: &rcgen::KeyPair) -> String {
    format!("{AUTHORITY_NAME} {}", hex::encode(&Sha256::digest(key.der_bytes())[..4]))
}
