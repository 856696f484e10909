//! Reads the values of ingress-nginx's annotations as people type them.

use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;
use rustls::pki_types::DnsName;

use crate::http::Template;
use crate::model::Sources;
use crate::model::text::{entries, is_not, join};
use crate::plan::service::annotations::parse_ranges;

pub fn switch(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err(is_not(value, "true or false")),
    }
}

pub fn number(value: &str) -> Result<u32, String> {
    value.parse().map_err(|_| is_not(value, "a whole number"))
}

/// Reads a number and its unit. Each unit comes with its size.
fn quantity(value: &str, units: &[(&[&str], u64)]) -> Option<u64> {
    let (digits, unit) = value
        .split_at(value.find(|character: char| !character.is_ascii_digit()).unwrap_or(value.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let (_, size) = units.iter().find(|(spellings, _)| spellings.contains(&unit.as_str()))?;
    digits.parse::<u64>().ok()?.checked_mul(*size)
}

pub fn size(value: &str) -> Result<u64, String> {
    let units: [(&[&str], u64); 4] = [
        (&["", "b"], 1),
        (&["k", "kb", "ki", "kib"], 1 << 10),
        (&["m", "mb", "mi", "mib"], 1 << 20),
        (&["g", "gb", "gi", "gib"], 1 << 30),
    ];
    quantity(value, &units).ok_or_else(|| is_not(value, "a size such as 512k or 10m"))
}

pub fn seconds(value: &str) -> Result<Duration, String> {
    // Ten years is as good as for ever, and can still be added to the clock.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
    let units: [(&[&str], u64); 5] = [
        (&["ms"], 1),
        (&["", "s"], 1000),
        (&["m"], 60_000),
        (&["h"], 3_600_000),
        (&["d"], 86_400_000),
    ];
    let read = quantity(value, &units).map(|millis| Duration::from_millis(millis).min(LONGEST));
    read.ok_or_else(|| is_not(value, "a number of seconds"))
}

/// Reads a time as nginx's own directives have it, where `M` is a month.
pub fn nginx_seconds(value: &str) -> Result<u64, String> {
    const DAY: u64 = 86_400;
    let long = [('w', 7 * DAY), ('M', 30 * DAY), ('y', 365 * DAY)];
    match long.into_iter().find_map(|(unit, size)| Some((value.strip_suffix(unit)?, size))) {
        Some((count, size)) => Ok(u64::from(number(count)?) * size),
        None => seconds(value).map(|time| time.as_secs()),
    }
}

pub fn redirect_code(value: &str) -> Result<StatusCode, String> {
    let status =
        value.parse().ok().filter(|status: &StatusCode| (300..=308).contains(&status.as_u16()));
    status.ok_or_else(|| is_not(value, "a status from 300 to 308"))
}

/// ingress-nginx takes a bare address for a range too.
pub fn ranges(value: &str) -> Result<Sources, String> {
    let listed = list(value, |entry| match entry.parse::<IpAddr>() {
        Ok(address) => Ok(IpNet::from(address).to_string()),
        Err(_) => Ok(entry.to_owned()),
    })?;
    if listed.is_empty() {
        return Err(is_not(value, "a list of ranges"));
    }
    parse_ranges(listed.iter().map(String::as_str))
}

pub fn status(value: &str) -> Result<StatusCode, String> {
    let status =
        value.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16()));
    status.ok_or_else(|| is_not(value, "a status from 200 to 599"))
}

/// Reads a list whose entries are set apart by commas or by spaces.
pub fn list<T>(value: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    entries(value).flat_map(str::split_whitespace).map(parse).collect()
}

/// Reads one of several words, whatever its case.
pub fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    let expected = || format!("one of {}", join(choices.iter().map(|(word, _)| word), ", "));
    found.map(|(_, meaning)| *meaning).ok_or_else(|| is_not(value, &expected()))
}

/// Reads a host's name, or a wildcard.
pub fn host(value: &str) -> Result<String, String> {
    let host = value.trim_end_matches('.').to_ascii_lowercase();
    let is_name = DnsName::try_from(host.strip_prefix("*.").unwrap_or(&host)).is_ok();
    if is_name { Ok(host) } else { Err(is_not(value, "a host such as shop.test")) }
}

/// Reads where a redirect leads.
pub fn location(value: &str) -> Result<Template, String> {
    let template = Template::parse_url(value)?;
    let is_valid = template.has_scheme() || value.starts_with('/');
    if is_valid { Ok(template) } else { Err(is_not(value, "a URL such as https://shop.test")) }
}

pub fn header_name(value: &str) -> Result<HeaderName, String> {
    value.parse().map_err(|_| is_not(value, "the name of a header or a cookie"))
}

/// A cookie's name has the same characters as a header's, and keeps its case.
pub fn cookie_name(value: &str) -> Result<String, String> {
    header_name(value).map(|_| value.to_owned())
}

pub fn header_list(value: &str) -> Result<HeaderValue, String> {
    let list = join(entries(value), ", ");
    list.parse().map_err(|_| is_not(&list, "one line of text"))
}

pub fn cookie_attribute(value: &str) -> Result<&str, String> {
    let is_valid = value.chars().all(|character| character.is_ascii_graphic() && character != ';');
    if is_valid { Ok(value) } else { Err(is_not(value, "a path or a domain")) }
}
