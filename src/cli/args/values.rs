//! Reads the values of flags, as people type them.

use std::net::SocketAddr;
use std::path;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser, ValueParser};
use k8s_openapi::jiff::SignedDuration;
use url::Url;

use crate::doctor::Subject;
use crate::model::{HostName, NGINX_PREFIX};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn subject(text: &str) -> Result<Subject, &'static str> {
    if !text.contains("://") {
        return text.parse().map(Subject::Named);
    }
    match text.trim().parse::<Url>() {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("expected a URL without a user name or a password")
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Subject::Url(url)),
        _ => Err("expected a URL such as http://shop.test/cart"),
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let with_unit = || Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
    let seconds = text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    seconds.or_else(with_unit).ok_or("expected a time such as 90s or 5m")
}

/// A key without a prefix is one of ingress-nginx's.
pub fn whole_key(key: String) -> String {
    let prefix = if key.contains('/') { "" } else { NGINX_PREFIX };
    format!("{prefix}{}", key.to_ascii_lowercase())
}

/// A later `restart` may be run from another folder.
pub fn absolute_source(source: String) -> String {
    match path::absolute(&source) {
        Ok(path) if !source.contains("://") => path.display().to_string(),
        _ => source,
    }
}

pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let spelled_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    spelled_out.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:9107")
}

/// `None` is `auto`. The alias keeps clap from taking it for a flag that was not given.
pub type OrAuto<T> = Option<T>;

pub fn or_auto<T: ValueEnum + Send + Sync + 'static>(help: &'static str) -> ValueParser {
    let mut choices = vec![PossibleValue::new("auto").help(help)];
    choices.extend(T::value_variants().iter().filter_map(T::to_possible_value));
    PossibleValuesParser::new(choices).map(|name| T::from_str(&name, true).ok()).into()
}

pub fn annotation_key(text: &str) -> Result<String, &'static str> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
    let key = Some(text.trim()).filter(|key| key.chars().all(is_allowed));
    key.map(str::to_owned).ok_or("expected an annotation's key without its value, such as auth-url")
}

pub fn domain(text: &str) -> Result<String, String> {
    let bare = text.trim().trim_start_matches("*.").trim_matches('.');
    let name = bare
        .parse::<HostName>()
        .map_err(|problem| format!("expected a domain such as corp.example, and this {problem}"))?;
    Ok(name.to_string())
}
