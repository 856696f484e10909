//! What a client on this machine would make of a server's certificate.

use k8s_openapi::jiff::Timestamp;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, Error, KeyUsage};

use crate::doctor::Finding;
use crate::model::text::join_first;
use crate::model::{AUTHORITY_NAME, SELF_SIGNED_NAME, System, crypto, names_host};

const RENEW: &str = "renew it; kindlb takes up a changed Secret by itself";
const TRUST: &str = "add its authority to this machine's trust store, or name it in SSL_CERT_FILE; `curl -k` skips the check";

/// `trusted` are this machine's authorities.
pub fn judge(
    chain: &[CertificateDer<'_>],
    host: &str,
    trusted: &[CertificateDer<'_>],
    now: UnixTime,
) -> Finding {
    let reissue = format!("issue one with {host} as a subjectAltName, and put it into the Secret");
    let Some((der, intermediates)) = chain.split_first() else {
        return Finding::failed("the server has sent none", reissue);
    };
    let leaf = match EndEntityCert::try_from(der) {
        Ok(leaf) => leaf,
        Err(Error::UnsupportedCertVersion) => {
            return Finding::failed("it is of X.509 version 1, and so names no host", reissue);
        }
        Err(error) => return Finding::failed(format!("it cannot be parsed ({error})"), reissue),
    };
    let is_self_signed = leaf.issuer() == leaf.subject();
    if is_self_signed && leaf.subject().ends_with(SELF_SIGNED_NAME.as_bytes()) {
        return Finding::warning(
            "it is kindlb's self-signed default, so browsers warn and curl needs -k",
            Some(format!(
                "give {host} a Secret that exists, use a name in .test, or add its domain with `kindlb ca --domain`"
            )),
        );
    }
    if !names_host(der, host) {
        let detail = match join_first(4, leaf.valid_dns_names(), ", ").as_str() {
            "" => "it has no host among its subjectAltNames".to_owned(),
            names => format!("it is for another host: {names}"),
        };
        return Finding::failed(detail, reissue);
    }

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let (algorithms, usage) =
        (crypto().signature_verification_algorithms.all, KeyUsage::server_auth());
    let verified =
        leaf.verify_for_usage(algorithms, &roots.roots, intermediates, now, usage, None, None);
    match verified {
        Err(Error::CertExpired { not_after, .. }) => {
            Finding::failed(format!("it expired at {}", time(not_after)), RENEW)
        }
        Err(Error::CertNotValidYet { not_before, .. }) => Finding::failed(
            format!("it is not valid before {}", time(not_before)),
            "check the clocks of this machine and of the one that issued it",
        ),
        Ok(_) => Finding::ok("it is valid for this host, and this machine trusts it"),
        // `openssl req -x509` makes one certificate that is both the authority and the server's.
        Err(Error::CaUsedAsEndEntity) if trusted.contains(der) => {
            Finding::ok("it is valid for this host, and this machine trusts it")
        }
        Err(_) if is_self_signed => {
            Finding::failed("it is self-signed, and this machine does not trust it", TRUST)
        }
        Err(Error::UnknownIssuer)
            if String::from_utf8_lossy(leaf.issuer()).contains(AUTHORITY_NAME) =>
        {
            Finding::warning(
                "it is from kindlb's own authority, which this machine does not trust, so browsers warn and curl needs -k",
                Some(format!("run {}", System::THIS.privileged("kindlb trust"))),
            )
        }
        Err(Error::UnknownIssuer) => Finding::failed(
            "it is untrusted: its chain leads to none of this machine's authorities",
            TRUST,
        ),
        Err(error) => Finding::failed(format!("it is invalid ({error})"), reissue),
    }
}

fn time(time: UnixTime) -> Timestamp {
    let seconds = i64::try_from(time.as_secs()).ok();
    seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
    };

    use super::*;
    use crate::doctor::Status;

    /// In 2027.
    const NOW: Duration = Duration::from_secs(1_800_000_000);

    fn params(common_name: &str, host: &str) -> CertificateParams {
        let mut params = CertificateParams::new([host.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params
    }

    fn as_authority(mut params: CertificateParams) -> CertificateParams {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    }

    #[test]
    fn each_fault_is_told_apart() {
        let key = KeyPair::generate().unwrap();
        let authority = as_authority(params("authority", "ca.test"));
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let issued = |params: CertificateParams| params.signed_by(&key, &authority).unwrap();
        let own = |params: CertificateParams| params.self_signed(&key).unwrap();
        let shop = || params("shop", "shop.test");
        let (mut old, mut early) = (shop(), shop());
        (old.not_after, early.not_before) = (date_time_ymd(2020, 1, 2), date_time_ymd(2040, 1, 2));
        let openssl = own(as_authority(shop()));
        let (ca, itself) = (&[authority.der().clone()][..], &[openssl.der().clone()][..]);

        let local = as_authority(params(AUTHORITY_NAME, "ca.test"));
        let local = CertifiedIssuer::self_signed(local, KeyPair::generate().unwrap()).unwrap();

        for (certificate, trusted, expected) in [
            (
                shop().signed_by(&key, &local).unwrap(),
                ca,
                "warn: it is from kindlb's own authority",
            ),
            (issued(shop()), ca, "ok: it is valid"),
            (issued(params("shop", "*.other.test")), ca, "FAIL: it is for another host: *.other"),
            (issued(old.clone()), ca, "FAIL: it expired at 2020-01-02"),
            (own(old), ca, "FAIL: it expired"),
            (issued(early), ca, "FAIL: it is not valid before 2040-01-02"),
            (issued(shop()), &[], "FAIL: it is untrusted"),
            (own(shop()), ca, "FAIL: it is self-signed"),
            (openssl.clone(), ca, "FAIL: it is self-signed"),
            (openssl.clone(), itself, "ok: it is valid"),
            (own(params(SELF_SIGNED_NAME, "kindlb.invalid")), ca, "warn: it is kindlb's"),
        ] {
            let chain = [certificate.der().clone()];
            let finding = judge(&chain, "shop.test", trusted, UnixTime::since_unix_epoch(NOW));
            let label = match finding.status {
                Status::Failed => "FAIL",
                _ if finding.warning => "warn",
                _ => "ok",
            };
            let found = format!("{label}: {}", finding.detail);
            assert!(found.starts_with(expected), "{found} is not {expected}");
        }
    }
}
