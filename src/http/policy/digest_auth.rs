//! HTTP's digest authentication with MD5, RFC 2617, for the files that `htdigest` writes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use md5::Md5;
use regex::Regex;
use sha2::{Digest, Sha256};

use super::basic_auth::challenge;
use super::{Policy, Verdict, now};
use crate::http::headers::credentials;
use crate::http::passwords::{is_same, lines};
use crate::http::{Head, RequestContext};
use crate::model::crypto;

/// No count of a nonce's uses is kept, so this also bounds how long a request can be replayed.
const NONCE_LIFETIME: Duration = Duration::from_secs(60);

/// Nonces are signed, so that none need be stored.
static NONCE_KEY: LazyLock<[u8; 32]> = LazyLock::new(|| {
    let mut key = [0; 32];
    crypto().secure_random.fill(&mut key).expect("the system has random numbers");
    key
});

static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([a-zA-Z]+)[ \t]*=[ \t]*(?:"([^"]*)"|([^, \t]*))"#).expect("it is valid")
});

pub struct DigestAuth {
    realm: String,
    /// The MD5 of `USER:REALM:PASSWORD` for each user.
    users: BTreeMap<String, String>,
}

fn nonce(issued: u64) -> String {
    let signature =
        Sha256::new().chain_update(issued.to_be_bytes()).chain_update(*NONCE_KEY).finalize();
    format!("{issued:x}-{}", hex::encode(&signature[..16]))
}

fn is_fresh(given: &str, time: Duration) -> bool {
    let issued = given.split_once('-').and_then(|(issued, _)| u64::from_str_radix(issued, 16).ok());
    issued.is_some_and(|issued| {
        is_same(nonce(issued).as_bytes(), given.as_bytes())
            && time < Duration::from_secs(issued) + NONCE_LIFETIME
    })
}

fn md5(fields: &[&str]) -> String {
    hex::encode(Md5::digest(fields.join(":")))
}

impl DigestAuth {
    /// The error quotes nothing of the file.
    pub fn new(realm: &str, file: &str) -> Result<Self, String> {
        let mut users = BTreeMap::new();
        for line in lines(file) {
            let (number, user, rest) = line?;
            let (own_realm, hash) =
                rest.rsplit_once(':').ok_or(format!("line {number} is not USER:REALM:HASH"))?;
            users
                .extend((own_realm == realm).then(|| (user.to_owned(), hash.to_ascii_lowercase())));
        }
        if users.is_empty() {
            return Err("it has no user of the auth-realm".to_owned());
        }
        Ok(Self { realm: realm.to_owned(), users })
    }

    /// Returns the nonce of a request whose digest is right.
    fn verified_nonce<'a>(&self, head: &'a Head) -> Option<&'a str> {
        let pairs =
            PARAMETER.captures_iter(credentials(&head.headers, "Digest")?).filter_map(|found| {
                Some((found[1].to_ascii_lowercase(), found.get(2).or(found.get(3))?.as_str()))
            });
        let given = BTreeMap::from_iter(pairs);
        let get = |name: &str| given.get(name).copied();
        let uri = get("uri").filter(|uri| *uri == head.request_uri())?;
        let (secret, request) =
            (self.users.get(get("username")?)?, md5(&[head.method.as_str(), uri]));
        let expected = md5(&[secret, get("nonce")?, get("nc")?, get("cnonce")?, "auth", &request]);
        get("nonce").filter(|_| {
            get("response").is_some_and(|sent| is_same(sent.as_bytes(), expected.as_bytes()))
        })
    }
}

impl Policy for DigestAuth {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let time = request.transport.since_epoch();
        let stale = match self.verified_nonce(&request.head) {
            Some(nonce) if is_fresh(nonce, time) => return now(Ok(())),
            // The client then tries again without asking its user.
            Some(_) => ", stale=true",
            None => "",
        };
        let nonce = nonce(time.as_secs());
        let parameters = format!(", qop=\"auth\", algorithm=MD5, nonce=\"{nonce}\"{stale}");
        now(Err(challenge(request, "Digest", &self.realm, &parameters)))
    }

    fn is_guard(&self) -> bool {
        true
    }
}

impl fmt::Debug for DigestAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DigestAuth of {} users", self.users.len())
    }
}
