//! Checks a client certificate of X.509 version 1, which webpki refuses.
//!
//! OpenSSL 3.0's `x509 -req` makes v1 certificates, as in the guides of Istio and ingress-nginx. They have
//! no extensions, so only the dates and the CA's signature need checking.

use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::RawPublicKeyEntity;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result, BERReader, Tag};

use crate::model::Authorities;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The parts of a certificate of any version, each still in DER.
pub struct Certificate {
    has_version: bool,
    issuer: Vec<u8>,
    subject: Vec<u8>,
    public_key: SubjectPublicKeyInfoDer<'static>,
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
    /// Returns `None` for any other version, or if `der` is not a certificate.
    pub fn if_version_1(der: &CertificateDer<'_>) -> Option<Self> {
        Self::parse(der).ok().filter(|certificate| !certificate.has_version)
    }

    /// The fields are those of RFC 5280, section 4.1.
    fn parse(der: &[u8]) -> ASN1Result<Self> {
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
                let version = fields.read_optional(|field| {
                    field.read_tagged(Tag::context(0), |inner| inner.read_der())
                })?;
                let (_serial, _algorithm) = (fields.next().read_der()?, fields.next().read_der()?);
                let issuer = fields.next().read_der()?;
                let (not_before, not_after) = fields.next().read_sequence(|times| {
                    Ok((read_time(times.next())?, read_time(times.next())?))
                })?;
                let (subject, public_key) = (fields.next().read_der()?, fields.next().read_der()?);
                // Only later versions have further fields.
                while version.is_some() && fields.read_optional(|field| field.read_der())?.is_some()
                {
                }
                Ok(Self {
                    has_version: version.is_some(),
                    issuer,
                    subject,
                    public_key: public_key.into(),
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
        authorities: &Authorities,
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
        let has_signed = |der: &CertificateDer<'_>| {
            // Name constraints are not checked here, so an authority that has any does not count.
            webpki::anchor_from_trusted_cert(der)
                .is_ok_and(|anchor| anchor.name_constraints.is_none())
                && Self::parse(der).is_ok_and(|authority| {
                    authority.subject == self.issuer
                        && authority.has_signed(&algorithms, &self.signed, &self.signature)
                })
        };
        if authorities.0.iter().any(has_signed) {
            Ok(())
        } else {
            Err(CertificateError::UnknownIssuer)
        }
    }

    /// Verifies a signature with this certificate's key, by any of the algorithms.
    pub fn has_signed(&self, algorithms: &[Algorithm], message: &[u8], signature: &[u8]) -> bool {
        RawPublicKeyEntity::try_from(&self.public_key).is_ok_and(|key| {
            algorithms
                .iter()
                .any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
        })
    }

    pub fn public_key(&self) -> &SubjectPublicKeyInfoDer<'static> {
        &self.public_key
    }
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
