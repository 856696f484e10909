//! Checks a client certificate of X.509 version 1, which webpki refuses.
//!
//! OpenSSL 3.0's `x509 -req` makes v1 certificates, as in the guides of Istio and ingress-nginx. They have
//! no extensions, so only the dates and the CA's signature need checking.

use rustls::pki_types::{
    SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use rustls::{CertificateError, RootCertStore};
use webpki::RawPublicKeyEntity;
use yasna::tags::{TAG_INTEGER, TAG_UTCTIME};
use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result, BERReader};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The parts of a certificate, each still in DER.
pub struct Certificate {
    /// Without its tag and length, like the subject of a trust anchor.
    issuer: Vec<u8>,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
    /// Unix timestamps.
    not_before: i64,
    not_after: i64,
    signed: Vec<u8>,
    signature_algorithm: Vec<u8>,
    signature: Vec<u8>,
}

fn read_time(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
    let (tag, der) = (reader.lookahead_tag()?, reader.read_der()?);
    // DER allows no other zone than UTC, and yasna panics on one that takes the date out of range.
    if !der.ends_with(b"Z") {
        return Err(ASN1Error::new(ASN1ErrorKind::Invalid));
    }
    yasna::parse_der(&der, |time| {
        Ok(match tag {
            TAG_UTCTIME => time.read_utctime()?.datetime().unix_timestamp(),
            _ => time.read_generalized_time()?.datetime().unix_timestamp(),
        })
    })
}

impl Certificate {
    /// Fails for any other version. The fields are those of RFC 5280, section 4.1.
    pub fn parse(der: &[u8]) -> ASN1Result<Self> {
        let (signed, signature_algorithm, (signature, _bits)) = yasna::parse_der(der, |whole| {
            whole.read_sequence(|fields| {
                Ok((
                    fields.next().read_der()?,
                    fields.next().read_der()?,
                    fields.next().read_bitvec_bytes()?,
                ))
            })
        })?;
        yasna::parse_der(&signed, |whole| {
            whole.read_sequence(|fields| {
                // Later versions put their number before the serial.
                if fields.next().read_tagged_der()?.tag() != TAG_INTEGER {
                    return Err(ASN1Error::new(ASN1ErrorKind::Invalid));
                }
                let _algorithm = fields.next().read_der()?;
                let issuer = fields.next().read_tagged_der()?.value().to_vec();
                let (not_before, not_after) = fields.next().read_sequence(|times| {
                    Ok((read_time(times.next())?, read_time(times.next())?))
                })?;
                let _subject = fields.next().read_der()?;
                Ok(Self {
                    issuer,
                    public_key: fields.next().read_der()?.into(),
                    not_before,
                    not_after,
                    signed: signed.clone(),
                    signature_algorithm,
                    signature,
                })
            })
        })
    }

    /// Succeeds if the certificate is valid now and signed directly by one of the authorities.
    pub fn verify(
        &self,
        authorities: &RootCertStore,
        algorithms: &[Algorithm],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        if now < self.not_before {
            return Err(CertificateError::NotValidYet);
        }
        if now > self.not_after {
            return Err(CertificateError::Expired);
        }
        let is_signature_algorithm = |algorithm: &&Algorithm| {
            self.signature_algorithm.ends_with(&algorithm.signature_alg_id())
        };
        let algorithms = Vec::from_iter(algorithms.iter().filter(is_signature_algorithm).copied());
        let is_issuer = |authority: &TrustAnchor<'_>| {
            let key = webpki::spki_for_anchor(authority);
            // Name constraints are not checked here, so an authority that has any does not count.
            authority.name_constraints.is_none()
                && *authority.subject == self.issuer
                && has_signed(&key, &algorithms, &self.signed, &self.signature)
        };
        authorities.roots.iter().any(is_issuer).then_some(()).ok_or(CertificateError::UnknownIssuer)
    }
}

/// Verifies a signature by any of the algorithms.
pub fn has_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[Algorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_that_its_zone_takes_out_of_range_is_an_error() {
        let read = |text: &str| {
            yasna::parse_der(&[&[0x18, text.len() as u8], text.as_bytes()].concat(), read_time)
        };
        assert_eq!(read("19700101000010Z"), Ok(10));
        assert!(read("99991231235959-0100").is_err());
    }
}
