//! The certificate of an authority, which is what clients are told to trust.

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_cert::Certificate;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Decode, EncodePem};
use x509_cert::ext::pkix::NameConstraints;
use x509_cert::ext::pkix::name::GeneralName;

use crate::model::{AUTHORITY_NAME, is_in_domain};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    pub pem: String,
    pub der: CertificateDer<'static>,
    /// The common name.
    pub name: String,
    /// Clients accept its signature only for hosts in these.
    pub domains: Vec<String>,
    pub expires: OffsetDateTime,
}

impl Root {
    /// Refuses any certificate but a constrained one of kindlb's, since this is what gets trusted.
    pub fn read(pem: &str) -> Result<Self> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes());
        let der = der.ok().context("it has no certificate")?;
        let certificate = Certificate::from_der(&der)?;
        let fields = certificate.tbs_certificate();

        let subject = fields.subject().to_string();
        let name = subject.strip_prefix("CN=").filter(|name| name.starts_with(AUTHORITY_NAME));
        let name = name.context("its certificate is not of kindlb's making")?.to_owned();
        let constraints = fields.get_extension::<NameConstraints>()?;
        let (permitted, excluded) = constraints
            .map(|(_, found)| (found.permitted_subtrees, found.excluded_subtrees))
            .unwrap_or_default();
        let domains = permitted.into_iter().flatten().filter_map(|subtree| match subtree.base {
            GeneralName::DnsName(domain) => Some(domain.to_string()),
            _ => None,
        });
        let domains = Vec::from_iter(domains);
        ensure!(
            !domains.is_empty() && !domains.iter().any(String::is_empty),
            "its certificate is not limited to any domain"
        );
        // A subtree of addresses is an address and a mask, of four or of sixteen bytes each.
        let excludes_all = |bytes: usize| {
            excluded.iter().flatten().any(|subtree| {
                matches!(&subtree.base, GeneralName::IpAddress(range) if range.as_bytes() == vec![0; 2 * bytes])
            })
        };
        ensure!(
            excludes_all(4) && excludes_all(16),
            "its certificate does not exclude IP addresses"
        );
        let expires = fields.validity().not_after.to_system_time().into();
        Ok(Self { pem: certificate.to_pem(LineEnding::LF)?, der, name, domains, expires })
    }

    /// `host` is in lower case.
    pub fn covers(&self, host: &str) -> bool {
        self.domains.iter().any(|domain| is_in_domain(host, domain))
    }

    pub fn lacking<'a>(&self, domains: &'a [String]) -> Vec<&'a String> {
        domains.iter().filter(|domain| !self.covers(domain)).collect()
    }
}
