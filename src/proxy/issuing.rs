//! Gives a host that has no Secret a certificate of kindlb's authority, at its first handshake.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use time::OffsetDateTime;

use crate::authority::{Authority, LEAF_LIFETIME};
use crate::error::describe;
use crate::model::{KeyPair, normal_host};
use crate::task::Shared;

/// A wildcard serves any number of hosts. A certificate takes about 600 bytes.
const MOST_CERTIFICATES: usize = 4096;

pub struct Issuing {
    pub authority: Arc<Authority>,
    /// Each host's certificate, and when it was issued. A browser that has been told to accept one
    /// must get the same again.
    issued: Shared<HashMap<String, (KeyPair, OffsetDateTime)>>,
}

impl Issuing {
    pub fn new(authority: Arc<Authority>) -> Self {
        Self { authority, issued: Shared::default() }
    }

    fn certificate(&self, host: &str, now: OffsetDateTime) -> Result<KeyPair> {
        // This goes by the wall clock, which also runs while a laptop sleeps, and may be set back.
        let is_fresh = |issued: OffsetDateTime| (issued..issued + LEAF_LIFETIME / 2).contains(&now);
        if let Some((pair, _)) = self.issued.lock().get(host).filter(|(_, time)| is_fresh(*time)) {
            return Ok(pair.clone());
        }
        // This is one signature, as in any handshake, so it needs no thread of its own.
        let pair = self.authority.issue(host, now)?;
        let mut issued = self.issued.lock();
        if issued.len() >= MOST_CERTIFICATES {
            issued.clear();
        }
        issued.insert(host.to_owned(), (pair.clone(), now));
        Ok(pair)
    }
}

/// Only a handshake for a host that is served may get here.
impl ResolvesServerCert for Issuing {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let host = normal_host(hello.server_name()?);
        let issued = self.certificate(&host, OffsetDateTime::now_utc());
        let log = |error: &_| tracing::debug!("no certificate for {host}: {}", describe(error));
        issued.inspect_err(log).ok().map(|pair| pair.0)
    }
}

impl fmt::Debug for Issuing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.authority.root.name)
    }
}

#[cfg(test)]
mod tests {
    use time::Duration;

    use super::*;

    #[test]
    fn a_certificate_is_kept_for_half_of_its_life_in_a_bounded_cache() {
        let day = |number| rcgen::date_time_ymd(2027, 1, 1) + Duration::days(number);
        let issuing = Issuing::new(Arc::new(Authority::generate(&[], day(0)).unwrap()));
        let [first, later, renewed, set_back] =
            [10, 24, 25, 20].map(|number| issuing.certificate("shop.test", day(number)).unwrap());
        assert!(first == later && later != renewed && renewed != set_back);

        for number in 0..=MOST_CERTIFICATES {
            issuing.certificate(&format!("pr-{number}.shop.test"), day(20)).unwrap();
        }
        assert!(issuing.issued.lock().len() <= MOST_CERTIFICATES);
    }
}
