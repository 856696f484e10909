//! The certificate of one host, and its listener on port 443.

use super::member::{Certificate, Member, Shares, other_spelling, shown};
use super::mutual_tls::ClientAuth;
use crate::http::{Handling, ServerTls};
use crate::model::{ANY_HOST, KeyPair};

impl Certificate {
    /// The oldest Ingress that has a certificate for the host wins. Returns `None` if none asks for TLS.
    pub fn of(host: &str, members: &[&Member], shares: &mut Shares) -> Option<Self> {
        let (mut chosen, mut winner) = (None::<Self>, None::<&Member>);
        for member in members {
            for (_, own) in member.certificates.iter().filter(|(named, _)| named == host) {
                let Self { pair, is_pending } = chosen.get_or_insert_default();
                match (winner, &own.pair) {
                    (None, None) => *is_pending |= own.is_pending,
                    (None, Some(_)) => (winner, *pair) = (Some(*member), own.pair.clone()),
                    (Some(older), Some(_)) if older.rank != member.rank && own.pair != *pair => {
                        shares.warn(member, older.lost_to(&format!("TLS for {}", shown(host))));
                    }
                    (Some(_), _) => {}
                }
            }
        }
        // A redirect from the other spelling yields to every Ingress that names the host itself.
        chosen.or_else(|| {
            let redirecting = members.iter().filter(|member| member.behaviour.redirects_www);
            let mut all = redirecting.flat_map(|member| &member.certificates);
            let (_, other) =
                all.find(|(named, _)| other_spelling(named).as_deref() == Some(host))?;
            Some(Self { pair: other.pair.clone(), is_pending: false })
        })
    }
}

/// Returns `None` if the host is to fall to a less specific listener, which one that checks its clients cannot.
pub fn host_listener(
    host: &str,
    own: Option<&Certificate>,
    wildcard: Option<&Certificate>,
    client_auth: Option<&ClientAuth>,
) -> Option<Handling> {
    let of_wildcard = wildcard.and_then(|wildcard| wildcard.pair.clone());
    let pair = match own {
        // While a Secret that would win is fetched, handshakes wait, and get no other certificate.
        Some(own) if own.is_pending => None,
        // A real certificate for a wildcard is better than a self-signed one.
        Some(own) if own.pair.is_some() || of_wildcard.is_none() => own.pair.clone(),
        _ if client_auth.is_some() => of_wildcard,
        _ => return None,
    };
    Some(listener(host, pair, client_auth))
}

/// An alias is served as its original is, but with its own certificate if it has one.
pub fn alias_listener(own: Option<Handling>, original: Option<&Handling>) -> Option<Handling> {
    let Some(mut merged) = original.cloned() else { return own };
    if let (Handling::Https(tls, _), Some(Handling::Https(own, _))) = (&mut merged, own) {
        (tls.certificates, tls.self_signed) = (own.certificates, own.self_signed);
    }
    Some(merged)
}

/// All listeners share the same rules, so a client may connect by address and name any host.
pub fn listener(host: &str, pair: Option<KeyPair>, client_auth: Option<&ClientAuth>) -> Handling {
    let name = if host.is_empty() { ANY_HOST } else { host };
    let tls = ServerTls {
        self_signed: pair.is_none().then(|| name.to_owned()),
        certificates: Vec::from_iter(pair),
        client_authorities: client_auth.map(|auth| auth.authorities.clone()),
        // The listener only asks for certificates. The rules decide whom to admit.
        admits_anyone: client_auth.is_some(),
        client_check: client_auth.map_or(0, |auth| auth.guard.check),
    };
    Handling::Https(tls, None)
}
