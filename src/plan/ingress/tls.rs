//! The certificate of one host, and its listener on port 443.

use super::member::{HostShare, Member, other_spelling, shown};
use crate::http::{Handling, ListenerTable, ServerTls};
use crate::model::KeyPair;

/// The self-signed certificate for hosts that no Ingress has TLS for is made out to this name.
const ANY_HOST: &str = "kindlb.invalid";

#[derive(Clone, Default, PartialEq)]
pub struct HostTls {
    /// Some Ingress asks for TLS on this host.
    pub is_wanted: bool,
    pair: Option<KeyPair>,
    /// A Secret that would win is being fetched. Handshakes wait, and get no other certificate meanwhile.
    is_pending: bool,
}

impl HostTls {
    /// The oldest Ingress that has a certificate for the host wins.
    pub fn of(host: &str, members: &[&Member], shares: &mut [HostShare]) -> Self {
        let (mut tls, mut winner) = (Self::default(), 0);
        for (position, member) in members.iter().enumerate() {
            for own in member.certificates.iter().filter(|own| own.host == host) {
                tls.is_wanted = true;
                match &tls.pair {
                    None => (tls.pair, winner) = (own.pair.clone(), position),
                    Some(older)
                        if winner != position
                            && own.pair.as_ref().is_some_and(|own| own != older) =>
                    {
                        shares[position]
                            .warn(members[winner].lost_to(&format!("TLS for {}", shown(host))));
                    }
                    Some(_) => {}
                }
                tls.is_pending |= own.is_pending && tls.pair.is_none();
            }
        }
        // A redirect from the other spelling yields to every Ingress that names the host itself.
        let redirecting = members.iter().filter(|member| member.behaviour.redirects_www);
        let mut certificates = redirecting.flat_map(|member| &member.certificates);
        if !tls.is_wanted
            && let Some(other) =
                certificates.find(|own| other_spelling(&own.host).as_deref() == Some(host))
        {
            (tls.is_wanted, tls.pair) = (true, other.pair.clone());
        }
        tls
    }

    /// Returns `None` if the host is to fall to its wildcard's listener, or to the one for any host.
    pub fn listener(&self, host: &str, wildcard: &Self) -> Option<ListenerTable> {
        // A real certificate for a wildcard is better than a self-signed one.
        let is_own = self.is_pending || self.pair.is_some() || wildcard.pair.is_none();
        (self.is_wanted && is_own)
            .then(|| listener(host, self.pair.clone().filter(|_| !self.is_pending)))
    }
}

/// All listeners share the same rules, so a client may connect by address and name any host.
pub fn listener(host: &str, pair: Option<KeyPair>) -> ListenerTable {
    let name = if host.is_empty() { ANY_HOST } else { host };
    let tls = ServerTls {
        self_signed: pair.is_none().then(|| name.to_owned()),
        certificates: Vec::from_iter(pair),
        ..ServerTls::default()
    };
    ListenerTable { name: "https".to_owned(), handling: Handling::Https(tls, None) }
}
