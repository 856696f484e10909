//! Hides the credentials in what `kindlb tap` shows. In doubt it hides too much.

use std::borrow::Cow;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};

const MASK: &str = "***";

/// A header or a parameter with one of these anywhere in its name holds a credential.
const SECRET_PARTS: [&str; 22] = [
    "apikey",
    "assertion",
    "auth",
    "bearer",
    "cookie",
    "credential",
    "csrf",
    "hmac",
    "jwt",
    "oidc",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "saml",
    "secret",
    "sess",
    "signature",
    "token",
    "totp",
    "verifier",
    "xsrf",
];
/// These are parts of harmless words too, so they count only as whole words of a name.
const SECRET_WORDS: [&str; 12] =
    ["cvc", "cvv", "hotp", "keys", "mfa", "otp", "pass", "pin", "psk", "pw", "sid", "sig"];
/// A word that ends in one of these counts too, as in `appkey`.
const SECRET_ENDINGS: [&str; 2] = ["key", "ticket"];
/// A name that ends in `code` holds a credential, as OAuth's do, unless one of these comes before.
const PUBLIC_CODES: [&str; 12] = [
    "bar", "country", "currency", "error", "lang", "language", "post", "postal", "response",
    "status", "uni", "zip",
];
/// Browsers' WebSockets carry a token in this header.
const SECRET_NAMES: [&str; 1] = ["sec-websocket-protocol"];
const PUBLIC_NAMES: [&str; 4] =
    ["access-control-allow-credentials", "author", "proxy-authenticate", "www-authenticate"];
const SCHEMES: [&str; 4] = ["basic", "bearer", "digest", "negotiate"];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// A parameter of a query, of a fragment or of a path's segment.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| regex(r"([^=?&;#/ ]+)=([^&# ]*)"));
static USERINFO: LazyLock<Regex> = LazyLock::new(|| regex(r"//[^/?# ]*@"));
/// Every JSON Web Token begins with `{"` in base64.
static JWT: LazyLock<Regex> = LazyLock::new(|| regex(r"eyJ[A-Za-z0-9_-]+\.[A-Za-z0-9_.-]+"));

/// The end of a word in camel case, as in `userPin` or `OTPValue`.
static HUMP: LazyLock<Regex> = LazyLock::new(|| regex(r"([a-z])([A-Z])|([A-Z])([A-Z][a-z])"));

fn has_secret_word(name: &str) -> bool {
    name.to_ascii_lowercase().split(|character: char| !character.is_alphabetic()).any(|word| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    })
}

fn is_secret(name: &str) -> bool {
    let written = percent_decode_str(name).decode_utf8_lossy();
    let name = written.to_ascii_lowercase();
    let letters = name.replace(|character: char| !character.is_alphabetic(), "");
    let is_public_code = |start: &str| PUBLIC_CODES.iter().any(|kind| start.ends_with(kind));
    !PUBLIC_NAMES.contains(&name.as_str())
        && (SECRET_NAMES.contains(&name.as_str())
            || SECRET_PARTS.iter().any(|part| name.contains(part))
            || letters.strip_suffix("code").is_some_and(|start| !is_public_code(start))
            || has_secret_word(&name)
            || has_secret_word(&HUMP.replace_all(&written, "$1$3-$2$4")))
}

/// A value may be a URL with credentials of its own, as after `redirect_uri=`.
fn holds_secret(value: &str) -> bool {
    let value = percent_decode_str(value).decode_utf8_lossy();
    let mut names = value.split(['?', '&', ';', '#']).filter_map(|part| part.split_once('='));
    USERINFO.is_match(&value) || names.any(|(name, _)| is_secret(name))
}

/// Masks a URL, a part of one, or a text that may quote one.
pub fn text(text: &str) -> String {
    let text = USERINFO.replace_all(text, "//***@");
    let text = PARAMETER.replace_all(&text, |found: &Captures<'_>| {
        let (name, value) = (&found[1], &found[2]);
        format!("{name}={}", if is_secret(name) || holds_secret(value) { MASK } else { value })
    });
    JWT.replace_all(&text, MASK).into_owned()
}

pub fn host(host: &str) -> Cow<'_, str> {
    host.rsplit_once('@').map_or(host.into(), |(_, host)| format!("{MASK}@{host}").into())
}

/// Keeps the scheme of an `Authorization`, which helps to debug and gives nothing away.
pub fn header(name: &str, value: &str) -> String {
    let is_scheme = |word: &&str| SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    let scheme = value.split_once(' ').map(|(first, _)| first).filter(is_scheme);
    match scheme {
        _ if PUBLIC_NAMES.contains(&name) => text(value),
        Some(scheme) => format!("{scheme} {MASK}"),
        None if is_secret(name) => MASK.to_owned(),
        None if name == "host" => host(value).into_owned(),
        None => text(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_all_but_its_credentials() {
        for (url, expected) in [
            ("/a?page=2&keyword=x&author=me", "/a?page=2&keyword=x&author=me"),
            ("/a?access_token=s&page=2", "/a?access_token=***&page=2"),
            ("/a?apiKey=s&X-Amz-Signature=s&sig=s", "/a?apiKey=***&X-Amz-Signature=***&sig=***"),
            ("/a?%74oken=s;s?s&user[pass]=s", "/a?%74oken=***&user[pass]=***"),
            ("/cb?code=s&zip_code=1", "/cb?code=***&zip_code=1"),
            ("/a;jsessionid=s", "/a;jsessionid=***"),
            ("/in?next=%2Fa%3Ftoken%3Ds&b=1", "/in?next=***&b=1"),
            ("/in?next=https%3A%2F%2Fme%3As%40a.test", "/in?next=***"),
            ("/a?b=1;password=s", "/a?b=***"),
            ("https://me:s@s@a.test/#id_token=s", "https://***@a.test/#id_token=***"),
            ("/verify/eyJhbGc.eyJzdWI.c2ln/now", "/verify/***/now"),
        ] {
            assert_eq!(text(url), expected);
        }
    }

    #[test]
    fn a_name_is_known_in_any_spelling() {
        let secret = "userPin newPass OTPValue sigV4 keyId pin2 PaSS userpwd passcode device_code \
                      deviceCode user[code] x-mfa-code codeVerifier totp serviceticket";
        let public = "shipping design keyword compass zipCode country_code statusCode codec";
        assert_eq!(Vec::from_iter(secret.split(' ').filter(|name| !is_secret(name))), [""; 0]);
        assert_eq!(Vec::from_iter(public.split(' ').filter(|name| is_secret(name))), [""; 0]);
    }

    #[test]
    fn a_header_is_masked_by_its_name_or_by_what_it_holds() {
        for (name, value, expected) in [
            ("authorization", "Bearer s", "Bearer ***"),
            ("authorization", "s s", "***"),
            ("proxy-authorization", "basic s", "basic ***"),
            ("cookie", "a=s", "***"),
            ("set-cookie", "a=s; Path=/", "***"),
            ("x-api-key", "s", "***"),
            ("private-token", "s", "***"),
            ("x-upstream", "Bearer s", "Bearer ***"),
            ("referer", "http://a.test/?token=s", "http://a.test/?token=***"),
            ("host", "me:s@a.test", "***@a.test"),
            ("accept", "text/html;q=0.9", "text/html;q=0.9"),
            ("www-authenticate", "Basic realm=\"shop\"", "Basic realm=\"shop\""),
        ] {
            assert_eq!(header(name, value), expected, "{name}");
        }
    }
}
