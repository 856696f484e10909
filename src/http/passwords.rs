//! Users and their password hashes, as `htpasswd` and `openssl passwd` write them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use sha_crypt::{PasswordVerifier, ShaCrypt};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Transport;

/// `htpasswd` allows no higher cost for bcrypt. With either limit a check takes seconds.
const MOST_COST: u32 = 17;
const MOST_ROUNDS: u32 = 5_000_000;
/// The time of SHA-crypt grows with the square of the length.
const LONGEST_PASSWORD: usize = 1024;
const UNKNOWN_HASH: &str =
    "is not bcrypt, apr1, MD5-crypt, SHA-crypt or SHA-1; make it with `htpasswd -B`";

pub struct Users(BTreeMap<Vec<u8>, Arc<User>>);

struct User {
    hash: Hash,
    /// The SHA-256 of the password that last matched, so that only a first request pays for the hash.
    verified: Mutex<Option<[u8; 32]>>,
    /// One check at a time for each user, so that guesses at one password do not fill the queue.
    turn: Arc<futures::lock::Mutex<()>>,
}

enum Hash {
    Bcrypt(String),
    ShaCrypt(String),
    Md5Crypt { magic: String, salt: String, digest: String },
    Sha1 { digest: Vec<u8>, salt: Vec<u8> },
    Plain(String),
}

/// Yields each line's number, its user and its other fields.
pub(super) fn lines(file: &str) -> impl Iterator<Item = Result<(usize, &str, &str), String>> {
    let lines = (1..).zip(file.trim_start_matches('\u{feff}').lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
        let (user, rest) = line.split_once(':').ok_or(format!("line {number} is not USER:HASH"))?;
        Ok((number, user, rest))
    })
}

impl Users {
    /// The error quotes nothing of the file.
    pub fn parse(file: &str) -> Result<Self, String> {
        let mut users = BTreeMap::new();
        for line in lines(file) {
            let (number, name, fields) = line?;
            // A comment may follow the hash.
            let hash = Hash::parse(fields.split(':').next().unwrap_or_default().trim())
                .map_err(|cause| format!("the hash on line {number} {cause}"))?;
            let user = User { hash, verified: Mutex::default(), turn: Arc::default() };
            users.entry(name.into()).or_insert(Arc::new(user));
        }
        if users.is_empty() { Err("it has no user".to_owned()) } else { Ok(Self(users)) }
    }

    /// Tells at once whether this password has matched before.
    pub(super) fn has_verified(&self, name: &[u8], password: &[u8]) -> bool {
        self.0.get(name).is_some_and(|user| user.has_verified(password))
    }

    pub(super) async fn verify(
        &self,
        name: &[u8],
        password: &[u8],
        transport: &dyn Transport,
    ) -> bool {
        let Some(user) = self.0.get(name).filter(|_| password.len() <= LONGEST_PASSWORD) else {
            return false;
        };
        if matches!(user.hash, Hash::Plain(_) | Hash::Sha1 { .. }) {
            return user.hash.matches(password);
        }
        let turn = user.turn.clone().lock_owned().await;
        if user.has_verified(password) {
            return true;
        }
        let (user, password) = (user.clone(), password.to_vec());
        let checking = transport.run_aside(Box::new(move || {
            let _turn = turn;
            let is_right = user.hash.matches(&password);
            if is_right {
                *user.verified.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some(Sha256::digest(password).into());
            }
            is_right
        }));
        checking.await
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} users", self.0.len())
    }
}

impl User {
    fn has_verified(&self, password: &[u8]) -> bool {
        let verified = *self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        verified.is_some_and(|known| is_same(&known, &Sha256::digest(password)))
    }
}

pub(super) fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.ct_eq(other).into()
}

impl Hash {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(password) = text.strip_prefix("{PLAIN}") {
            return Ok(Self::Plain(password.to_owned()));
        }
        if let Some(encoded) = text.strip_prefix("{SHA}").or(text.strip_prefix("{SSHA}")) {
            let decoded = BASE64_STANDARD.decode(encoded).map_err(|_| UNKNOWN_HASH)?;
            let (digest, salt) =
                decoded.split_at_checked(Sha1::output_size()).ok_or(UNKNOWN_HASH)?;
            return Ok(Self::Sha1 { digest: digest.to_vec(), salt: salt.to_vec() });
        }
        let at_most = |number: &str, limit| match number.parse::<u32>() {
            Ok(number) if number <= limit => Ok(()),
            Ok(_) => Err("would take too long to check; make it with a lower cost"),
            Err(_) => Err(UNKNOWN_HASH),
        };
        match Vec::from_iter(text.split('$'))[..] {
            ["", "2a" | "2b" | "2x" | "2y", cost, rest] if rest.len() == 53 => {
                at_most(cost, MOST_COST).map(|()| Self::Bcrypt(text.to_owned()))
            }
            ["", "5" | "6", _, _] => Ok(Self::ShaCrypt(text.to_owned())),
            ["", "5" | "6", rounds, _, _] => {
                at_most(rounds.trim_start_matches("rounds="), MOST_ROUNDS)
                    .map(|()| Self::ShaCrypt(text.to_owned()))
            }
            ["", kind @ ("apr1" | "1"), salt, digest] => {
                let magic = format!("${kind}$");
                Ok(Self::Md5Crypt { magic, salt: salt.into(), digest: digest.into() })
            }
            _ => Err(UNKNOWN_HASH),
        }
    }

    fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::ShaCrypt(hash) => {
                ShaCrypt::default().verify_password(password, hash.as_str()).is_ok()
            }
            Self::Md5Crypt { magic, salt, digest } => {
                is_same(&md5_crypt(password, magic.as_bytes(), salt.as_bytes()), digest.as_bytes())
            }
            Self::Sha1 { digest, salt } => {
                is_same(&Sha1::digest([password, salt].concat()), digest)
            }
            Self::Plain(known) => is_same(password, known.as_bytes()),
        }
    }
}

/// FreeBSD's MD5-crypt, of which Apache's differs only in `magic`. No maintained crate has it.
fn md5_crypt(password: &[u8], magic: &[u8], salt: &[u8]) -> Vec<u8> {
    let alternate = Md5::digest([password, salt, password].concat());
    let mut first = [password, magic, salt].concat();
    first.extend(alternate.iter().cycle().take(password.len()));
    let mut length = password.len();
    while length > 0 {
        first.push(if length % 2 == 1 { 0 } else { password[0] });
        length /= 2;
    }
    let mut digest = Md5::digest(first);
    for round in 0..1000 {
        let (start, end) =
            if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        let unless_divisible = |divisor, part| if round % divisor == 0 { &[][..] } else { part };
        digest = Md5::digest(
            [start, unless_divisible(3, salt), unless_divisible(7, password), end].concat(),
        );
    }

    const ALPHABET: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const GROUPS: [&[usize]; 6] =
        [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let encode = |group: &[usize]| {
        let bits = group.iter().fold(0, |bits, at| bits << 8 | usize::from(digest[*at]));
        (0..=group.len()).map(move |place| ALPHABET[bits >> (6 * place) & 63])
    };
    GROUPS.into_iter().flat_map(encode).collect()
}
